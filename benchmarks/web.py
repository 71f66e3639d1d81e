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
    instance,
    scratch,
    seconds,
    sizes,
)

JOBS = capped(5000)
ROUNDS = 6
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
    """By totals, since a median would leave out the few runs in which a costly view is fetched."""
    for name, view in VIEWS.items():
        with instance() as bench, _server(bench) as address:
            _run(bench)  # so that each view has something to show
            page, watched, unwatched = _Page(address + view), 0.0, 0.0
            for _ in range(ROUNDS):  # in this order, a growing history slows both sides alike
                unwatched += _run(bench)
                with page.open():
                    watched += _run(bench) + _run(bench)
                unwatched += _run(bench)
        jobs = 2 * ROUNDS * JOBS
        yield Figure(
            f"rate of {jobs:,} jobs with the {name} open / without",
            unwatched / watched,
            f"{jobs / watched:,.0f} and {jobs / unwatched:,.0f} a second; {page.updates} updates",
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


class _Page:
    """Polls as `live.js` does. The browser is left out, since it runs on the user's own machine."""

    def __init__(self, address: str) -> None:
        self.updates = 0
        self._address = address
        self._rest_seconds = 0.0  # what is left of it is kept while the page is not open

    @contextmanager
    def open(self) -> Iterator[None]:
        closed = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            polling = thread.submit(self._poll, closed)
            try:
                yield
            finally:
                closed.set()
            polling.result()

    def _poll(self, closed: threading.Event) -> None:
        while True:
            rested = seconds(lambda: closed.wait(self._rest_seconds))
            self._rest_seconds -= rested
            if closed.is_set():
                return
            page = _fetch(self._address)
            self._rest_seconds = float(re.search(r'<body data-rest="(.*?)"', page)[1])
            self.updates += 1
