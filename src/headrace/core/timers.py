"""Things to do at a later time. None is stored: after a restart, each is set anew from events."""

import heapq
from collections.abc import Callable
from itertools import count


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    @property
    def next_due(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def at(self, time: float, action: Callable[[], object]) -> None:
        """There is no cancelling: the action must check whether it still applies."""
        heapq.heappush(self._heap, (time, next(self._order), action))

    def run_due(self, now: float, limit: int) -> None:
        while limit and self._heap and self._heap[0][0] <= now:
            limit -= 1
            heapq.heappop(self._heap)[2]()
