"""Whether a request that does not fit today's nodes may fit nodes that come later."""

import math
from dataclasses import replace

from headrace.formats import duration
from headrace.model.resources.amount import Amount, counts_of
from headrace.model.resources.rset import whole_node
from headrace.model.resources.shape import Shape
from headrace.sched.interface import NodeSpec
from headrace.sched.inventory import Inventory


class Prospects:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._largest: Inventory | None = None
        self.expect(grows=False, outlasts_nodes=False, longest_seconds=math.inf)

    def expect(self, grows: bool, outlasts_nodes: bool, longest_seconds: float) -> None:
        self._grows = grows  # nodes may be added while the instance runs
        self._outlasts_nodes = outlasts_nodes  # it lives on when its nodes end, and may get others
        self._longest_seconds = longest_seconds  # of an allocation

    def expect_at_most(self, nodes: int, size: Amount) -> None:
        """From now on, denies what so many nodes of that size could not run. 0 lifts the bound."""
        largest = Inventory(self._inventory.pools)
        for rank in range(nodes):
            largest.define(rank, NodeSpec(whole_node(rank, "", *counts_of(size))))
        self._largest = largest if nodes else None

    def why_never(self, shape: Shape, seconds: float, now: float, queued: bool) -> str | None:
        inventory = self._inventory
        if seconds > self._longest_seconds:
            longest = duration.encode(self._longest_seconds)
            return f"it needs {duration.encode(seconds)}, and an allocation lasts {longest}"
        if reason := inventory.lack_of_pools(shape):
            return reason
        reason = inventory.why_never(shape)
        if self._grows or (self._outlasts_nodes and (queued or not inventory.specs)):
            if reason and self._largest:
                reason = self._largest.why_never(replace(shape, requirement=""))
                return reason and f"{reason} at its largest"
            return None
        in_time = inventory.lasting(now, seconds)
        if reason or self._outlasts_nodes or inventory.could_fit(shape, in_time):
            return reason
        left = duration.encode(max(0, inventory.last_end() - now))
        need = duration.encode(seconds) if seconds else "time"
        return f"it needs {need}, and the instance ends in {left}"
