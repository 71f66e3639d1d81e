"""The order of pending jobs: by priority, then by their users' standing, then by id.

A key is one integer with a field for each of these, and a smaller one goes first. A job's place is
its key without the standing. That does not change while it waits, so a change of standings
reorders whole lanes, and visits no job.
"""

from collections.abc import Callable

from headrace.core.job import Job
from headrace.model.job.urgency import MAX_PRIORITY

ID_BITS = 64
ID_MASK = (1 << ID_BITS) - 1
KEY_BITS = 192
_LEVEL_SHIFT = ID_BITS + 24


class Standing:
    """How far back the jobs of one user and bank stand, among those of equal priority."""

    __slots__ = ("offset",)

    def __init__(self) -> None:
        self.offset = 0  # to add to a place

    def move_to(self, position: int) -> bool:
        """Returns whether that is a change. The queues must then be reordered."""
        before, self.offset = self.offset, position << ID_BITS
        return self.offset != before


EQUAL = Standing()  # that of all jobs, without fair share


class Order:
    def __init__(self, aging_seconds: float, shares: Callable[[Job], Standing] | None) -> None:
        self._aging_ms = round(aging_seconds * 1000)
        self._shares = shares
        # Shares decide only within a level, so with them a job's age counts in whole levels.
        self._level_ms = self._aging_ms if shares else 1

    def standing_of(self, job: Job) -> Standing:
        return self._shares(job) if self._shares and not start_at_of(job) else EQUAL

    def place(self, job: Job) -> int:
        """All jobs age alike, so aging never reorders those queued."""
        if job.template.timing.start_at and not job.attempt:  # ahead of all other jobs
            return -1 << _LEVEL_SHIFT | job.id
        level = MAX_PRIORITY - (job.priority or 0)
        if self._aging_ms:
            level = (level * self._aging_ms + int((job.t_sched or 0) * 1000)) // self._level_ms
        return level << _LEVEL_SHIFT | job.id

    def key(self, job: Job) -> int:
        return self.place(job) + self.standing_of(job).offset

    def precedes_by_share(self, job: Job, other: Job) -> bool:
        if self.standing_of(job).offset >= self.standing_of(other).offset:
            return False
        return self.place(job) >> _LEVEL_SHIFT == self.place(other) >> _LEVEL_SHIFT


def start_at_of(job: Job) -> float:
    return 0.0 if job.attempt else job.template.timing.start_at


def standing_in(key: int) -> int:
    return key % (1 << _LEVEL_SHIFT) >> ID_BITS
