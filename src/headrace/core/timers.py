"""Things to do at a later time. None is stored: after a restart, each is set anew from events."""

import heapq
import math
from collections.abc import Callable
from itertools import count


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._wake_at = math.inf

    @property
    def next_due(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def at(self, time: float, action: Callable[[], object]) -> None:
        """There is no cancelling: the action must check whether it still applies."""
        heapq.heappush(self._heap, (time, next(self._order), action))

    def wake_by(self, time: float, now: float) -> None:
        """Sees to a step by then. Only the earliest is kept, so ask again in every step."""
        if not now < self._wake_at <= time:
            self._wake_at = time
            self.at(time, lambda: None)

    def run_due(self, now: float, limit: int) -> None:
        while limit and self._heap and self._heap[0][0] <= now:
            limit -= 1
            heapq.heappop(self._heap)[2]()
