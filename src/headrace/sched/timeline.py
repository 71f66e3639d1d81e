"""What will be free when: the free resources now, the grants that will end, and the reservations.

Times from `SOMEDAY` on are not real. They only order the ends of jobs that have no time limit.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator

from headrace.model.resources.amount import CORES, NOTHING, Amount, Claim, Place, lesser, surplus
from headrace.model.resources.shape import Shape
from headrace.sched.free import FreeResources

SOMEDAY = 1e14
_NOW = -math.inf

_ENDS, _BEGINS = 0, 1  # at one time, what ends comes first


class Hold:
    """A claim for a span of time: a grant, which has begun, or a reservation."""

    __slots__ = ("claim", "cores", "end", "id", "nodes", "shape", "start")

    def __init__(
        self,
        hold_id: int,
        claim: Claim,
        end: float,
        start: float = _NOW,
        shape: Shape | None = None,
    ) -> None:
        self.shape = shape  # of a reservation: which of the equivalent ones it is for
        self.id = hold_id
        self.claim = claim
        self.cores = sum([CORES.count(claim[place]) for place in claim if isinstance(place, int)])
        self.start, self.end = start, end
        self.nodes = 0 if start == _NOW else sum(1 << p for p in claim if isinstance(p, int))


class Timeline:
    def __init__(self) -> None:
        self.free = FreeResources()
        self.reserved: dict[int, Hold] = {}
        # A time, what happens then, the hold's id, and the hold.
        self.changes: list[tuple[float, int, int, Hold]] = []
        self._starts: list[tuple[float, int]] = []  # of the reservations
        self._at_place: dict[Place, dict[int, Hold]] = {}

    def add(self, hold: Hold) -> None:
        if hold.start == _NOW:
            self.free.add(hold.claim, -1)
        else:
            self.reserved[hold.id] = hold
            insort(self._starts, (hold.start, hold.id))
            insort(self.changes, (hold.start, _BEGINS, hold.id, hold))
        insort(self.changes, (hold.end, _ENDS, hold.id, hold))
        for place in hold.claim:
            self._at_place.setdefault(place, {})[hold.id] = hold

    def remove(self, hold: Hold) -> None:
        if hold.start == _NOW:
            self.free.add(hold.claim)
        else:
            del self.reserved[hold.id]
            del self._starts[bisect_left(self._starts, (hold.start, hold.id))]
            del self.changes[bisect_left(self.changes, (hold.start, _BEGINS, hold.id))]
        del self.changes[bisect_left(self.changes, (hold.end, _ENDS, hold.id))]
        for place in hold.claim:
            del self._at_place[place][hold.id]

    def adjust(self, grant: Hold, claim: Claim, sign: int) -> None:
        """Makes a grant larger or smaller, visiting only the places of `claim`."""
        self.free.add(claim, -sign)
        for place, amount in claim.items():
            if isinstance(place, int):
                grant.cores += sign * CORES.count(amount)
            holds = self._at_place.setdefault(place, {})
            if new := grant.claim.pop(place, NOTHING) + amount * sign:
                grant.claim[place], holds[grant.id] = new, grant
            else:
                holds.pop(grant.id, None)

    def move_end(self, hold: Hold, end: float) -> None:
        del self.changes[bisect_left(self.changes, (hold.end, _ENDS, hold.id))]
        hold.end = end
        insort(self.changes, (end, _ENDS, hold.id, hold))

    def reservations_before(self, time: float) -> int:
        return bisect_left(self._starts, (time,))

    def narrowed(self, free: FreeResources, start: float, end: float) -> FreeResources:
        """`free`, less what reservations will take of it in that time."""
        holds = (self.reserved[key] for _, key in self._starts[: self.reservations_before(end)])
        places = {place for hold in holds if hold.end > start for place in hold.claim}
        if not places:
            return free
        taken = {
            place: surplus(amount + free.opened(place) - self._lowest(place, start, end))
            for place in places
            if CORES.count(amount := free[place]) > 0
        }
        free = free.copy()
        free.add(taken, -1)
        return free

    def openings(self, cores: int, duration: float, start: float) -> Iterator[tuple[float, int]]:
        """Times from which so many cores stay free for so long, counting all nodes together.

        Each comes with the number of `changes` that have happened by then.
        """
        changes, free, done = self.changes, self.free.cores, 0
        total, last_take = len(changes), self._starts[-1][0] if self._starts else _NOW
        while start < math.inf:
            while done < total and (change := changes[done])[0] <= start:
                free += -change[3].cores if change[1] else change[3].cores
                done += 1
            ahead, level, end = done, free, start + duration
            while level >= cores and ahead < total:
                time, begins, _, hold = changes[ahead]
                if time >= end or time > last_take:
                    break
                level += -hold.cores if begins else hold.cores
                ahead += 1
            if level >= cores:
                yield start, done
            elif ahead > done:
                start = changes[ahead - 1][0]
                continue
            start = changes[done][0] if done < total else math.inf

    def _lowest(self, place: Place, start: float, end: float) -> Amount:
        """The least that is free there at any moment of that time, if no GPU were open."""
        level, later = self.free[place] + self.free.opened(place), []
        for hold in self._at_place[place].values():
            amount = hold.claim[place]
            if hold.start == _NOW and hold.end <= start:
                level += amount
            elif hold.end > start and hold.start < end:
                if hold.start != _NOW:
                    later.append((hold.start, _BEGINS, amount))
                if hold.end < end:
                    later.append((hold.end, _ENDS, amount))
        low = level
        for _, begins, amount in sorted(later):
            if begins:
                level -= amount
                low = lesser(low, level)
            else:
                level += amount
        return low
