"""What an attempt waits for on a file system: the work of a thread, or a file's writer.

A long wait is reported to the manager, for `why`. No manager stores it, so each new one is told.
"""

import os
import time
from collections.abc import Callable, Hashable
from typing import Any

from headrace.agent.link.connection import Link
from headrace.agent.workers import STALL_SECONDS, Work, Workers
from headrace.formats.text import printable
from headrace.model.orders import Stalled


class FileWait:
    __slots__ = ("_key", "_link", "_since", "_then", "_workers", "activity", "work")

    def __init__(self, link: Link, workers: Workers, key: tuple[int, int]) -> None:
        self._link, self._workers, self._key = link, workers, key
        self.work: Work | None = None
        self.activity = ""  # once it has stalled, such as "open /data/log"

    def begin(
        self,
        function: Callable[[Work], object],
        then: Callable[[Any], None],
        on_stall: Callable[[], None],
        binding: Hashable = None,
        quiet: bool = False,
    ) -> None:
        self._then, self.work = then, Work(function, self._done, on_stall, quiet)
        self._workers.run(self.work, binding)

    def abandon(self, clean_up: Callable[[], None]) -> None:
        """`clean_up` is called if the thread ever comes back."""
        assert self.work
        self.work.done, self.work.on_stall = lambda _: clean_up(), lambda: None
        self.work.abandon()
        self._end()

    def update(self, stalled_file: str = "") -> None:
        activity = stalled_file and f"write to {stalled_file}"
        if self.work and self.work.stalled:
            verb, path = self.work.activity
            activity = f"{verb} {os.fsdecode(path)}"
        if (activity := printable(activity)) != self.activity:
            self.activity, self._since = activity, time.time() - STALL_SECONDS
            self._link.report(Stalled(*self._key, self._since, activity))

    def repeat(self) -> None:
        if self.activity:
            self._link.report(Stalled(*self._key, self._since, self.activity))

    def _done(self, result: object) -> None:
        then = self._then
        self._end()
        then(result)

    def _end(self) -> None:
        self.work = None
        del self._then
        if self.activity:
            self.update()
