"""The manager's side of the scheduler interface.

The whole queue is kept here. The scheduler sees only its best `depth` jobs, so the cost of a
decision does not grow with the queue, and a job that outranks one of them takes its place.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator
from itertools import count

from headrace.core.job import Job
from headrace.formats.rset import NodeShare, ResourceSet
from headrace.formats.urgency import MAX_PRIORITY
from headrace.sched.interface import Grant, Request, Scheduler

_ID_BITS = 64


class Allocation:
    def __init__(self, scheduler: Scheduler, depth: int) -> None:
        self.scheduler = scheduler
        self._depth = depth
        self._request_ids = count(1)
        # A heap of plain integers is small and quick. Entries that `_behind` disowns are stale.
        self._heap: list[int] = []
        self._behind: dict[int, Job] = {}  # by job id: queued, and not shown to the scheduler
        self._asked: dict[int, tuple[Job, Request]] = {}  # by request id
        self._request_of: dict[int, int] = {}  # by job id, whether asked or granted
        self._worst_asked = 0  # no asked job has a larger key

    def hello(self, nodes: Iterable[NodeShare], jobs: Iterable[Job]) -> None:
        held = []
        for job in jobs:
            if job.attempt and job.attempt.held:
                resources = job.attempt.resources
                shares = tuple(node for node in resources.nodes if node.rank in job.attempt.held)
                self._request_of[job.id] = grant_id = next(self._request_ids)
                still_held = resources._replace(nodes=shares, expiration=job.attempt.expiration)
                held.append(Grant(grant_id, still_held))
        self.scheduler.hello(nodes, held)

    def enqueue(self, job: Job) -> None:
        """Queues a job, or takes note of its new priority or duration. A held job stays out."""
        asked = self._asked.get(self._request_of.get(job.id, 0))
        if asked and job.priority and asked[1].duration == job.duration:
            request = asked[1]._replace(priority=job.priority)
            self._asked[request.id] = job, request
            self._worst_asked = max(self._worst_asked, _key(job))
            self.scheduler.prioritize(request.id, job.priority)
            return
        self.withdraw(job)
        if job.priority:
            self._behind[job.id] = job
            heapq.heappush(self._heap, _key(job))

    def withdraw(self, job: Job) -> None:
        if self._behind.pop(job.id, None):
            if len(self._heap) > 2 * len(self._behind) + 1000:
                self._heap = sorted(map(_key, self._behind.values()))
        elif self._asked.pop(self._request_of.get(job.id, 0), None):
            self.scheduler.cancel(self._request_of.pop(job.id))

    def compact(self) -> None:
        self._behind = dict(self._behind.items())

    def best(self) -> Job | None:
        """The job at the head of the queue."""
        behind = self._best_behind()
        if not self._asked:
            return behind
        return min(
            [job for job, _ in self._asked.values()] + ([behind] if behind else []), key=_key
        )

    def ahead_of(self, job: Job) -> list[Job]:
        queued = [*(other for other, _ in self._asked.values()), *self._behind.values()]
        key = _key(job)
        return sorted((other for other in queued if _key(other) < key), key=_key)

    def outranks(self, job: Job) -> bool:
        best = self.best()
        return best is not None and _key(best) < _key(job)

    def assume(self, job: Job, resources: ResourceSet) -> None:
        self._request_of[job.id] = grant_id = next(self._request_ids)
        self.scheduler.assume(Grant(grant_id, resources))

    def free(self, job: Job, ranks: Collection[int], final: bool) -> None:
        self.scheduler.free(self._request_of[job.id], ranks)
        if final:
            del self._request_of[job.id]

    def set_expiration(self, job: Job, expiration: float) -> None:
        self.scheduler.expiration(self._request_of[job.id], expiration)

    def answers(self, now: float) -> Iterator[tuple[Job, ResourceSet | str]]:
        """Jobs with their resources, or with the reason why they will never get any."""
        self._ask()
        while self._asked and (answers := self.scheduler.schedule(now)):
            for answer in answers:
                job, _ = self._asked.pop(answer.id)
                if isinstance(answer, Grant):
                    yield job, answer.resources
                else:
                    del self._request_of[job.id]
                    yield job, answer.reason
            if not self._ask():
                return

    def _ask(self) -> bool:
        """Brings the best jobs before the scheduler. Returns whether any was new to it."""
        asked_any = False
        while job := self._best_behind():
            key = self._heap[0]
            if len(self._asked) >= self._depth and not self._displace_for(key):
                break
            heapq.heappop(self._heap)
            del self._behind[job.id]
            request = Request(
                next(self._request_ids),
                job.id,
                job.userid,
                job.priority or 0,
                job.t_submit,
                job.template.shape,
                job.duration,
            )
            self._asked[request.id] = job, request
            self._request_of[job.id] = request.id
            self._worst_asked = max(self._worst_asked, key)
            self.scheduler.alloc(request)
            asked_any = True
        return asked_any

    def _best_behind(self) -> Job | None:
        while self._heap:
            job = self._behind.get(self._heap[0] & ((1 << _ID_BITS) - 1))
            if job and _key(job) == self._heap[0]:
                return job
            heapq.heappop(self._heap)
        return None

    def _displace_for(self, key: int) -> bool:
        if key > self._worst_asked:
            return False
        worst = max((job for job, _ in self._asked.values()), key=_key)
        self._worst_asked = _key(worst)
        if key > self._worst_asked:
            return False
        self.withdraw(worst)
        self.enqueue(worst)
        return True


def _key(job: Job) -> int:
    """Smaller is better: by priority, then by id."""
    return (MAX_PRIORITY - (job.priority or 0)) << _ID_BITS | job.id
