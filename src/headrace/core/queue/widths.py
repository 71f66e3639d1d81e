"""How many cores a request stands for: its largest share of any resource, of all cores."""

from collections.abc import Collection
from functools import lru_cache

from headrace.core.ledger import Node
from headrace.model.resources.amount import CORES, KINDS, NOTHING
from headrace.model.resources.shape import Shape
from headrace.sched.scheduler import Scheduler


class Widths:
    """For the nodes that are up as it is made."""

    def __init__(self, scheduler: Scheduler, nodes: Collection[Node]) -> None:
        self._nodes = len(nodes)
        self._gpu_memory = scheduler.largest_gpu("")
        self._pools = scheduler.pools
        self._whole = sum((node.whole.amount for node in nodes), NOTHING)
        self.cores = CORES.count(self._whole)
        self.of = lru_cache(1000)(self._of)

    def _of(self, shape: Shape) -> float:
        shape = shape.with_shares_as_amounts(self._gpu_memory)
        amount, _, nodes = shape.least
        shares = [(kind.part(amount), kind.part(self._whole)) for kind in KINDS]
        pools = [(units, self._pools.get(name, 0)) for name, units in shape.pools]
        parts = [*shares, *pools, (nodes if shape.exclusive else 0, self._nodes)]
        widths = (part * self.cores / whole for part, whole in parts if whole)
        return min(max(widths, default=0.0), self.cores)
