"""Starts an agent on each node of a Slurm job, and lasts as long as they do.

It takes its options as one JSON argument and the ticket on stdin. A step gets only the GPUs that it
names, and the same number on each node. So there is one `srun` for each kind of node in the job.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator

from headrace.errors import HeadraceError
from headrace.formats import hostlist
from headrace.providers.slurm.commands import Slurm
from headrace.providers.slurm.description import Component, Share, describe_job, gpus_in
from headrace.providers.slurm.surroundings import allocation_id, connection_settings
from headrace.system.daemon import python_command
from headrace.system.variables import GPU_VARIABLES


def steps(slurm: Slurm, job: str, only: str | None, suffix: str) -> Iterator[list[str]]:
    """`only` is a host, if not all are to get an agent. `suffix` ends the allocation's id."""
    components = describe_job(slurm, job)
    everywhere = hostlist.encode([host for each in components for host in each.hosts])
    for component in components:
        group = allocation_id(job, component.fields.get("Restarts")) + suffix
        for (mebibytes, gres), hosts in _kinds(component.shares, only).items():
            names = hostlist.encode(hosts)
            node = {"group": group, "hosts": everywhere, "mebibytes": mebibytes}
            node["cpus_per_core"] = _cpus_per_core(slurm, component, names)
            part = component.fields.get("HetJobOffset")
            yield [
                *("srun", f"--jobid={job}", *([f"--het-group={part}"] if part else ())),
                *(f"--nodelist={names}", f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}"),
                *_gpu_options(component, gres, len(hosts)),
                *("--ntasks-per-node=1", "--overlap", "--cpu-bind=none", "--mpi=none"),
                # The loss of one node or agent must not end the others.
                *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),
                *("--export=ALL", "--input=all", "--job-name=headrace", "--chdir=/"),
                *python_command("headrace.agent.watchdog", json.dumps({"slurm": node})),
            ]


def _gpu_options(component: Component, gres: str, nodes: int) -> list[str]:
    """Slurm refuses a `--gres` above the job's least, and not every site takes `--gpus`."""
    even = all(share.gres == gres for share in component.shares)
    wanted = f"--gres={gres}" if even else f"--gpus={gpus_in(gres) * nodes}"
    return [wanted, "--gpu-bind=none"] if gres else []


def _kinds(shares: list[Share], only: str | None) -> dict[tuple[int, str], list[str]]:
    kinds: dict[tuple[int, str], list[str]] = {}
    for share in shares:
        for host in hostlist.parse(share.hosts):
            if only in (None, host):
                kinds.setdefault((share.mebibytes, share.gres), []).append(host)
    return kinds


def _cpus_per_core(slurm: Slurm, component: Component, hosts: str) -> int:
    """With `--hint=nomultithread`, a step is told of threads that the job is not to use."""
    if not (wanted := component.threads_per_core):
        return 1
    threads = slurm.run(
        "sinfo", "--noheader", "--all", "--exact", f"--nodes={hosts}", "--format=%Z"
    )
    return max(min(map(int, threads.split()), default=1) // wanted, 1)


def main() -> int:
    options, ticket = json.loads(sys.argv[1]), sys.stdin.buffer.read()
    job, slurm = options["job"] or os.environ["SLURM_JOB_ID"], Slurm(connection_settings())
    suffix = f"@{os.environ['SLURM_CLUSTER_NAME']}" if options["names_cluster"] else ""
    # The steps get these from Slurm itself. Were the batch script to end first, it would kill them.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    # The batch step's GPUs are not those of the other nodes.
    environment = {k: v for k, v in slurm.environment.items() if k not in GPU_VARIABLES}
    running = []
    try:
        for command in list(steps(slurm, job, options["host"], suffix)):
            running.append(
                step := subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
            )
            assert step.stdin
            with step.stdin as stdin:
                stdin.write(ticket)
    except (HeadraceError, OSError) as error:
        print(f"headrace: cannot start the agents: {error}", file=sys.stderr)
        return 1
    return max([abs(step.wait()) for step in running], default=1)


if __name__ == "__main__":
    sys.exit(main())
