"""What a batch script and a Python call cost, when neither has anything to do."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

import headrace

from benchmarks.measure import CPUS, Figure, capped, compare, instance, scratch, seconds, xargs

SCRIPTS = CALLS = capped(1000)


def batch_figures() -> Iterator[Figure]:
    with instance() as bench, scratch() as place:
        flags = f"--cc=1-{SCRIPTS}", "--wait", f"--cwd={place}"
        ours = partial(bench.run, "batch", *flags, "--wrap", "true")
        found = compare(lambda: seconds(ours), lambda: seconds(lambda: xargs(SCRIPTS)), 3)
        yield Figure(
            f"rate of {SCRIPTS:,} `batch --wrap true` jobs / xargs -P{CPUS}",
            1 / found.ratio,
            f"{SCRIPTS / found.ours:,.0f} and {SCRIPTS / found.baseline:,.0f} a second",
            at_least=0.1,
        )


def call_figures() -> Iterator[Figure]:
    with ProcessPoolExecutor(CPUS) as theirs:
        theirs.submit(os.getpid).result()  # so that it forks before there are other threads
        with instance() as bench, headrace.Executor(bench.api) as ours:
            _by_map(ours, 10)
            for name, calls in ("map", _by_map), ("submit", _by_submit):
                found = compare(_timer(calls, ours), _timer(calls, theirs), 3)
                yield Figure(
                    f"rate of {CALLS:,} calls by `{name}` / ProcessPoolExecutor",
                    1 / found.ratio,
                    f"{CALLS / found.ours:,.0f} and {CALLS / found.baseline:,.0f} a second",
                    at_least=0.15,
                )


def _timer(calls: Callable[[Executor, int], None], executor: Executor) -> Callable[[], float]:
    return lambda: seconds(lambda: calls(executor, CALLS))


def _by_map(executor: Executor, count: int) -> None:
    assert list(executor.map(abs, range(count))) == list(range(count))


def _by_submit(executor: Executor, count: int) -> None:
    futures = [executor.submit(abs, number) for number in range(count)]
    assert [future.result() for future in futures] == list(range(count))
