"""Whether an instance gets slower or larger as it runs job after job."""

from collections.abc import Iterator

import psutil

from benchmarks.measure import Bench, Figure, capped, compare, instance, seconds

WAVE, WAVES, ROUNDS = capped(10_000), 20, 3
WARM_WAVES = 3  # by then SQLite's cache is full


def figures() -> Iterator[Figure]:
    with instance() as bench:
        for _ in range(WARM_WAVES):
            _wave(bench)
        early = _megabytes(bench)
        for _ in range(WAVES - WARM_WAVES - ROUNDS):
            _wave(bench)
        # The first wave is a new instance's, run beside the last, since the machine's speed drifts.
        found = compare(lambda: _wave(bench), _first_wave, ROUNDS)
        yield Figure(
            f"rate of the last {WAVE:,} of {WAVE * WAVES:,} jobs / the first",
            1 / found.ratio,
            f"{WAVE / found.ours:,.0f} and {WAVE / found.baseline:,.0f} a second",
            at_least=0.9,
        )
        for name, before, after in zip(("manager", "agent"), early, _megabytes(bench), strict=True):
            yield Figure(
                f"memory of the {name} after those / after {WAVE * WARM_WAVES:,}",
                after / before,
                f"{after:.0f} and {before:.0f} MB",
                at_most=1.1,
            )


def _wave(bench: Bench) -> float:
    return seconds(lambda: bench.run("submit", f"--cc=1-{WAVE}", "--wait", "/bin/true"))


def _first_wave() -> float:
    with instance() as bench:
        return _wave(bench)


def _megabytes(bench: Bench) -> list[float]:
    return [psutil.Process(pid).memory_info().rss / 1e6 for pid in bench.pids()]
