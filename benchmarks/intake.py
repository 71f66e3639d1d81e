"""Taking in a great many jobs, holding them, canceling them and purging them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import headrace

from benchmarks.measure import Bench, Figure, Prober, instance, rate, sizes

TIMES_XARGS = 25
SETTLE_SECONDS = 3  # the manager gives memory back a moment after the last job has ended


def figures() -> Iterator[Figure]:
    for size in sizes():
        yield from _by_submit_many(size)
        yield from _by_copies(size)


def _by_submit_many(size: int) -> Iterator[Figure]:
    jobspecs = (headrace.Jobspec.from_command(["/bin/true", str(n)]) for n in range(size))
    with _occupied() as bench:
        what = f"intake of {size:,} jobs by submit_many"
        yield rate(what, size, lambda: bench.api.submit_many(jobspecs), TIMES_XARGS)
        if size == sizes()[-1]:
            yield _memory(bench, f"{size:,} pending", 1000)


def _by_copies(size: int) -> Iterator[Figure]:
    with _occupied() as bench:
        submit = partial(bench.run, "submit", "--quiet", f"--cc=1-{size}", "/bin/true")
        yield from _probed(bench, f"intake of {size:,} jobs by --cc", size, submit)
        yield from _probed(bench, "their cancel", size, bench.api.cancel_all)
        if size == sizes()[-1]:
            time.sleep(SETTLE_SECONDS)
            yield _memory(bench, "those jobs ended", 150)
        yield from _probed(bench, "their purge", size, partial(bench.api.purge, num_limit=0))


def _probed(bench: Bench, what: str, size: int, action: Callable[[], object]) -> Iterator[Figure]:
    prober = Prober(bench)

    def beside_listings() -> None:
        with prober:
            action()

    yield rate(what, size, beside_listings, TIMES_XARGS)
    if size == sizes()[-1]:
        yield prober.figure("that")


@contextmanager
def _occupied() -> Iterator[Bench]:
    """An instance whose cores are taken, so that new jobs queue and do not run."""
    with instance() as bench:
        bench.api.submit(["sleep", "inf"], nodes=1).wait_event("start")
        yield bench


def _memory(bench: Bench, holding: str, limit: float) -> Figure:
    return Figure(f"manager's MB with {holding}", bench.megabytes(), "resident", at_most=limit)
