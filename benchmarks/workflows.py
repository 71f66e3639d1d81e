"""What dependencies cost."""

from collections.abc import Iterator

import headrace

from benchmarks.measure import Figure, capped, instance, seconds

FAN = capped(10_000)
PRODUCERS = capped(100_000)
SLICES = 10


def figures() -> Iterator[Figure]:
    yield _fan()
    yield _many_producers()
    yield _with_a_failure_limit()


def _fan() -> Figure:
    with instance() as bench:
        plain = len(list(_ended(bench.api.submit(["/bin/true"])).events()))
        bench.run("submit", f"--cc=1-{FAN}", "--makes=runs", "/bin/true")
        bench.run("submit", f"--cc=1-{FAN}", "--needs=runs", "--wait", "/bin/true")
        events = sum(1 for _ in bench.api.journal()) - plain
    return Figure(
        f"events added to each of {FAN:,} producers and {FAN:,} consumers",
        events / (2 * FAN) - plain,
        f"a plain job has {plain}",
        at_most=3,
    )


def _many_producers() -> Figure:
    """Two instances take turns, a slice each, so that drift in the machine's speed hits both."""
    each = ("submit", f"--cc=1-{PRODUCERS // SLICES}", "--wait")
    wired = plain = 0.0
    with instance() as with_symbols, instance() as without:
        for _ in range(SLICES):
            wired += seconds(lambda: with_symbols.run(*each, "--makes=runs", "/bin/true"))
            plain += seconds(lambda: without.run(*each, "/bin/true"))
        wired += seconds(lambda: with_symbols.run("submit", "--needs=runs", "--wait", "/bin/true"))
        plain += seconds(lambda: without.run("submit", "--wait", "/bin/true"))
    return Figure(
        f"time of {PRODUCERS:,} producers and a consumer / without symbols",
        wired / plain,
        f"{wired:.0f} and {plain:.0f} s",
        at_most=1.3,
    )


def _with_a_failure_limit() -> Figure:
    each = ("submit", f"--cc=1-{FAN // SLICES}", "--wait")
    limited = plain = 0.0
    with instance() as bench:
        for _ in range(SLICES):
            limited += seconds(lambda: bench.run(*each, "--max-fails=1", "/bin/true"))
            plain += seconds(lambda: bench.run(*each, "/bin/true"))
    return Figure(
        f"time of {FAN:,} short jobs with --max-fails / without",
        limited / plain,
        f"{limited:.1f} and {plain:.1f} s",
        at_most=1.3,
    )


def _ended(job: headrace.Job) -> headrace.Job:
    job.wait()
    return job
