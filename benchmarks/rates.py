"""The rate of /bin/true jobs, with the options and instances that people use, against xargs."""

import os
import pwd
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import headrace
from headrace.system.machine import own_cgroups

from benchmarks.measure import (
    CPUS,
    HEADRACE,
    Figure,
    capped,
    compare,
    cpu_seconds,
    run,
    scratch,
    seconds,
    xargs,
)

ROUNDS = 3


class Row(NamedTuple):
    what: str
    at_least: float
    flags: tuple[str, ...] = ()
    jobs: int = 3000
    start_flags: tuple[str, ...] = ()
    parallel: int = CPUS  # for xargs
    in_cgroup: bool = False
    as_guest: bool = False


ROWS = {
    "plain": Row("jobs", 0.85),
    "limits": Row("jobs with --mem and -t", 0.7, ("--mem=10M", "-t10m")),
    "throttle": Row(f"jobs with --throttle={CPUS}", 0.7, (f"--throttle={CPUS}",)),
    "agents": Row("jobs on four agents", 0.7, start_flags=("--test-size=4", "--test-cores=1")),
    "output": Row("jobs with --output files", 0.6, ("--output={directory}/{{{{id}}}}.out",)),
    "rlimit": Row("jobs with --rlimit=cpu", 0.3, ("--rlimit=cpu=60",), 1500),
    "cgroup": Row("jobs in cgroups", 0.3, ("--mem=100M",), 1500, in_cgroup=True),
    "guest": Row("jobs of a guest", 0.3, ("--cwd=/",), 1500, ("--multi-user",), as_guest=True),
    "chain": Row("jobs in a chain", 0.6, ("--updates=state",), 1000, parallel=1),
}


def figures(name: str) -> Iterator[Figure]:
    row = ROWS[name]._replace(jobs=capped(ROWS[name].jobs))
    if (row.as_guest and os.geteuid()) or (row.in_cgroup and not _parent_cgroup()):
        print(f"  left out: {row.what} need root, or a memory cgroup to write to")
        return
    with scratch() as directory, _instance(row, directory) as (uri, pids):
        flags = (flag.format(directory=directory) for flag in row.flags)
        submit = [HEADRACE, "submit", f"--cc=1-{row.jobs}", "--wait", *flags, "/bin/true"]
        command, baseline_cpu = [*_as_guest() * row.as_guest, *submit], []

        def baseline() -> float:
            before = _cpu_of_children()
            took = seconds(lambda: xargs(row.jobs, row.parallel))
            baseline_cpu.append(_cpu_of_children() - before)
            return took

        before = cpu_seconds(pids[:1]), cpu_seconds(pids[1:])
        environment = os.environ | {"HEADRACE_URI": uri}
        found = compare(lambda: seconds(lambda: run(command, env=environment)), baseline, ROUNDS)
        used = cpu_seconds(pids[:1]) - before[0], cpu_seconds(pids[1:]) - before[1]
    manager, agents, whole = (1e3 * cpu / row.jobs / ROUNDS for cpu in (*used, sum(baseline_cpu)))
    yield Figure(
        f"rate of {row.jobs:,} {row.what} / xargs -P{row.parallel}",
        1 / found.ratio,
        f"{row.jobs / found.ours:,.0f} and {row.jobs / found.baseline:,.0f} a second; ms of CPU "
        f"a job: manager {manager:.2f}, agents {agents:.2f}, xargs with its tasks {whole:.2f}",
        at_least=row.at_least,
    )


@contextmanager
def _instance(row: Row, directory: Path) -> Iterator[tuple[str, list[int]]]:
    """Its address, and the pids of its manager and agents."""
    state, flags = str(directory / "state"), list(row.start_flags)
    with ExitStack() as stack:
        if row.in_cgroup and (parent := _parent_cgroup()):
            (cgroup := parent / f"headrace-bench-{os.getpid()}").mkdir()
            stack.callback(cgroup.rmdir)
            (config := directory / "config.toml").write_text(f"node.cgroup = '{cgroup}'")
            flags.append(f"--config-path={config}")
        run([HEADRACE, "start", "--detach", f"--state={state}", *flags])
        environment = os.environ | {"HEADRACE_STATE": state}
        stack.callback(run, [HEADRACE, "shutdown"], env=environment)
        with headrace.connect(state=state) as api:
            facts, uri = api.uptime(), api.uri
        yield uri, [facts["pid"], *(agent["pid"] for agent in facts["agents"])]


def _parent_cgroup() -> Path | None:
    """One whose children can be given memory limits."""
    for own in own_cgroups("memory"):
        if (own / "memory.limit_in_bytes").exists() and os.access(own, os.W_OK):
            return own
        for level in (own, own.parent):
            handed_out = level / "cgroup.subtree_control"
            if os.access(handed_out, os.W_OK) and "memory" in handed_out.read_text().split():
                return level
    return None


def _as_guest() -> list[str]:
    """With the right to read this installation, wherever it lies."""
    user = pwd.getpwnam("nobody")
    reading = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
    return [
        "setpriv",
        f"--reuid={user.pw_uid}",
        f"--regid={user.pw_gid}",
        "--init-groups",
        *reading,
    ]


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
