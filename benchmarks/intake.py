"""Taking in a great many jobs, holding them, and canceling them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import headrace

from benchmarks.measure import CPUS, Bench, Figure, Prober, instance, seconds, sizes, xargs

BASELINE_RUNS = 4000
SETTLE_SECONDS = 3  # the manager gives memory back a moment after the last job has ended


def figures() -> Iterator[Figure]:
    for size in sizes():
        yield from _by_submit_many(size)
        yield from _by_copies(size)


def _by_submit_many(size: int) -> Iterator[Figure]:
    jobspecs = (headrace.Jobspec.from_command(["/bin/true", str(n)]) for n in range(size))
    with _occupied() as bench:
        yield _rate("submit_many", size, lambda: bench.api.submit_many(jobspecs))
        if size == sizes()[-1]:
            yield _memory(bench, f"{size:,} pending", 1000)


def _by_copies(size: int) -> Iterator[Figure]:
    with _occupied() as bench:
        prober = Prober(bench)

        def submit() -> None:
            with prober:
                bench.run("submit", "--quiet", f"--cc=1-{size}", "/bin/true")

        yield _rate("--cc", size, submit)
        if size == sizes()[-1]:
            yield prober.figure("that submit")
            with Prober(bench) as prober:
                bench.api.cancel_all()
            yield prober.figure("a cancel of them all")
            time.sleep(SETTLE_SECONDS)
            yield _memory(bench, "those jobs ended", 150)


@contextmanager
def _occupied() -> Iterator[Bench]:
    """An instance whose cores are taken, so that new jobs queue and do not run."""
    with instance() as bench:
        bench.api.submit(["sleep", "inf"], nodes=1).wait_event("start")
        yield bench


def _rate(way: str, size: int, submit: Callable[[], object]) -> Figure:
    baseline = seconds(lambda: xargs(BASELINE_RUNS // 2))
    rate = size / seconds(submit)
    baseline += seconds(lambda: xargs(BASELINE_RUNS // 2))
    return Figure(
        f"intake of {size:,} jobs by {way} / xargs -P{CPUS}",
        rate * baseline / BASELINE_RUNS,
        f"{rate:,.0f} and {BASELINE_RUNS / baseline:,.0f} a second",
        at_least=6,
    )


def _memory(bench: Bench, holding: str, limit: float) -> Figure:
    return Figure(f"manager's MB with {holding}", bench.megabytes(), "resident", at_most=limit)
