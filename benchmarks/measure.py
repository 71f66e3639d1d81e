"""What the suites share: instances, baselines, and the form of a result."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import headrace

CPUS = len(os.sched_getaffinity(0))
HEADRACE = str(Path(sys.executable).with_name("headrace"))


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
    """An instance with default settings. Its state is on the checkout's disk, not in a tmpfs."""

    def __init__(self, state: str) -> None:
        self.state = state
        self.api = headrace.start(state)
        self.environment = os.environ | {"HEADRACE_URI": self.api.uri}

    def run(self, *arguments: str) -> None:
        run([HEADRACE, *arguments], env=self.environment)

    def pids(self) -> list[int]:
        facts = self.api.uptime()
        return [facts["pid"], *(agent["pid"] for agent in facts["agents"])]


@contextmanager
def instance() -> Iterator[Bench]:
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as state:
        bench = Bench(os.path.abspath(state))
        try:
            yield bench
        finally:
            bench.api.close()


def run(command: list[str], **options: object) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)  # type: ignore[call-overload]


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def xargs(count: int, parallel: int = CPUS) -> None:
    run(["xargs", f"-P{parallel}", "-n1", "/bin/true"], input=b"x\n" * count)


class Comparison(NamedTuple):
    ratio: float  # ours to the baseline's, in time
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
