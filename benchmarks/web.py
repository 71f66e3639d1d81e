"""What an open page of `headrace web` costs jobs, and how its table does with a long history."""

import re
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from urllib.request import ProxyHandler, build_opener

from benchmarks.histories import grow
from benchmarks.measure import (
    HEADRACE,
    Bench,
    Figure,
    Prober,
    capped,
    compare,
    instance,
    scratch,
    seconds,
    sizes,
)

JOBS = capped(10_000)
ROUNDS = 5
VIEWS = {"overview": "", "job table": "jobs", "timeline": "timeline"}
TABLES = {
    "first page": "",
    "last page": "before=end",
    "by state": "state=failed,timeout",
    "by user and queue": "user={user}&queue=queue1",
    "by node": "host=node3",
    "by part of a name": "search=age7",
    "by part of a name, no match": "search=absent",
    "sorted by name": "sort=name",
    "sorted by end": "sort=-ended",
    "sorted by memory": "sort=-memory",
    "sorted by time": "sort=-runtime",
    "sorted by time, of one name": "sort=-runtime&search=stage17*",
}


def figures() -> Iterator[Figure]:
    for name, view in VIEWS.items():
        with instance() as bench, _server(bench) as address:
            found = compare(partial(_watched, bench, address + view), partial(_run, bench), ROUNDS)
        yield Figure(
            f"rate of {JOBS:,} jobs with the {name} open / without",
            1 / found.ratio,
            f"{JOBS / found.ours:,.0f} and {JOBS / found.baseline:,.0f} a second",
            at_least=0.9,
        )


def table_figures() -> Iterator[Figure]:
    with scratch() as directory:
        ((size, state),) = grow(directory, sizes()[-1:])
        with Bench(state) as bench, _server(bench) as address:
            user = bench.api.uptime()["owner"] + 42
            with Prober(bench) as prober:
                for name, query in TABLES.items():
                    fetch = partial(_fetch, f"{address}jobs?{query.format(user=user)}")
                    took = sorted(seconds(fetch) for _ in range(3))[1]
                    yield Figure(f"seconds for a table of {size:,} jobs, {name}", took, "")
            yield prober.figure("all these")


@contextmanager
def _server(bench: Bench) -> Iterator[str]:
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([HEADRACE, "web"], env=bench.environment, text=True, **streams) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def _fetch(address: str) -> str:
    with build_opener(ProxyHandler({})).open(address) as response:
        return response.read().decode()


def _run(bench: Bench) -> float:
    return seconds(lambda: bench.run("submit", "--quiet", "--wait", f"--cc=1-{JOBS}", "/bin/true"))


def _watched(bench: Bench, address: str) -> float:
    """Polls as `live.js` does. The browser is left out, since it runs on the user's own machine."""
    done, pages = threading.Event(), []

    def poll() -> None:
        rest_seconds = 0.0
        while not (pages and done.wait(rest_seconds)):
            pages.append(_fetch(address))
            rest_seconds = float(re.search(r'<body data-rest="(.*?)"', pages[-1])[1])

    with ThreadPoolExecutor(1) as thread:
        polling = thread.submit(poll)
        try:
            took = _run(bench)
        finally:
            done.set()
        polling.result()
    return took
