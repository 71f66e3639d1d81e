"""Keeps an agent running on a node that is not the manager's. A provider starts it.

It takes its options as one JSON argument and the ticket on stdin. An agent that dies, or that the
manager gave up for lost, is replaced by one that cleans up after it. In a job that holds a nested
instance, this process is the node lender of each node but the first.
"""

import json
import os
import signal
import subprocess
import sys
import time
from typing import Any

import msgspec

from headrace.agent.directory import node_directory
from headrace.errors import HeadraceError
from headrace.formats import hostlist
from headrace.protocol.agent_messages import EXIT_REFUSED
from headrace.protocol.ticket import reachable, read_ticket
from headrace.system.daemon import is_alive, python_command
from headrace.system.files import write_atomically
from headrace.system.statedir import StateDir
from headrace.system.variables import GPU_VARIABLES

_RESTART_PAUSE_SECONDS = 0.5
_QUICK_DEATHS = 10  # in a row, after which it gives up
_IGNORED = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGALRM)


def given_by_slurm(node: dict[str, Any]) -> dict[str, Any]:
    """Slurm may not confine the job, so what is ours is in its variables and from our launcher."""
    host, cpus = os.environ["SLURMD_NODENAME"], int(os.environ["SLURM_CPUS_ON_NODE"])
    confined = cpus == len(os.sched_getaffinity(0))
    if not os.environ.keys() & GPU_VARIABLES:  # the job was given none
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    return {
        "group": node["group"],
        "host": host,
        "rank": hostlist.parse(node["hosts"]).index(host),
        "cpus": cpus if confined else max(cpus // node["cpus_per_core"], 1),
        "bind": confined,
        "memory": node["mebibytes"] << 20 or None,
    }


def node_options(options: dict[str, Any]) -> dict[str, Any]:
    if "slurm" in options:
        options |= given_by_slurm(options.pop("slurm"))
    # A count does not say which CPUs are ours, so bind only if it covers all that we can see.
    if (cpus := options.pop("cpus", None)) and cpus != len(os.sched_getaffinity(0)):
        options |= {"cores": cpus, "bind": False}
    return {"rank": 0, "host": os.uname().nodename, "bind": True} | options


def watch(options: dict[str, Any], parent: int | None, patient: bool) -> int:
    """If `patient`, it ignores SIGTERM and waits to be dismissed, so that tasks get their grace."""
    stopping, deaths = False, 0

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True

    for number in (*_IGNORED, signal.SIGTERM, signal.SIGINT):
        ignored = number in _IGNORED or patient
        signal.signal(number, (lambda *_: None) if ignored else stop)
    while not stopping and deaths < _QUICK_DEATHS:
        command, began = python_command("headrace.agent", json.dumps(options)), time.monotonic()
        try:
            agent = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
        except OSError as error:  # counted as a quick death, since a shortage may pass
            print(f"headrace: cannot start an agent: {error.strerror}", file=sys.stderr)
        else:
            while not _ended(agent):
                if stopping := stopping or bool(parent and not is_alive(parent)):
                    agent.terminate()
            if agent.returncode in (0, EXIT_REFUSED):
                return min(agent.returncode, 1)
        deaths = deaths + 1 if time.monotonic() - began < 5 else 0
        time.sleep(_RESTART_PAUSE_SECONDS)
    return int(not stopping)


def _ended(agent: "subprocess.Popen[bytes]") -> bool:
    try:
        agent.wait(0.25)
    except subprocess.TimeoutExpired:
        return False
    return True


def main() -> int:
    options, text = json.loads(sys.argv[1]), sys.stdin.buffer.read()
    parent, patient = options.pop("parent", None), options.pop("patient", False)
    try:
        ticket = reachable(read_ticket(text))
        with node_directory(ticket, node_options(options)) as placed:
            if placed is None:
                return 0
            write_atomically(StateDir(placed["state_dir"]).ticket, msgspec.json.encode(ticket))
            return watch(placed, parent, patient)
    except (HeadraceError, OSError) as error:
        print(f"headrace: {error}", file=sys.stderr)
        return 1


sys.exit(main())
