"""The scheduler's queries about a shape that no request has: whether it fits, and what it lacks."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from headrace.model.resources.amount import KINDS, NOTHING, UNITS, Claim, surplus
from headrace.model.resources.grouping import Grouping
from headrace.model.resources.shape import Shape
from headrace.sched.fitting import Fit
from headrace.sched.free import FreeResources
from headrace.sched.inventory import Inventory
from headrace.sched.plan import Plan
from headrace.sched.pool import Pool
from headrace.sched.timeline import SOMEDAY
from headrace.sched.topology import FullestFit


class WhatIf:
    def __init__(self, inventory: Inventory, pool: Pool, plan: Plan) -> None:
        self._inventory, self._topology = inventory, inventory.topology
        self._pool, self._plan, self._loans = pool, plan, plan.loans

    def shortage(self, shape: Shape) -> str | None:
        """Which kind of resource keeps it from fitting now, or None if it fits."""
        free, nodes = self._plan.free, self._inventory.usable(shape)
        for name, units in shape.pools:
            if units > self.free_units(name):
                return name
        fits, sockets = self._topology.fits, self._pool.free_sockets
        if fits(free, shape, nodes, sockets):
            return None
        if fits(free, replace(shape, grouping=Grouping(span=True)), nodes, sockets):
            return "groups"
        for kind in reversed(KINDS[1:]):  # does without one more kind, until only cores are left
            shape = shape.without(kind)
            if fits(free, shape, nodes, sockets):
                return kind.name
        return "nodes" if shape.exclusive else "cores"

    def fullest_fit(self, shape: Shape) -> FullestFit | None:
        """If no group has room for it now, those that come closest."""
        return self._topology.fullest_fit(self._plan.free, shape, self._inventory.usable(shape))

    def room_to_move(self, held: Claim, shape: Shape, span: tuple[float, float]) -> Claim | None:
        """What a job would take besides `held` to start anew, of what is neither lent nor reserved.

        `span` is a start and a duration. None if it would not fit.
        """
        start, duration = span
        window = self._plan.timeline.narrowed(
            self._plan.free, start, start + (duration or math.inf)
        )
        free, inventory = self._loans.without(window), self._inventory
        free.add(held)
        nodes = inventory.usable(shape, *span)
        if not (found := self._topology.fit(free, shape, nodes, inventory.sockets_if_idle)):
            return None
        more = {place: surplus(n - held.get(place, NOTHING)) for place, n in found.claim.items()}
        return {place: amount for place, amount in more.items() if amount}

    def frees_needed(self, shape: Shape, claims: Iterable[Claim]) -> int | None:
        """How many of these claims, freed in turn, it takes for the shape to fit."""
        free, inventory = self._plan.free.copy(), self._inventory
        nodes = inventory.usable(shape)
        for freed, claim in enumerate(chain([{}], claims)):
            free.add(claim)
            if self._topology.fits(free, shape, nodes, inventory.sockets_if_idle):
                return freed
        return None

    def fits_now(self, shape: Shape, now: float, duration: float) -> bool:
        """In what is free, whatever is reserved."""
        nodes = self._inventory.usable(shape, now, duration)
        if any(units > self.free_units(name) for name, units in shape.pools):
            return False
        return bool(self._topology.fits(self._plan.free, shape, nodes, self._pool.free_sockets))

    def fit_in(self, free: FreeResources, shape: Shape, nodes: int, prefer: int) -> Fit | None:
        return self._topology.fit(free, shape, nodes, self._pool.free_sockets, prefer)

    def fit_at(
        self, time: float, choices: Iterable[tuple[Shape, float]], changes: list[tuple[Claim, int]]
    ) -> Claim | None:
        """Where one of these shapes, each with its limit, fits once the grants due have ended.

        No reservation counts. `changes` are claims to add or subtract, each with its sign.
        """
        free, inventory = self._plan.free.copy(), self._inventory
        for end, _, key, hold in self._plan.timeline.changes:
            if end > time:
                break
            if self._plan.grants.get(key) is hold:
                free.add(hold.claim)
        for claim, sign in changes:
            free.add(claim, sign)
        for shape, limit in choices:
            nodes = inventory.usable(shape, time, limit)
            if found := self._topology.fit(free, shape, nodes, inventory.sockets_if_idle):
                return found.claim
        return None

    def expected_end(self, grant_id: int) -> float:
        return _real(self._plan.grants[grant_id].end)

    def reserved_start(self, request_id: int) -> float | None:
        return (start := self._plan.start_of(request_id)) and _real(start)

    def free_units(self, pool: str) -> int:
        return UNITS.count(self._plan.free[pool])


def _real(time: float) -> float:
    return time if time < SOMEDAY else math.inf
