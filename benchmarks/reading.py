"""What it costs to read a finished sweep: its details, its table of results and its failures."""

from collections.abc import Iterator
from functools import partial

from benchmarks.measure import Bench, Figure, capped, compare, scratch, seconds

JOBS = capped(10_000)
SCRIPT = 'test $(({cc} % 3)) = 0 && exit 3; echo "cannot read /data/{cc}.h5" >&2; exit 1'
COMMANDS = {
    "jobs -o commands": ("jobs", "-a", "--count=0", "-o", "commands"),
    "jobs --csv": ("jobs", "--csv"),
    "why --failed": ("why", "--failed"),
}


def figures() -> Iterator[Figure]:
    with scratch() as state, Bench(state) as bench:
        bench.run("submit", "--quiet", f"--cc=1-{JOBS}", "--param=seed={cc}", "sh", "-c", SCRIPT)
        bench.api.drain()

        def timed(*words: str) -> float:
            return seconds(lambda: bench.run(*words))

        for name, words in COMMANDS.items():
            found = compare(partial(timed, *words), partial(timed, "jobs", "-a", "--count=0"), 5)
            yield Figure(
                f"{name} / the default listing, {JOBS:,} failed jobs",
                found.ratio,
                f"{found.ours:.2f} and {found.baseline:.2f} s",
                at_most=3,
            )
