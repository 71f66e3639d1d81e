"""What malleable jobs hold beyond their minimum.

The plan counts a loan as free, so it can start a request on resources that are still lent. They
are then set aside for that request, which waits until the borrowers have given back enough.
"""

from collections.abc import Callable

from headrace.model.resources.amount import CORES, NOTHING, Claim, add_to, is_overdrawn, surplus
from headrace.sched.free import FreeResources


class Loans:
    def __init__(self, planned: FreeResources) -> None:
        self._planned = planned
        self.by_grant: dict[int, Claim] = {}
        self._first_to_call_in: Callable[[int, int], Claim] = lambda cores, nodes: {}

    def order_calls_by(self, first_to_call_in: Callable[[int, int], Claim]) -> None:
        """It tells which loans to call in for so many cores on some nodes, if any would do."""
        self._first_to_call_in = first_to_call_in

    def spare(self) -> FreeResources:
        """What is neither held nor promised. A negative amount has to be reclaimed."""
        spare = self._planned.copy()
        for claim in self.by_grant.values():
            spare.add(claim, -1)
        return spare

    def without(self, window: FreeResources) -> FreeResources:
        """The part of `window` that can be used without reclaiming anything."""
        return self._within(window, self.spare())

    def with_fairest(self, window: FreeResources, claim: Claim, nodes: int) -> FreeResources:
        """`without`, but with the loans that should go first for as many cores as `claim` has."""
        spare = self.spare()
        cores = sum(CORES.count(n) for place, n in claim.items() if isinstance(place, int))
        cores -= self._within(window, spare).cores_on(nodes)
        places = {p for loan in self.by_grant.values() for p in loan if isinstance(p, int)}
        cores += sum(CORES.count(surplus(-spare[place])) for place in places)  # owed to others
        spare.add(self._first_to_call_in(cores, nodes))
        return self._within(window, spare)

    def _within(self, window: FreeResources, spare: FreeResources) -> FreeResources:
        return window.at_most({p: spare[p] for loan in self.by_grant.values() for p in loan})

    def is_clear(self, claim: Claim) -> bool:
        """Whether nothing remains to be reclaimed in the places of this claim."""
        spare = self.spare() if self.by_grant else self._planned
        return not any(is_overdrawn(spare[place]) for place in claim)

    def lend(self, grant_id: int, claim: Claim) -> None:
        add_to(loan := self.by_grant.pop(grant_id, {}), claim)
        self._record(grant_id, loan)

    def repay(self, grant_id: int, claim: Claim) -> Claim:
        """Pays off the grant's loan out of a freed claim, and returns the rest of the claim."""
        if (loan := self.by_grant.pop(grant_id, None)) is None:
            return claim
        rest: Claim = {}
        for place, amount in claim.items():
            balance = loan.get(place, NOTHING) - amount
            loan[place] = surplus(balance)
            if left := surplus(-balance):
                rest[place] = left
        self._record(grant_id, loan)
        return rest

    def _record(self, grant_id: int, loan: Claim) -> None:
        if loan := {place: amount for place, amount in loan.items() if amount}:
            self.by_grant[grant_id] = loan
