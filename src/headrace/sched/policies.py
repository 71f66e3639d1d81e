"""The interface of scheduling policies, and those that are built in.

A policy only chooses. The cycle does the accounting, so no choice can overcommit a node.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from headrace.sched.interface import ResourceRequest


class SchedulingCycle(Protocol):
    """One chance to start jobs of one queue. It is valid only within `schedule`."""

    @property
    def now(self) -> float: ...

    @property
    def queue(self) -> Sequence[ResourceRequest]:
        """In the queue's order: those within its depth, and some beyond it that could start now."""

    @property
    def free_cores(self) -> int:
        """On all nodes together. With none, nothing can start."""

    def start(self, request: ResourceRequest, scheduling: Mapping[str, Any] | None = None) -> bool:
        """Starts it, if it fits now and delays no other reservation.

        `scheduling` is stored as that key of the job's R.
        """

    def reserve(self, request: ResourceRequest) -> float:
        """Holds the earliest time at which it fits, until it starts or `unreserve` is called.

        Returns that time, or infinity if it depends on jobs without a limit. Calling it again
        moves the reservation earlier where that has become possible.
        """

    def unreserve(self, request: ResourceRequest) -> None: ...


class SchedulingPolicy(ABC):
    """Offered as an entry point in `headrace.schedulers`. It must neither block nor sleep."""

    @abstractmethod
    def schedule(self, cycle: SchedulingCycle) -> None:
        """Called for each queue with requests, whenever anything has changed."""


class Fcfs(SchedulingPolicy):
    def schedule(self, cycle: SchedulingCycle) -> None:
        _start_in_order(cycle)


class Easy(SchedulingPolicy):
    def schedule(self, cycle: SchedulingCycle) -> None:
        behind = _start_in_order(cycle)
        if not cycle.free_cores:
            return
        for request in self._backfill_order(behind):
            if cycle.start(request) and not cycle.free_cores:
                return

    def _backfill_order(self, requests: Iterator[ResourceRequest]) -> Iterable[ResourceRequest]:
        return requests


class EasyShortestFirst(Easy):
    def _backfill_order(self, requests: Iterator[ResourceRequest]) -> Iterable[ResourceRequest]:
        return sorted(requests, key=lambda request: request.duration or float("inf"))


class Conservative(SchedulingPolicy):
    def schedule(self, cycle: SchedulingCycle) -> None:
        for request in cycle.queue:
            cycle.reserve(request)
            cycle.start(request)


def _start_in_order(cycle: SchedulingCycle) -> Iterator[ResourceRequest]:
    """Reserves for the first request that cannot start, and returns those behind it."""
    requests = iter(cycle.queue)
    for request in requests:
        if not cycle.start(request):
            if cycle.free_cores:  # with none free, no other job could take its place yet
                cycle.reserve(request)
            break
    return requests


BY_LIMITS: dict[str, Callable[[], SchedulingPolicy]] = {
    "fcfs": Fcfs,
    "easy": Easy,
    "easy-sjbf": EasyShortestFirst,
    "conservative": Conservative,
}
LEARNED = "learned"
BUILT_IN = (*BY_LIMITS, LEARNED)
