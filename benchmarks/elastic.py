"""What malleable jobs gain on a real trace, and what a growth costs on real agents."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import headrace

from benchmarks.measure import CPUS, HEADRACE, Bench, Figure, compare, scratch
from benchmarks.scheduling import KTH

ROUNDS = 51
_RUNS = ("easy", 50), ("learned", 50), ("easy", 0), ("learned", 0)  # the longest first
_STAMPING = ["sh", "-c", "date +%s.%N; exec sleep 999"]


def trace_figures() -> Iterator[Figure]:
    """Simulated on virtual time, so these figures do not depend on the machine."""
    if not KTH.exists():
        return
    with ThreadPoolExecutor(CPUS) as pool:
        summaries = dict(zip(_RUNS, pool.map(_simulate, _RUNS), strict=True))
    for (policy, percent), found in summaries.items():
        turnaround = found["mean_turnaround"]
        yield Figure(
            f"KTH's mean turnaround under {policy} with {percent}% malleable / rigid easy",
            turnaround / summaries["easy", 0]["mean_turnaround"],
            f"{turnaround:,.0f} s, wait {found['mean_wait']:,.0f} s, "
            f"utilisation {found['utilization']:.1%}",
            at_most=0.66 if (policy, percent) == ("learned", 50) else None,
        )


def _simulate(run: tuple[str, int]) -> dict[str, float]:
    flags = "--queue-depth=0", f"--policy={run[0]}", f"--malleable={run[1] / 100}", "--json"
    found: dict[str, float] = json.loads(
        subprocess.check_output([HEADRACE, "simulate", KTH, *flags])
    )
    return found


def growth_figures() -> Iterator[Figure]:
    with scratch() as state, Bench(state, test_cores=4) as bench:
        pool = bench.api.submit(_STAMPING, on_resize="tasks")
        stamps = _stamps(pool)
        next(stamps)

        def grow() -> float:
            return _until_started(lambda: pool.grow(1) or stamps, lambda: pool.shrink(1, wait=True))

        def submit() -> float:
            return _until_started(lambda: _stamps(bench.api.submit(_STAMPING)), end_latest)

        def end_latest() -> None:
            (job,) = bench.api.last()
            job.cancel()
            job.wait()

        found = compare(grow, submit, ROUNDS)
    detail = f"{found.ours * 1e3:.1f} and {found.baseline * 1e3:.1f} ms"
    yield Figure(
        "from a grow to its task / from a submit to its task", found.ratio, detail, None, 2
    )


def _stamps(job: headrace.Job) -> Iterator[float]:
    return (float(line) for chunk in job.chunks(follow=True) for line in chunk.data.split())


def _until_started(ask: Callable[[], Iterator[float]], undo: Callable[[], None]) -> float:
    """The new task reads the clock itself, so the delay of its report is not counted."""
    began = time.time()
    started = next(ask())
    undo()
    return started - began
