"""The `learned` policy: small jobs first, and backfill by predicted run times.

The plan knows nothing of predictions. A job that is predicted to end before the first waiting job
can start is started with that one reservation lifted, and then holds its resources to its limit
like any other. So a wrong prediction delays no `--start-at` and no reservation of another queue.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple, Protocol, TypeVar

from headrace.sched.interface import ResourceRequest
from headrace.sched.policies import SchedulingCycle, SchedulingPolicy

T = TypeVar("T")


class Outlook(NamedTuple):
    tier: tuple[int, int]  # its priority and fair-share standing, which no prediction overrides
    seconds: float  # predicted, or else its limit, or else infinity
    area: float  # that, times its width
    overdue_at: float  # from then on, predictions no longer put any job ahead of it


class Foresight(Protocol):
    def outlook(self, job_id: int, order: int) -> Outlook: ...

    def predicted_start(self, request: ResourceRequest) -> float | None:
        """When it fits if running jobs end as predicted. None if their ends are not enough."""

    def fits_now(self, request: ResourceRequest) -> bool:
        """In what is free, whatever is reserved."""

    def wake_at(self, time: float) -> None:
        """Asks for a cycle then, even if nothing else has changed."""


def in_turn(queue: Iterable[tuple[T, Outlook]], now: float) -> list[tuple[T, Outlook]]:
    """Within each tier: those that are overdue as they stand, and then the smallest first."""

    def rank(entry: tuple[T, Outlook]) -> float:
        return -1.0 if entry[1].overdue_at <= now else entry[1].area

    tiers = groupby(queue, key=lambda entry: entry[1].tier)
    return [entry for _, tier in tiers for entry in sorted(tier, key=rank)]


_Entry = tuple[ResourceRequest, Outlook]


class Learned(SchedulingPolicy):
    def __init__(self, foresight: Foresight) -> None:
        self._foresight = foresight
        self._heads: dict[str, ResourceRequest] = {}  # each queue's latest reservation

    def in_turn(self, queue: Sequence[ResourceRequest], now: float) -> list[ResourceRequest]:
        return [request for request, _ in self._entries(queue, now)]

    def schedule(self, cycle: SchedulingCycle) -> None:
        if not cycle.free_cores:
            return
        entries, queue = self._entries(cycle.queue, cycle.now), cycle.queue[0].queue
        former, started = self._heads.pop(queue, None), 0
        while started < len(entries) and self._start_despite(former, entries[started][0], cycle):
            started += 1
        if former and not (started < len(entries) and former is entries[started][0]):
            cycle.unreserve(former)
        if started == len(entries):
            return
        self._heads[queue] = entries[started][0]
        if cycle.free_cores:
            self._backfill(entries[:started], entries[started], entries[started + 1 :], cycle)

    def _backfill(
        self, started: list[_Entry], first: _Entry, behind: list[_Entry], cycle: SchedulingCycle
    ) -> None:
        (head, outlook), now = first, cycle.now
        horizon = cycle.reserve(head)
        behind.sort(key=lambda entry: entry[1].area)
        if outlook.overdue_at > now and (hopeful := _predicted_short(behind, head, cycle)):
            if horizon == math.inf:  # it waits for jobs that have no limit
                last_end = max((now + other.seconds for _, other in started), default=math.inf)
                horizon = min(self._foresight.predicted_start(head) or last_end, outlook.overdue_at)
            for request, other in hopeful:
                if now + other.seconds <= horizon:
                    self._start_despite(head, request, cycle)
            cycle.reserve(head)
        for request, _ in behind:
            if cycle.start(request) and not cycle.free_cores:
                return
        if later := [other.overdue_at for _, other in behind if other.overdue_at > now]:
            self._foresight.wake_at(min(later))

    def _start_despite(
        self, reserved: ResourceRequest | None, request: ResourceRequest, cycle: SchedulingCycle
    ) -> bool:
        """Lifts that reservation only if it may be in the way, since finding it anew is costly."""
        if cycle.start(request):
            return True
        if not reserved or reserved is request or not self._foresight.fits_now(request):
            return False
        cycle.unreserve(reserved)
        return cycle.start(request)

    def _entries(self, queue: Sequence[ResourceRequest], now: float) -> list[_Entry]:
        outlook = self._foresight.outlook
        return in_turn(((request, outlook(request.job, request.order)) for request in queue), now)


def _predicted_short(
    behind: list[_Entry], head: ResourceRequest, cycle: SchedulingCycle
) -> list[_Entry]:
    """Those that might fit now, are as urgent as the head, and should end before their limits."""
    free = cycle.free_cores
    return [
        (request, outlook)
        for request, outlook in behind
        if outlook.seconds < (request.duration or math.inf)
        and request.priority >= head.priority
        and request.ncores <= free
        and not request.others  # the prediction is for its first request only
    ]
