"""When to start the agent of a lost node again, within an allocation that still has the node."""

import time
from collections.abc import Callable, Collection

LONGEST_BACK_OFF_SECONDS = 900.0
_FIRST_PAUSE_SECONDS = 10.0

Place = tuple[str, str]  # an allocation and a host


class Restarts:
    """The first try comes at once. A node that is down for good is tried ever more seldom."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._next: dict[Place, tuple[float, float]] = {}  # the time, and the pause after that

    def due(self, lost: Collection[Place]) -> list[Place]:
        now = self._clock()
        self._next = {place: self._next.get(place, (now, _FIRST_PAUSE_SECONDS)) for place in lost}
        due = sorted(place for place, (at, _) in self._next.items() if at <= now)
        for place in due:
            pause = self._next[place][1]
            self._next[place] = now + pause, min(2 * pause, LONGEST_BACK_OFF_SECONDS)
        return due
