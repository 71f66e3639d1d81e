"""Virtual time, and the one source of chance. All that happens is an event in this queue."""

import heapq
import random
import struct
from collections import Counter
from hashlib import blake2b
from itertools import count

_MOST_STEPS = 3000  # many times what any run needs


class World:
    def __init__(self, seed, show=None):
        """`show` is called with each line of the trace."""
        self.random = random.Random(seed)
        self.now = 0.0
        self.reached = Counter()  # how often each fault struck, and each feature was in play
        self.failure = None  # an error that the product would have swallowed
        self.pids = count(1000)
        self.on_boundary = lambda name: None
        self.show = show
        self._digest = blake2b(digest_size=8)
        self._events = []
        self._order = count()

    @property
    def digest(self):
        """Equal for two runs only if the same things happened at the same moments."""
        return self._digest.hexdigest()

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def run_for(self, seconds, until=lambda: False):
        """Returns whether `until` came true in that time."""
        end, events = self.now + seconds, self._events
        while not until():
            if not events or events[0][0] > end:
                self.now = end
                return False
            self.now, _, action, arguments = heapq.heappop(events)
            action(*arguments)
            assert self.reached["step"] < _MOST_STEPS, "the product is busy, and gets nowhere"
            if self.failure:
                raise self.failure
        return True

    def note(self, subject, what, detail="", describe=str):
        self.reached[what] += 1
        self._digest.update(struct.pack("d", self.now) + what.encode())
        if self.show:
            self.show(f"{self.now:11.6f} {subject!s:<12} {what} {describe(detail)}"[:600])

    def chance(self, probability):
        return self.random.random() < probability

    def span(self, shortest, longest):
        """A duration, with each order of magnitude as likely as the next."""
        return shortest * (longest / shortest) ** self.random.random()
