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
        if (former := self._heads.pop(queue, None)) and former is not entries[0][0]:
            cycle.unreserve(former)
        started = 0
        while started < len(entries) and cycle.start(entries[started][0]):
            started += 1
        if started == len(entries) or not cycle.free_cores:
            return
        head, outlook = entries[started]
        self._heads[queue], reserved = head, cycle.reserve(head)
        behind = sorted(entries[started + 1 :], key=lambda entry: entry[1].area)
        if outlook.overdue_at > cycle.now and (hopeful := _predicted_short(behind, head, cycle)):
            if reserved == math.inf:
                just_started = (cycle.now + other.seconds for _, other in entries[:started])
                start = self._foresight.predicted_start(head) or max(just_started, default=math.inf)
                horizon = min(start, outlook.overdue_at)
            else:
                horizon = reserved
            _pass(head, [r for r, other in hopeful if cycle.now + other.seconds <= horizon], cycle)
        for request, _ in behind:
            if cycle.start(request) and not cycle.free_cores:
                return
        if later := [other.overdue_at for _, other in behind if other.overdue_at > cycle.now]:
            self._foresight.wake_at(min(later))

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
    ]


def _pass(head: ResourceRequest, requests: list[ResourceRequest], cycle: SchedulingCycle) -> None:
    """Starts them, whether or not their limits would delay the head."""
    if requests:
        cycle.unreserve(head)
        for request in requests:
            cycle.start(request)
        cycle.reserve(head)
