"""What a long history costs: queries, throughput beside them, restart, memory, disk and purge."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import headrace

from benchmarks.histories import grow
from benchmarks.measure import Bench, Figure, Prober, capped, compare, scratch, seconds, sizes

ROWS = 25
JOBS = capped(3000)
TRIVIAL_JOBS = capped(50_000)
EVERYTHING = {"states": ["active", "inactive"], "user": "all"}


def figures() -> Iterator[Figure]:
    with scratch() as directory, contextlib.ExitStack() as stack:
        states = dict(grow(directory, sizes()))
        largest = sizes()[-1]
        size_bytes = (states[largest] / "headrace.db").stat().st_size
        yield Figure(
            "KB of disk for each ended job",
            size_bytes / largest / 1000,
            "100 users, mixed results",
            at_most=2,
        )
        yield _restart(directory, states[largest])

        benches = {size: stack.enter_context(Bench(state)) for size, state in states.items()}
        yield from _queries(benches)
        big = benches[largest]
        yield _query_rate(big)
        yield Figure(
            f"manager's MB with {largest:,} ended", big.megabytes(), "resident", at_most=150
        )
        yield _throughput(big, stack.enter_context(Bench(directory / "empty")))
        with Prober(big) as prober:
            big.api.purge(num_limit=0)
        yield prober.figure(f"a purge of {largest:,}")
        left = sum(path.stat().st_size for path in states[largest].glob("headrace.db*"))
        yield Figure("size after that purge / before", left / size_bytes, f"{left / 1e6:.1f} MB")


def disk_figures() -> Iterator[Figure]:
    count = TRIVIAL_JOBS
    with scratch() as state:
        with Bench(state) as bench:
            bench.run("submit", "--quiet", "--wait", f"--cc=1-{count}", "/bin/true")
        size_bytes = sum(path.stat().st_size for path in state.glob("headrace.db*"))
    yield Figure(
        f"bytes of disk for each of {count:,} /bin/true jobs", size_bytes / count, "", at_most=700
    )


def _filters(api: headrace.Instance) -> dict[str, dict[str, object]]:
    ids = [job.id for job in api.jobs(limit=ROWS, **EVERYTHING)]
    return {
        "my jobs": {"user": None},
        "state": {"states": ["inactive"]},
        "state, no match": {"states": ["pending"]},
        "result": {"states": None, "results": ["timeout"]},
        "user": {"user": 42 + api.uptime()["owner"]},
        "user, no match": {"user": 2**31},
        "name": {"name": "stage7"},
        "name, no match": {"name": "absent"},
        "glob, few names": {"name_glob": "stage1*"},
        "glob, many names": {"name_glob": "rare-*"},
        "glob, no match": {"name_glob": "absent*"},
        "queue": {"queues": ["queue1"]},
        "queue, no match": {"queues": ["absent"]},
        "DAG": {"dag": "study", "user": None},
        "DAG, no match": {"dag": "absent"},
        "host": {"hosts": "node3"},
        "host, no match": {"hosts": "absent"},
        "since": {"since": 1.0},
        "since, no match": {"since": time.time()},
        "submit time, no match": {"constraint": {"t_submit": ["<1000"]}},
        "ids": {"ids": ids},
        "ids, no match": {"ids": [1, 2, 3]},
    }


def _queries(benches: dict[int, Bench]) -> Iterator[Figure]:
    def asking(api: headrace.Instance) -> dict[str, Callable[[], object]]:
        filters = _filters(api) | {"glob with a leading star, no match": {"name_glob": "*absent"}}
        asks = {
            name: partial(api.jobs, limit=ROWS, **EVERYTHING | f) for name, f in filters.items()
        }
        return {"statistics": api.stats, **asks}

    smallest, *others = benches
    base = asking(benches[smallest].api)
    for size in others:
        for name, ask in asking(benches[size].api).items():
            indexed = "leading star" not in name
            found = compare(
                partial(seconds, ask), partial(seconds, base[name]), 41 if indexed else 3
            )
            yield Figure(
                f"{name}: at {size:,} / at {smallest:,}",
                found.ratio,
                f"{found.ours * 1e3:.2f} and {found.baseline * 1e3:.2f} ms",
                at_most=2 if indexed else None,
            )


def _query_rate(bench: Bench) -> Figure:
    """Two clients, which share the machine with the manager, so this is a lower bound."""
    queries = [EVERYTHING | wanted for wanted in _filters(bench.api).values()] * 100

    def ask(query: dict[str, object]) -> int:
        return len(bench.api.jobs(limit=ROWS, **query))

    with ThreadPoolExecutor(2) as clients:
        took = seconds(lambda: list(clients.map(ask, queries)))
    return Figure("those queries answered a second", len(queries) / took, "", at_least=500)


def _throughput(big: Bench, empty: Bench) -> Figure:
    ensemble = ("submit", f"--cc=1-{JOBS}", "--wait", "/bin/true")

    def beside_queries() -> float:
        with Prober(big):
            return seconds(lambda: big.run(*ensemble))

    found = compare(beside_queries, lambda: seconds(lambda: empty.run(*ensemble)), 5)
    return Figure(
        "job rate with that history and 10 queries a second / empty",
        1 / found.ratio,
        f"{JOBS / found.ours:,.0f} and {JOBS / found.baseline:,.0f} a second",
        at_least=0.85,
    )


def _restart(directory: Path, state: Path) -> Figure:
    def restart(state: Path) -> float:
        began = time.perf_counter()
        with headrace.start(state) as api:
            api.jobs()
            return time.perf_counter() - began

    for each in (state, directory / "empty"):
        restart(each)
    found = compare(partial(restart, state), partial(restart, directory / "empty"), 5)
    detail = f"{found.ours:.2f} and {found.baseline:.2f} s"
    return Figure("restart with that history / empty", found.ratio, detail, at_most=2)
