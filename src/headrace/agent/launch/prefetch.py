"""Prefetched jobs: those that the manager has sent ahead, to take over from jobs that end here.

Each waits in a stream. When a job of that stream ends, the first to wait gets its cores, GPUs and
memory, but only after the report that says so is in the spool.
"""

import time
from collections import deque
from typing import NamedTuple

from headrace.agent.attempt import Attempt
from headrace.agent.link.connection import Link
from headrace.model.orders import PREFETCH_KEEPS_SECONDS, Exited, Launch, Returned, may_follow


class Unstartable(NamedTuple):
    """In the place of an attempt that could not even be made. It fails when its turn comes."""

    launch: Launch
    note: str


class _Stream:
    def __init__(self) -> None:
        self.waiting: deque[tuple[Attempt | Unstartable, float]] = deque()  # each until a time
        self.refill_at = 0


class Prefetch:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._streams: dict[int, _Stream] = {}  # none is empty

    def add(self, attempt: Attempt | Unstartable) -> None:
        if (stream := self._streams.get(attempt.launch.stream)) is None:
            stream = self._streams[attempt.launch.stream] = _Stream()
        stream.waiting.append((attempt, time.monotonic() + PREFETCH_KEEPS_SECONDS))
        stream.refill_at = (len(stream.waiting) + 1) // 2
        self._link.has_prefetched = True

    def recall(self, token: str, jobs: list[int] | None = None) -> None:
        """By default, all of them."""
        ids = set(jobs or ())
        for key, stream in list(self._streams.items()):
            kept = (each for each in stream.waiting if each[0].launch.job not in ids)
            stream.waiting = deque(() if jobs is None else kept)
            self._drop_if_empty(key)
        self._link.report(Returned(token))

    def report_exit(self, ended: Attempt, report: Exited) -> Attempt | Unstartable | None:
        """Returns the job that takes over, if any. The caller must start it."""
        launch = ended.launch
        if not (stream := self._streams.get(launch.stream)) or ended.was_stopped:
            self._link.report(report)
            return None
        heir, keeps_until = stream.waiting[0]
        report.successor = heir.launch.job
        # Spooled before the start, so that a dead agent's spool shows all that it started.
        if (
            not may_follow(heir.launch, launch, succeeded=not (report.status or report.missing))
            or time.monotonic() > keeps_until
            or not self._link.outbox.add_on_disk(report)
        ):
            report.successor = 0
            self._link.report(report)
            return None
        stream.waiting.popleft()
        self._link.send_soon(lazily=len(stream.waiting) not in (0, stream.refill_at))
        self._drop_if_empty(launch.stream)
        new = heir.launch
        new.cores, new.gpus, new.memory = launch.cores, launch.gpus, launch.memory
        new.gpu_shares = launch.gpu_shares
        return heir

    def _drop_if_empty(self, key: int) -> None:
        if not self._streams[key].waiting:
            del self._streams[key]
            self._link.has_prefetched = bool(self._streams)
