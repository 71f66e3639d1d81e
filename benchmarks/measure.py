"""What the suites share: instances, baselines, and the form of a result."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

import headrace

CPUS = len(os.sched_getaffinity(0))
HEADRACE = str(Path(sys.executable).with_name("headrace"))
MOST_JOBS = int(os.environ.get("BENCH_MOST", 10**6))


def capped(count: int) -> int:
    """`BENCH_MOST=100000` leaves out the million, and `BENCH_MOST=100` only tries a suite out."""
    return min(count, MOST_JOBS)


BASELINE_RUNS = capped(4000)


class Figure(NamedTuple):
    what: str
    value: float
    detail: str
    at_least: float | None = None
    at_most: float | None = None

    def line(self) -> str:
        verdict = ""
        if self.at_least is not None:
            verdict = f">= {self.at_least:g} {'met' if self.value >= self.at_least else 'MISSED'}"
        elif self.at_most is not None:
            verdict = f"<= {self.at_most:g} {'met' if self.value <= self.at_most else 'MISSED'}"
        return f"  {self.what:<62}{self.value:>8.2f}  {verdict:<15}{self.detail}"


class Bench:
    """An instance, with default settings unless others are given."""

    def __init__(self, state: Path, **options: object) -> None:
        self.api = headrace.start(state, **options)
        self.environment = os.environ | {"HEADRACE_URI": self.api.uri}

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *exception: object) -> None:
        self.api.close()

    def run(self, *arguments: str) -> None:
        run([HEADRACE, *arguments], env=self.environment)

    def pids(self) -> list[int]:
        facts = self.api.uptime()
        return [facts["pid"], *(agent["pid"] for agent in facts["agents"])]

    def megabytes(self) -> float:
        return psutil.Process(self.pids()[0]).memory_info().rss / 1e6


class Prober:
    """Another client, which lists 25 jobs ten times a second."""

    def __init__(self, bench: Bench) -> None:
        self._api = bench.api
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._probe)
        self._waits: list[float] = []

    def __enter__(self) -> "Prober":
        self._began = time.perf_counter()
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._took = time.perf_counter() - self._began
        self._stop.set()
        self._thread.join()

    def figure(self, during: str) -> Figure:
        longest, median = max(self._waits), statistics.median(self._waits)
        detail = f"longest {longest:.2f} s, median {median:.2f} s, of {self._took:.0f} s"
        return Figure(f"another client's longest wait / {during}", longest / self._took, detail)

    def _probe(self) -> None:
        while not (self._waits and self._stop.wait(max(0, 0.1 - self._waits[-1]))):
            self._waits.append(
                seconds(lambda: self._api.jobs(states=["active", "inactive"], limit=25))
            )


@contextmanager
def scratch() -> Iterator[Path]:
    """On the checkout's disk, since /tmp may be a tmpfs, where durability would cost nothing."""
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as directory:
        yield Path(directory).absolute()


@contextmanager
def instance() -> Iterator[Bench]:
    with scratch() as state, Bench(state) as bench:
        yield bench


def sizes() -> list[int]:
    return sorted({capped(size) for size in (10**4, 10**5, 10**6)})


def run(command: list[str], **options: object) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def xargs(count: int, parallel: int = CPUS) -> None:
    run(["xargs", f"-P{parallel}", "-n1", "/bin/true"], input=b"x\n" * count)


def rate(what: str, count: int, action: Callable[[], object], at_least: float) -> Figure:
    """Of an action on `count` jobs, against runs of xargs just before and after it."""
    baseline = seconds(lambda: xargs(BASELINE_RUNS // 2))
    ours = count / seconds(action)
    baseline += seconds(lambda: xargs(BASELINE_RUNS // 2))
    detail = f"{ours:,.0f} and {BASELINE_RUNS / baseline:,.0f} a second"
    return Figure(f"{what} / xargs -P{CPUS}", ours * baseline / BASELINE_RUNS, detail, at_least)


class Comparison(NamedTuple):
    ratio: float  # our time divided by the baseline's
    ours: float
    baseline: float


def compare(ours: Callable[[], float], baseline: Callable[[], float], rounds: int) -> Comparison:
    """Medians of turns that alternate, so that a busy spell of the machine hits both sides."""
    pairs = [(ours(), baseline()) for _ in range(rounds)]
    return Comparison(
        statistics.median(first / second for first, second in pairs),
        statistics.median(first for first, _ in pairs),
        statistics.median(second for _, second in pairs),
    )


def cpu_seconds(pids: list[int]) -> float:
    """From the kernel's scheduler statistics, since clock ticks are too coarse to show this."""
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9
