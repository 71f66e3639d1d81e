"""Things to do at a later time. None is stored: after a restart, each is set anew from events."""

import heapq
import math
from collections.abc import Callable
from itertools import count


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Callable[[], object]]] = []
        self._spans: list[tuple[float, int, Callable[[], object]]] = []  # move with the clock
        self._order = count()
        self._wake_at = math.inf

    @property
    def next_due(self) -> float | None:
        return heap[0][0] if (heap := self._sooner()) else None

    def at(self, time: float, action: Callable[[], object]) -> None:
        """There is no cancelling: the action must check whether it still applies."""
        heapq.heappush(self._heap, (time, next(self._order), action))

    def span_until(self, time: float, action: Callable[[], object]) -> None:
        """Like `at`, for a delay or a grace: its length stays the same if the clock is set."""
        heapq.heappush(self._spans, (time, next(self._order), action))

    def clock_stepped(self, seconds: float) -> None:
        self._spans = [(time + seconds, order, action) for time, order, action in self._spans]

    def wake_by(self, time: float, now: float) -> None:
        """Makes the driver step by then. Only the earliest time is kept, so ask in every step."""
        if not now < self._wake_at <= time:
            self._wake_at = time
            self.at(time, lambda: None)

    def run_due(self, now: float, limit: int) -> None:
        while limit and (heap := self._sooner()) and heap[0][0] <= now:
            limit -= 1
            heapq.heappop(heap)[2]()

    def _sooner(self) -> list[tuple[float, int, Callable[[], object]]]:
        heap, spans = self._heap, self._spans
        return spans if spans and (not heap or spans[0] < heap[0]) else heap
