"""The pending jobs of one queue, in order. Only the best of them are shown to the scheduler.

A job is `behind` until it is among the best, then `asked` while the scheduler has its request, and
`deferred` if the scheduler finds that the nodes which it needs are down.
"""

import heapq
from collections.abc import Callable

from headrace.core.job import Job

ID_BITS = 64


class PendingQueue:
    def __init__(self, key: Callable[[Job], int]) -> None:
        """A job's key ends in its id, and a smaller one goes first."""
        self.key = key
        # A heap of plain integers is small and quick. An entry is stale once its job has left
        # `behind` or has another key.
        self._heap: list[int] = []
        self.behind: dict[int, Job] = {}  # these three by job id
        self.asked: dict[int, Job] = {}
        self.deferred: dict[int, Job] = {}  # until a node comes up
        self._worst_asked = 0  # no asked job has a larger key

    def add(self, job: Job) -> None:
        self.behind[job.id] = job
        heapq.heappush(self._heap, self.key(job))

    def discard(self, job: Job) -> None:
        self.asked.pop(job.id, None)
        self.deferred.pop(job.id, None)
        if self.behind.pop(job.id, None) and len(self._heap) > 2 * len(self.behind) + 1000:
            self._heap = sorted(map(self.key, self.behind.values()))

    def in_line(self) -> list[Job]:
        """Those that others may have to wait for, in no order."""
        return [*self.asked.values(), *self.behind.values()]

    def is_in_line(self, job_id: int) -> bool:
        return job_id in self.behind or job_id in self.asked

    def best_behind(self) -> Job | None:
        while self._heap:
            job = self.behind.get(self._heap[0] & ((1 << ID_BITS) - 1))
            if job and self.key(job) == self._heap[0]:
                return job
            heapq.heappop(self._heap)
        return None

    def head(self) -> Job | None:
        behind = self.best_behind()
        if not self.asked:
            return behind
        return min([*self.asked.values(), *filter(None, [behind])], key=self.key)

    def promote(self, job: Job) -> None:
        """Moves the job that `best_behind` has just returned to `asked`."""
        self._worst_asked = max(self._worst_asked, heapq.heappop(self._heap))
        self.asked[job.id] = self.behind.pop(job.id)

    def outranked_by(self, job: Job) -> Job | None:
        """The worst job in `asked`, if this one is better."""
        if self.key(job) > self._worst_asked:
            return None
        worst = max(self.asked.values(), key=self.key)
        self._worst_asked = self.key(worst)
        return worst if self.key(job) < self._worst_asked else None

    def take_back_deferred(self) -> None:
        deferred, self.deferred = self.deferred, {}
        for job in deferred.values():
            self.add(job)
