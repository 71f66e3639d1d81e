"""Pending jobs that ask for the same, apart from their time limits.

A `Likeness` has all those of one queue, and a `Lane` those of one user and bank among them. What
keeps the shortest job of a likeness from starting keeps them all, so it takes one test to pass
over any number of them.
"""

import heapq
import math
from collections.abc import Callable, Hashable

from headrace.core.elastic.sizes import wants_only_pools
from headrace.core.job import Job
from headrace.core.queue.order import ID_MASK, KEY_BITS, Standing


def likeness_of(job: Job) -> Hashable:
    template = job.template
    if template.is_plain and not job.attempt:
        return template.shape
    growth = job.running and job.id  # is like no other request
    return job.shapes, template.elasticity.malleable, not job.attempt, growth


def length_of(job: Job) -> float:
    return job.duration or math.inf


class Likeness:
    __slots__ = ("cores", "lanes", "name", "shortest")

    def __init__(self, name: Hashable, job: Job) -> None:
        self.name = name
        least = min(shape.least.cores for shape in job.template.shapes)
        self.cores = int(not wants_only_pools(job)) if job.running else least
        self.lanes: dict[tuple[int, Standing], Lane] = {}  # by user id and standing
        self.shortest = math.inf  # no job in its lanes has a shorter time limit


class Lane:
    """An entry of its heaps is stale once that job has left, or has another place."""

    __slots__ = ("_by_length", "_heap", "_place", "jobs", "key", "likeness", "standing", "userid")

    def __init__(
        self, likeness: Likeness, userid: int, standing: Standing, place: Callable[[Job], int]
    ) -> None:
        self.likeness, self.userid, self.standing = likeness, userid, standing
        self.jobs: dict[int, Job] = {}
        self.key = 0  # that of its head
        self._place = place
        self._heap: list[int] = []  # plain integers are small and quick
        self._by_length: list[int] | None = None  # made when it is first needed

    @property
    def head(self) -> Job:
        return self.jobs[self.key & ID_MASK]

    def add(self, job: Job) -> bool:
        """Returns whether the job is its head."""
        self.jobs[job.id] = job
        heapq.heappush(self._heap, place := self._place(job))
        if self._by_length is not None:
            heapq.heappush(self._by_length, self._length_key(job))
        if is_head := self._heap[0] == place:
            self.rekey()
        return is_head

    def remove(self, job: Job) -> bool:
        """Returns whether another job has become its head."""
        jobs, heap = self.jobs, self._heap
        del jobs[job.id]
        if not jobs:
            return False
        if was_head := self.key & ID_MASK == job.id:
            heapq.heappop(heap)
            while not (head := jobs.get(heap[0] & ID_MASK)) or self._place(head) != heap[0]:
                heapq.heappop(heap)
            self.key = heap[0] + self.standing.offset
        if len(heap) > 2 * len(jobs) + 100:
            self._heap = sorted(map(self._place, jobs.values()))
        if self._by_length and len(self._by_length) > 2 * len(jobs) + 100:
            self._by_length = None
        return was_head

    def rekey(self) -> None:
        self.key = self._heap[0] + self.standing.offset

    def shortest(self) -> Job:
        """The first of those with the shortest time limit."""
        if self._by_length is None:
            self._by_length = sorted(map(self._length_key, self.jobs.values()))
        heap = self._by_length
        while not (job := self.jobs.get(heap[0] & ID_MASK)) or self._length_key(job) != heap[0]:
            heapq.heappop(heap)
        return job

    def _length_key(self, job: Job) -> int:
        return (round(min(length_of(job), 1e12) * 1e6) << KEY_BITS) + self._place(job)
