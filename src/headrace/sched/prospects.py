"""Whether a request that does not fit today's nodes may fit nodes that come later."""

import math
from dataclasses import dataclass, replace

from headrace.formats import duration
from headrace.model.resources.shape import Shape
from headrace.sched.inventory import Inventory


@dataclass(slots=True, kw_only=True)
class Prospects:
    grows: bool = False  # nodes may be added while the instance runs
    outlasts_nodes: bool = False  # the instance lives on when its nodes end, and may get others
    largest: Inventory | None = None  # the most that it could grow to, once that is known
    longest_seconds: float = math.inf

    def why_never(
        self, inventory: Inventory, shape: Shape, seconds: float, now: float, queued: bool
    ) -> str | None:
        if seconds > self.longest_seconds:
            longest = duration.encode(self.longest_seconds)
            return f"it needs {duration.encode(seconds)}, and an allocation lasts {longest}"
        if reason := inventory.lack_of_pools(shape):
            return reason
        reason = inventory.why_never(shape)
        if self.grows or (self.outlasts_nodes and (queued or not inventory.specs)):
            if reason and self.largest:
                reason = self.largest.why_never(replace(shape, requirement=""))
                return reason and f"{reason} at its largest"
            return None
        in_time = inventory.lasting(now, seconds)
        if reason or self.outlasts_nodes or inventory.could_fit(shape, in_time):
            return reason
        left = duration.encode(max(0, inventory.last_end - now))
        need = duration.encode(seconds) if seconds else "time"
        return f"it needs {need}, and the instance ends in {left}"
