"""What malleable jobs hold beyond their minimum.

The plan counts it as free. So a request can be given what is still lent: it then waits, with the
resources kept for it, until the borrowers have given back enough.
"""

from headrace.sched.free import NOTHING, Claim, FreeResources, plus


class Loans:
    def __init__(self, planned: FreeResources) -> None:
        self._planned = planned
        self.by_grant: dict[int, Claim] = {}

    def spare(self) -> FreeResources:
        """What is neither held nor promised. A negative amount has to be reclaimed."""
        room = self._planned.copy()
        for claim in self.by_grant.values():
            room.add(claim, -1)
        return room

    def without(self, window: FreeResources) -> FreeResources:
        """The part of a window that needs nothing reclaimed."""
        spare, room = self.spare(), window.copy()
        for place in {place for claim in self.by_grant.values() for place in claim}:
            (a, b, c), (x, y, z) = room[place], spare[place]
            room.set(place, (min(a, x), min(b, y), min(c, z)))
        return room

    def is_clear(self, claim: Claim) -> bool:
        """Whether what has been promised there is really free."""
        spare = self.spare() if self.by_grant else self._planned
        return all(min(spare[place]) >= 0 for place in claim)

    def lend(self, grant_id: int, claim: Claim) -> None:
        loan = self.by_grant.setdefault(grant_id, {})
        for place, amount in claim.items():
            loan[place] = plus(loan.get(place, NOTHING), amount)
        self._tidy(grant_id)

    def repay(self, grant_id: int, claim: Claim) -> Claim:
        """Takes as much of a claim as has been lent, and returns the rest."""
        if (loan := self.by_grant.get(grant_id)) is None:
            return claim
        rest: Claim = {}
        for place, (cores, gpus, memory) in claim.items():
            had = loan.get(place, NOTHING)
            loan[place] = max(had[0] - cores, 0), max(had[1] - gpus, 0), max(had[2] - memory, 0)
            if any(
                left := (max(cores - had[0], 0), max(gpus - had[1], 0), max(memory - had[2], 0))
            ):
                rest[place] = left
        self._tidy(grant_id)
        return rest

    def _tidy(self, grant_id: int) -> None:
        if loan := {place: n for place, n in self.by_grant.pop(grant_id).items() if any(n)}:
            self.by_grant[grant_id] = loan
