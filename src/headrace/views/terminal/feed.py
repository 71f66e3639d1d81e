"""Asks the instance from a thread of its own, so that a slow manager never holds up the keys."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from headrace.client.instance import Instance
from headrace.errors import HeadraceError
from headrace.formats.jobid import JobID
from headrace.views.gather.detail import Detail, read_detail
from headrace.views.gather.overview import Query, Snapshot, read_snapshot


class Trouble(NamedTuple):
    message: str


News = Snapshot | Detail | Trouble


class Feed:
    def __init__(
        self, instance: Instance, interval_seconds: float, deliver: Callable[[News], object]
    ) -> None:
        self.query = Query()
        self.selected: JobID | None = None
        self.asking_since: float | None = None  # on the monotonic clock
        self._instance = instance
        self._interval_seconds = interval_seconds
        self._deliver = deliver
        self._wake = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def ask(self, query: Query) -> None:
        self.query = query
        self._wake.set()

    def select(self, job_id: JobID | None) -> None:
        self.selected = job_id
        self._wake.set()

    def stop(self) -> None:
        """Does not wait, since the manager may never answer."""
        self._stopped = True
        self._wake.set()

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        due, answered = 0.0, None
        while True:
            self._wake.clear()
            if self._stopped:
                return
            self.asking_since, query = time.monotonic(), self.query
            stale = query != answered or self.asking_since >= due
            try:
                if stale:
                    self._deliver(read_snapshot(self._instance, query))
                if (selected := self.selected) is not None:
                    self._deliver(read_detail(self._instance, selected))
            except (HeadraceError, OSError) as error:
                self._deliver(Trouble(str(error)))
            except Exception as error:
                self._deliver(Trouble(f"internal error: {error!r}"))
            if stale:
                due, answered = time.monotonic() + self._interval_seconds, query
            self.asking_since = None
            self._wake.wait(max(0, due - time.monotonic()))
