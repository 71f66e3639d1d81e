"""What will be free when: the room now, the grants that will end, and the reservations.

Times from `SOMEDAY` on are not moments. They only put in order the ends of jobs without a limit.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator

from headrace.sched.free import Amount, Claim, FreeResources, Place

SOMEDAY = 1e14
_NOW = -math.inf

_ENDS, _BEGINS = 0, 1  # at one time, what ends comes first


class Hold:
    """A grant, which has begun, or a reservation."""

    __slots__ = ("claim", "cores", "end", "id", "nodes", "start")

    def __init__(self, hold_id: int, claim: Claim, end: float, start: float = _NOW) -> None:
        self.id = hold_id
        self.claim = claim
        self.cores = sum(amount[0] for place, amount in claim.items() if isinstance(place, int))
        self.start, self.end = start, end
        self.nodes = 0 if start == _NOW else sum(1 << p for p in claim if isinstance(p, int))


class Timeline:
    def __init__(self) -> None:
        self.room = FreeResources()
        self.reserved: dict[int, Hold] = {}
        # A time, what happens then, the hold's id, and the hold.
        self.changes: list[tuple[float, int, int, Hold]] = []
        self._starts: list[tuple[float, int]] = []  # of the reservations
        self._at_place: dict[Place, dict[int, Hold]] = {}

    def add(self, hold: Hold) -> None:
        if hold.start == _NOW:
            self.room.add(hold.claim, -1)
        else:
            self.reserved[hold.id] = hold
            insort(self._starts, (hold.start, hold.id))
            insort(self.changes, (hold.start, _BEGINS, hold.id, hold))
        insort(self.changes, (hold.end, _ENDS, hold.id, hold))
        for place in hold.claim:
            self._at_place.setdefault(place, {})[hold.id] = hold

    def remove(self, hold: Hold) -> None:
        if hold.start == _NOW:
            self.room.add(hold.claim)
        else:
            del (
                self.reserved[hold.id],
                self._starts[bisect_left(self._starts, (hold.start, hold.id))],
            )
            del self.changes[bisect_left(self.changes, (hold.start, _BEGINS, hold.id))]
        del self.changes[bisect_left(self.changes, (hold.end, _ENDS, hold.id))]
        for place in hold.claim:
            del self._at_place[place][hold.id]

    def adjust(self, grant: Hold, claim: Claim, sign: int) -> None:
        """Makes a grant larger or smaller, at a cost that follows the change."""
        self.room.add(claim, -sign)
        for place, (cores, gpus, memory) in claim.items():
            old = grant.claim.pop(place, (0, 0, 0))
            grant.cores += sign * cores if isinstance(place, int) else 0
            holds = self._at_place.setdefault(place, {})
            if any(new := (old[0] + sign * cores, old[1] + sign * gpus, old[2] + sign * memory)):
                grant.claim[place], holds[grant.id] = new, grant
            else:
                holds.pop(grant.id, None)

    def move_end(self, hold: Hold, end: float) -> None:
        del self.changes[bisect_left(self.changes, (hold.end, _ENDS, hold.id))]
        hold.end = end
        insort(self.changes, (end, _ENDS, hold.id, hold))

    def reservations_before(self, time: float) -> int:
        return bisect_left(self._starts, (time,))

    def narrowed(self, room: FreeResources, start: float, end: float) -> FreeResources:
        """`room`, less what reservations will take of it in that time."""
        holds = (self.reserved[key] for _, key in self._starts[: self.reservations_before(end)])
        places = {place for hold in holds if hold.end > start for place in hold.claim}
        room = room.copy() if places else room
        for place in places:
            if (free := room[place])[0] > 0:
                low = self._lowest(place, start, end)
                room.set(place, (min(free[0], low[0]), min(free[1], low[1]), min(free[2], low[2])))
        return room

    def openings(self, cores: int, duration: float, start: float) -> Iterator[tuple[float, int]]:
        """Times from which so many cores stay free for so long, if on any nodes whatever.

        Each comes with the number of `changes` that have happened by then.
        """
        changes, free, done = self.changes, self.room.cores, 0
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
        cores, gpus, memory = self.room[place]
        later = []
        for hold in self._at_place[place].values():
            amount = hold.claim[place]
            if hold.start == _NOW and hold.end <= start:
                cores, gpus, memory = cores + amount[0], gpus + amount[1], memory + amount[2]
            elif hold.end > start and hold.start < end:
                if hold.start != _NOW:
                    later.append((hold.start, _BEGINS, amount))
                if hold.end < end:
                    later.append((hold.end, _ENDS, amount))
        low = cores, gpus, memory
        for _, begins, amount in sorted(later):
            if begins:
                cores, gpus, memory = cores - amount[0], gpus - amount[1], memory - amount[2]
                low = min(low[0], cores), min(low[1], gpus), min(low[2], memory)
            else:
                cores, gpus, memory = cores + amount[0], gpus + amount[1], memory + amount[2]
        return low
