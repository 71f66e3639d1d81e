"""The same small jobs on Headrace, and on each other job runner that PATH leads to.

They are also run as a chain, and the tools that take Python calls get some that do nothing.
Each runs them one by one, as its manual advises for many small jobs. Advice to bundle several into
one is not followed, since the cost of a job is what is measured.
"""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import headrace

from benchmarks.measure import CPUS, Figure, capped, compare, instance, run, scratch, seconds
from benchmarks.others_driver import Timer, Work

JOBS = capped(5000)
ROUNDS = 3
ROUND_SECONDS = 6  # a slow tool gets as many jobs as it runs in this time
TRUE, NAP = ["/bin/true"], ["/bin/sleep", "0.1"]
NAPS = min(JOBS, 50 * CPUS)
CHAIN = CALLS = min(JOBS, 1000)
TAKE_CALLS = ("Headrace", "Dask", "Ray")

# HyperQueue and Ray listen on every interface, so they get a network that has only loopback.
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
        "Ray": partial(_library, "ray", _OWN_NETWORK),
        "GNU parallel": _parallel,
    }
    for name, start in tools.items():
        try:
            with start() as (version, timed):
                tool, count = f"{name} {version}", _jobs_for(timed)
                yield _against_xargs(tool, timed, "jobs", TRUE, count)
                yield _against_xargs(tool, timed, "jobs", NAP, NAPS)
                yield _against_xargs(tool, timed, "chain", TRUE, min(count, CHAIN))
                if name in TAKE_CALLS:
                    yield _against_pool(tool, timed)
        except AbsentError as why:
            print(f"  {name} is not measured: {why}", flush=True)


def _jobs_for(timed: Timer) -> int:
    """Also warms the tool up."""
    timed("jobs", TRUE, 2)
    trial = min(JOBS, 100)
    while (took := timed("jobs", TRUE, trial)) < 1 and trial < JOBS:
        trial = min(JOBS, 5 * trial)
    return min(JOBS, max(100, round(int(trial / took * ROUND_SECONDS), -2)))


def _against_xargs(tool: str, timed: Timer, work: Work, command: list[str], count: int) -> Figure:
    baseline = ["xargs", f"-P{_width(work)}", "-n1"]
    ours, theirs = partial(timed, work, command, count), partial(_fed, baseline, command, count)
    jobs = (
        "a chain" if work == "chain" else "/bin/true jobs" if command is TRUE else "jobs of 100 ms"
    )
    return _rates(f"{tool}: {jobs} / xargs {baseline[1]}", ours, theirs, count)


def _against_pool(tool: str, timed: Timer) -> Figure:
    timed("calls", [], 10)
    with ProcessPoolExecutor(CPUS, multiprocessing.get_context("spawn")) as pool:
        _calls(pool, CALLS)
        ours, theirs = partial(timed, "calls", [], CALLS), partial(_calls, pool, CALLS)
        return _rates(f"{tool}: Python calls / ProcessPoolExecutor", ours, theirs, CALLS)


def _rates(what: str, ours: Callable[[], float], theirs: Callable[[], float], count: int) -> Figure:
    found = compare(ours, theirs, ROUNDS)
    rates = f"{count / found.ours:,.1f} and {count / found.baseline:,.1f} a second"
    return Figure(what, 1 / found.ratio, f"{count:,} jobs, {rates}")


def _width(work: Work) -> int:
    return 1 if work == "chain" else CPUS


def _calls(executor: Executor, count: int) -> float:
    return seconds(lambda: list(executor.map(abs, range(count))))


def _fed(runner: list[str], command: list[str], count: int) -> float:
    """Each line of input is a job's one argument."""
    line = f"{command[1] if command[1:] else 'x'}\n".encode()
    return seconds(lambda: run([*runner, command[0]], input=line * count))


def _ensemble(flags: list[str], command: list[str], count: int) -> list[str]:
    return ["submit", f"--cc=1-{count}", "--wait", *flags, *command]


@contextmanager
def _headrace() -> Iterator[tuple[str, Timer]]:
    with instance() as bench, headrace.Executor(bench.api) as executor:

        def timed(work: Work, command: list[str], count: int) -> float:
            if work == "calls":
                return _calls(executor, count)
            flags = ["--updates=state"] if work == "chain" else []
            return seconds(lambda: bench.run(*_ensemble(flags, command, count)))

        yield headrace.__version__, timed


@contextmanager
def _flux() -> Iterator[tuple[str, Timer]]:
    # Headrace's own `flux` command does not begin its version this way.
    answer = _answer(["flux", "version"])
    if not answer.startswith("commands:"):
        raise AbsentError("the `flux` of flux-core is not on PATH")
    # The instance lasts until its initial program's input ends.
    with _serving(["flux", "start", "sh", "-c", 'echo "$FLUX_URI"; exec cat']) as broker:
        environment = os.environ | {"FLUX_URI": _next_line(broker)}

        def timed(work: Work, command: list[str], count: int) -> float:
            flags = ["--job-name=chain", "--dependency=singleton"] if work == "chain" else []
            words = ["flux", *_ensemble(flags, command, count)]
            return seconds(lambda: run(words, env=environment))

        yield answer.split()[1].partition("-")[0], timed


@contextmanager
def _parallel() -> Iterator[tuple[str, Timer]]:
    answer = _answer(["parallel", "--version"])
    if not answer.startswith("GNU parallel"):  # moreutils has a program of that name too
        raise AbsentError("it is not on PATH")

    def timed(work: Work, command: list[str], count: int) -> float:
        return _fed(["parallel", "--plain", "--ungroup", f"-j{_width(work)}"], command, count)

    yield answer.split()[2], timed


@contextmanager
def _library(module: str, prefix: list[str]) -> Iterator[tuple[str, Timer]]:
    python, version = _python_with(module)
    if prefix and not _answer([*prefix, "echo", "made"]):
        raise AbsentError("it needs a network namespace, and none can be made here")
    program = [python, "-P", str(Path(__file__).with_name("others_driver.py")), module, str(CPUS)]
    quiet = os.environ | {"TQDM_DISABLE": "1"}
    with scratch() as place, _serving([*prefix, *program], cwd=place, env=quiet) as driver:

        def timed(work: Work, command: list[str], count: int) -> float:
            print(json.dumps([work, command, count]), file=driver.stdin, flush=True)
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
