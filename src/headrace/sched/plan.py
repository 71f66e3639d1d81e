"""Backfill: what may start now, and when each reserved request will.

Nothing starts that would delay a reservation, and a reservation only ever moves earlier. Whatever
breaks that promise (a lost node, a longer limit, a job long past its limit) voids them all.

Jobs without a limit are assumed to end in the order in which they started. So when one is started
ahead of a waiting request (it "passes" the request), the request's reservation does not count on
its end, and it gets only resources that the request will not need.
"""

import math
from collections.abc import Iterable
from functools import reduce
from itertools import count, takewhile
from operator import or_

from headrace.model.resources.amount import NOTHING, Claim, greater, is_overdrawn, surplus
from headrace.model.resources.shape import Shape
from headrace.sched.fitting import Fit, FreeSockets
from headrace.sched.free import FreeResources
from headrace.sched.interface import ResourceRequest
from headrace.sched.inventory import Inventory
from headrace.sched.loans import Loans
from headrace.sched.pool import Pool
from headrace.sched.timeline import SOMEDAY, Hold, Timeline

_OVERDUE_SECONDS = 60.0  # past its limit by this much, a job is no longer expected to end
# A search for an earlier start is repeated only after one free for every so many nodes it visited.
# That bounds the work for each free. The reservation still holds, though it might have moved up.
_VISITS_PER_FREE = 100
_PINNED_SECONDS = 1.0  # for which a reservation waits for its own place, and calls in no more loans
_UNLIMITED = 2 * SOMEDAY


class _Reservation:
    __slots__ = ("first_passer", "hold", "order", "pinned", "sought_at", "stale_at")

    def __init__(self, order: int, first_passer: float) -> None:
        self.order = order
        self.hold: Hold | None = None
        self.pinned: Hold | None = None  # where loans are being called in for it
        self.first_passer = first_passer  # unlimited grants that end after this came later
        # Values of `Plan._frees`: at the last search, and from which on another is worthwhile.
        self.sought_at, self.stale_at = -1, 0


class Plan:
    def __init__(self, inventory: Inventory, pool: Pool) -> None:
        self._inventory = inventory
        self._fit, self._fits = inventory.topology.fit, inventory.topology.fits
        self._pool, self._free_sockets = pool, pool.free_sockets
        self.timeline = Timeline()
        self.free = self.timeline.free
        self.free.gpus.held_whole = pool.held_whole
        self.loans = Loans(self.free)
        self.grants: dict[int, Hold] = {}
        self._reservations: dict[int, _Reservation] = {}
        # What a job may use from now on, by the number of reservations that begin before it ends.
        # With each go the shapes that did not fit it, and the nodes on which they were tried.
        self._windows: dict[int, tuple[FreeResources, dict[Shape, int]]] = {}
        self._frees = 0
        self._latest_unlimited = _UNLIMITED
        self._promotions = count(1)
        self._now = 0.0

    def begin(self, now: float) -> None:
        self._now = now
        self._windows.clear()
        overdue = takewhile(lambda c: c[0] < now - _OVERDUE_SECONDS, self.timeline.changes)
        for hold in [hold for *_, hold in overdue if self.grants.get(hold.id) is hold]:
            self.set_end(hold.id, 0.0)

    def has_begun(self, now: float) -> bool:
        return now == self._now

    def grant(self, grant_id: int, claim: Claim, expiration: float) -> None:
        self.grants[grant_id] = hold = Hold(grant_id, claim, self._end_of(expiration))
        self.timeline.add(hold)
        self._windows.clear()

    def release(self, grant_id: int, claim: Claim, final: bool) -> None:
        self.adjust(grant_id, claim, -1)
        if final:
            self.timeline.remove(self.grants.pop(grant_id))

    def adjust(self, grant_id: int, claim: Claim, sign: int) -> None:
        self.timeline.adjust(self.grants[grant_id], claim, sign)
        self._windows.clear()
        self._frees += sign < 0

    def set_minimum(self, grant_id: int, minimum: Claim) -> None:
        if loan := self.loans.by_grant.pop(grant_id, None):
            self.adjust(grant_id, loan, 1)
        beyond = {}
        for place, amount in self.grants[grant_id].claim.items():
            own = minimum.get(place, NOTHING) if isinstance(place, int) else amount
            promised = surplus(-self.free[place])  # to others, so it has to stay a loan
            beyond[place] = greater(amount - own, promised)
        self.adjust(grant_id, beyond, -1)
        self.loans.lend(grant_id, beyond)
        self.void()

    def set_end(self, grant_id: int, expiration: float) -> None:
        self.timeline.move_end(self.grants[grant_id], self._end_of(expiration))
        self.void()

    def void(self) -> None:
        """Drops the times of all reservations, which the next cycle finds anew."""
        for key in list(self.timeline.reserved):
            self._set_hold(self._reservations[key], None)
        for reservation in self._reservations.values():
            reservation.stale_at = 0

    def unreserve(self, request_id: int) -> None:
        if reservation := self._reservations.pop(request_id, None):
            self._frees += bool(reservation.hold)
            self._set_hold(reservation, None)

    def reorder(self, request: ResourceRequest) -> None:
        if reservation := self._reservations.get(request.id):
            reservation.order = request.order

    def start_of(self, request_id: int) -> float | None:
        hold = self.timeline.reserved.get(request_id)
        return hold.start if hold else None

    def fit_now(self, request: ResourceRequest, shape: Shape) -> Fit | None:
        """Where it can start without delaying another's reservation. Success ends its own."""
        if not _has_enough(self.free, shape):
            return None
        limit = shape.limit_or(request.duration)
        nodes = self._inventory.usable(shape, self._now, limit)
        own = self.timeline.reserved.get(request.id)
        if (
            own
            and own.start > self._now
            and self._reservations[request.id].sought_at == self._frees
        ):
            return None
        if own is None or own.start >= self._now + (limit or math.inf):
            found = self._fit_in_window(shape, limit, nodes)
        elif not self._fits(self.free, shape, nodes, self._free_sockets):
            return None
        else:
            reservation = self._reservations[request.id]
            self._set_hold(reservation, None)
            if reservation.pinned and own.shape == shape and own.start <= self._now:
                found = self._fit_pinned(request, own, shape, nodes)
            else:
                found = self._fit_in_window(shape, limit, nodes)
            self._frees += bool(found and request.start_at and found.claim != own.claim)
            # Jobs end a moment late, and that must not cost a request its turn.
            is_due = own.start <= self._now and own.shape == shape.smallest
            if not found and is_due and self.free.holds(own.claim):
                found = self._fit(self.free, shape.smallest, own.nodes & nodes, self._free_sockets)
            if not found:
                self._set_hold(reservation, own)
        if found and shape.share and not self._can_get_gpus(found):
            if own and request.id not in self.timeline.reserved:
                self._set_hold(self._reservations[request.id], own)
            return None
        if found and (met := self._reservations.pop(request.id, None)):
            self._set_hold(met, None)
        return found

    def reserve(self, request: ResourceRequest) -> float | None:
        """Holds the earliest time at which it fits beside the other reservations."""
        reservation = self._reservations.get(request.id)
        if reservation is None:
            reservation = self._reservations[request.id] = _Reservation(
                request.order, self._latest_unlimited
            )
        hold = reservation.hold
        if hold and hold.shape and hold.start < self._now:
            end = self._now + (hold.shape.limit_or(request.duration) or math.inf)
            self._set_hold(reservation, Hold(hold.id, hold.claim, end, self._now, hold.shape))
        if self._frees >= reservation.stale_at:
            self._improve(request, reservation)
        return self.start_of(request.id)

    def pin(self, request: ResourceRequest) -> None:
        """Places a reservation anew, among the loans as they are now, and then leaves it there."""
        reservation = self._reservations[request.id]
        if (old := reservation.hold) and not reservation.pinned:
            self._set_hold(reservation, None)
            hold, _ = self._earliest(request, old.start, math.nextafter(old.start, math.inf))
            self._set_hold(reservation, hold or old)
            reservation.pinned = reservation.hold

    def estimates(self, requests: Iterable[ResourceRequest], in_order: bool) -> dict[int, float]:
        """When each would start if all had reservations. It stops at the first that is unknown."""
        trials, estimates, after = [], {}, self._now
        for request in requests:
            if (start := self.start_of(request.id)) is None:
                hold, _ = self._earliest(request, max(after, request.start_at), SOMEDAY)
                if hold is None:
                    break
                trials.append(hold)
                self.timeline.add(hold)
                start = hold.start
            if start >= SOMEDAY:
                break
            estimates[request.id] = max(start, self._now)
            after = max(after, start) if in_order else after
        for hold in trials:
            self.timeline.remove(hold)
        return estimates

    def _fit_pinned(
        self, request: ResourceRequest, own: Hold, shape: Shape, nodes: int
    ) -> Fit | None:
        """A job that makes way may be a moment late, and a loan would take a whole grace."""
        within = self.free.at_most(own.claim)
        if found := self._fit(within, shape, nodes & own.nodes, self._free_sockets):
            return found
        found = self._fit_in_window(shape, shape.limit_or(request.duration), nodes)
        is_patient = self._now < request.start_at + _PINNED_SECONDS
        return None if found and is_patient and not self.loans.spare().holds(found.claim) else found

    def _can_get_gpus(self, found: Fit) -> bool:
        """Loans are called in by amount, so no GPU is while a smaller one lies idle beside it."""
        if self._pool.has_gpus_for(found):
            return True
        (spare := self.loans.spare()).add(found.claim, -1)
        return any(is_overdrawn(spare[place]) for place in found.claim)

    def _fit_in_window(self, shape: Shape, duration: float, nodes: int) -> Fit | None:
        end = self._now + (duration or math.inf)
        key = self.timeline.reservations_before(end)
        if key not in self._windows:
            self._windows[key] = self.timeline.narrowed(self.free, self._now, end), {}
        free, misfits = self._windows[key]
        if shape.least.cores > free.cores or misfits.get(shape) == nodes:
            return None
        # Nodes that are reserved for later go first, which saves the others for longer jobs.
        prefer = reduce(or_, (hold.nodes for hold in self.timeline.reserved.values()), 0)
        fit = self._fit_among_loans if self.loans.by_grant else self._fit
        if not (found := fit(free, shape, nodes, self._free_sockets, prefer)):
            misfits[shape] = nodes
        return found

    def _fit_among_loans(
        self, free: FreeResources, shape: Shape, nodes: int, sockets: FreeSockets, prefer: int
    ) -> Fit | None:
        """A job shrinks only for a request that could not start otherwise."""
        if not (anyhow := self._fit(free, shape.smallest, nodes, sockets, prefer)):
            return None
        if found := self._fit(self.loans.without(free), shape, nodes, sockets, prefer):
            return found
        fairest = self.loans.with_fairest(free, anyhow.claim, nodes)
        return self._fit(fairest, shape.smallest, nodes, sockets, prefer) or anyhow

    def _improve(self, request: ResourceRequest, reservation: _Reservation) -> None:
        old = reservation.hold
        self._set_hold(reservation, None)
        if not old or old.start >= SOMEDAY:
            self._promote_passers(request, reservation)
        before = old.start if old else math.inf
        if len(self._reservations) == 1 < len(self._inventory.specs):
            before = math.nextafter(before, math.inf)  # other nodes may leave more for backfill
        hold, visits = self._earliest(request, max(self._now, request.start_at), before)
        self._set_hold(reservation, hold or old)
        reservation.pinned = reservation.pinned and reservation.hold
        reservation.sought_at = self._frees if hold or old else -1
        reservation.stale_at = (
            self._frees + 1 + visits * len(self._reservations) // _VISITS_PER_FREE
        )

    def _promote_passers(self, request: ResourceRequest, reservation: _Reservation) -> None:
        """If a request would fit without the jobs that passed it, expects those to end first.

        Otherwise it could wait for ever on a job that never ends, while others come and go.
        """
        changes = reversed(self.timeline.changes)
        later = takewhile(lambda change: change[0] > reservation.first_passer, changes)
        passers = [hold for *_, hold in later if self.grants.get(hold.id) is hold]
        # A request ahead of this one must not end up waiting for jobs that passed it as well.
        ahead = (other.hold for other in self._reservations.values() if other.order < request.order)
        if not passers or any(hold and hold.start >= SOMEDAY for hold in ahead):
            return
        free, usable, sockets = (
            self.free.copy(),
            self._inventory.usable,
            self._inventory.sockets_if_idle,
        )
        for hold in passers:
            free.add(hold.claim)
        if any(self._fits(free, shape, usable(shape), sockets) for shape in request.shapes):
            end = _UNLIMITED - next(self._promotions)
            for hold in passers:
                self.timeline.move_end(hold, end)
            for other in self._reservations.values():
                if other.order > request.order:  # their times assumed the old order of ends
                    other.stale_at = 0
                    self._set_hold(other, None)

    def _earliest(
        self, request: ResourceRequest, after: float, before: float
    ) -> tuple[Hold | None, int]:
        best, visits = None, 0
        for shape in request.shapes:
            hold, more = self._earliest_as(request, shape.smallest, after, before)
            best, before, visits = hold or best, hold.start if hold else before, visits + more
        return best, visits

    def _earliest_as(
        self, request: ResourceRequest, shape: Shape, after: float, before: float
    ) -> tuple[Hold | None, int]:
        """The hold, and how many nodes the search visited. With a single node, that is 0."""
        timeline, inventory = self.timeline, self._inventory
        duration = (limit := shape.limit_or(request.duration)) or math.inf
        free, applied, visits, several = self.free.copy(), 0, 0, len(inventory.specs) > 1
        busy = ~self.free.open_nodes()  # these go first, which leaves the others for backfill
        own = self._reservations.get(request.id)
        pinned = own.pinned if own and own.pinned and own.pinned.shape == shape else None
        for start, done in timeline.openings(shape.least.cores, duration, after):
            if start >= before:
                break
            for _, begins, _, hold in timeline.changes[applied:done]:
                free.add(hold.claim, -1 if begins else 1)
                visits += several * len(hold.claim)
            applied = done
            if not _has_enough(free, shape):
                continue
            sockets = self._free_sockets if not done else inventory.sockets_if_idle
            nodes = inventory.usable(shape, start if start < SOMEDAY else after, limit)
            if several and timeline.reserved and not self._fits(free, shape, nodes, sockets):
                continue
            window = timeline.narrowed(free, start, start + duration)
            visits += several * (window.changed if window is not free else 0)
            if pinned and not pinned.nodes & ~nodes and window.holds(pinned.claim):
                return Hold(request.id, pinned.claim, start + duration, start, shape), visits
            fit = self._fit_among_loans if request.start_at and self.loans.by_grant else self._fit
            if found := fit(window, shape, nodes, sockets, busy):
                claim = found.claim
                if done and any(slot.sockets for slot in shape.slots):
                    claim = claim | {piece.rank: free.size(piece.rank) for piece in found.pieces}
                return Hold(request.id, claim, start + duration, start, shape), visits
        return None, visits

    def _set_hold(self, reservation: _Reservation, hold: Hold | None) -> None:
        if reservation.hold:
            self.timeline.remove(reservation.hold)
        if hold:
            self.timeline.add(hold)
        reservation.hold = hold
        self._windows.clear()

    def _end_of(self, expiration: float) -> float:
        if not expiration:
            self._latest_unlimited += 1
        return expiration or self._latest_unlimited


def _has_enough(free: FreeResources, shape: Shape) -> bool:
    """A quick test, which most requests fail on a busy machine."""
    if shape.least.cores > free.cores:
        return False
    return len(shape.parts) > 1 or not shape.exclusive or free.idle.bit_count() >= shape.least.nodes
