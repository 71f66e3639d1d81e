"""The same small jobs on Headrace, and on each other job runner that PATH leads to.

Each runs them one by one, as its manual advises for many small jobs. Advice to bundle several into
one is not followed, since the cost of a job is what is measured.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import headrace

from benchmarks.measure import CPUS, Figure, compare, instance, run, scratch, seconds
from benchmarks.others_driver import Timer

JOBS = int(os.environ.get("BENCH_JOBS", 5000))
ROUNDS = 3
ROUND_SECONDS = 6  # a slow tool gets as many jobs as it runs in this time
TRUE, NAP = ["/bin/true"], ["/bin/sleep", "0.1"]
NAPS = min(JOBS, 50 * CPUS)

# HyperQueue's server listens on every interface, so it gets a network that has only loopback.
_OWN_NETWORK = [
    *("unshare", "--map-root-user", "--net", "--uts", "sh", "-c"),
    *('ip link set lo up && hostname localhost && exec "$@"', "sh"),
]

Tool = AbstractContextManager[tuple[str, Timer]]  # its version, and how to time jobs on it


class AbsentError(Exception):
    pass


def figures() -> Iterator[Figure]:
    tools: dict[str, Callable[[], Tool]] = {
        "Headrace": _headrace,
        "Flux": _flux,
        "HyperQueue": partial(_library, "hyperqueue", _OWN_NETWORK),
        "Dask": partial(_library, "distributed", []),
        "GNU parallel": _parallel,
    }
    for name, start in tools.items():
        try:
            with start() as (version, timed):
                yield _against_xargs(f"{name} {version}", timed, TRUE, _jobs_for(timed))
                yield _against_xargs(f"{name} {version}", timed, NAP, NAPS)
        except AbsentError as why:
            print(f"  {name} is not measured: {why}", flush=True)


def _jobs_for(timed: Timer) -> int:
    """Also warms the tool up."""
    timed(TRUE, 2)
    trial = min(JOBS, 100)
    while (took := timed(TRUE, trial)) < 1 and trial < JOBS:
        trial = min(JOBS, 5 * trial)
    return min(JOBS, max(100, round(int(trial / took * ROUND_SECONDS), -2)))


def _against_xargs(tool: str, timed: Timer, command: list[str], count: int) -> Figure:
    found = compare(partial(timed, command, count), partial(_xargs, command, count), ROUNDS)
    jobs = "/bin/true jobs" if command is TRUE else "jobs of 100 ms"
    rates = f"{count / found.ours:,.1f} and {count / found.baseline:,.1f} a second"
    return Figure(f"{tool}: {jobs} / xargs -P{CPUS}", 1 / found.ratio, f"{count:,} jobs, {rates}")


def _xargs(command: list[str], count: int) -> float:
    return _fed(["xargs", f"-P{CPUS}", "-n1"], command, count)


def _fed(runner: list[str], command: list[str], count: int) -> float:
    """Each line of input is a job's one argument."""
    line = f"{command[1] if command[1:] else 'x'}\n".encode()
    return seconds(lambda: run([*runner, command[0]], input=line * count))


def _ensemble(command: list[str], count: int) -> list[str]:
    return ["submit", f"--cc=1-{count}", "--wait", *command]


@contextmanager
def _headrace() -> Iterator[tuple[str, Timer]]:
    with instance() as bench:
        yield headrace.__version__, lambda *jobs: seconds(lambda: bench.run(*_ensemble(*jobs)))


@contextmanager
def _flux() -> Iterator[tuple[str, Timer]]:
    # Headrace's own `flux` command does not begin its version this way.
    answer = _answer(["flux", "version"])
    if not answer.startswith("commands:"):
        raise AbsentError("the `flux` of flux-core is not on PATH")
    # The instance lasts until its initial program's input ends.
    with _serving(["flux", "start", "sh", "-c", 'echo "$FLUX_URI"; exec cat']) as broker:
        environment = os.environ | {"FLUX_URI": _next_line(broker)}

        def timed(command: list[str], count: int) -> float:
            return seconds(lambda: run(["flux", *_ensemble(command, count)], env=environment))

        yield answer.split()[1].partition("-")[0], timed


@contextmanager
def _parallel() -> Iterator[tuple[str, Timer]]:
    answer = _answer(["parallel", "--version"])
    if not answer.startswith("GNU parallel"):  # moreutils has a program of that name too
        raise AbsentError("it is not on PATH")
    yield answer.split()[2], partial(_fed, ["parallel", "--plain", "--ungroup", f"-j{CPUS}"])


@contextmanager
def _library(module: str, prefix: list[str]) -> Iterator[tuple[str, Timer]]:
    python, version = _python_with(module)
    if prefix and not _answer([*prefix, "echo", "made"]):
        raise AbsentError("it needs a network namespace, and none can be made here")
    program = [python, "-P", str(Path(__file__).with_name("others_driver.py")), module, str(CPUS)]
    quiet = os.environ | {"TQDM_DISABLE": "1"}
    with scratch() as place, _serving([*prefix, *program], cwd=place, env=quiet) as driver:

        def timed(command: list[str], count: int) -> float:
            print(json.dumps([command, count]), file=driver.stdin, flush=True)
            return float(_next_line(driver))

        yield version, timed


def _python_with(module: str) -> tuple[str, str]:
    """The first Python that has it, and its version there."""
    on_path = (shutil.which("python3", path=directory) for directory in os.get_exec_path())
    asking = f"from importlib.metadata import version; print(version({module!r}))"
    for python in map(os.path.abspath, filter(None, [sys.executable, *on_path])):
        if version := _answer([python, "-c", asking]):
            return python, version
    raise AbsentError(f"no python3 on PATH has the package {module}")


def _answer(command: list[str]) -> str:
    """Empty if the program is missing or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()


def _serving(command: list[str], **options: object) -> subprocess.Popen[str]:
    """Leaving its context closes its input, and waits for it."""
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, **options)


def _next_line(server: subprocess.Popen[str]) -> str:
    if not (line := server.stdout.readline()):
        raise subprocess.CalledProcessError(server.wait(), server.args)
    return line.strip()
