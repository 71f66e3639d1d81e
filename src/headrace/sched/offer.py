"""What one provider could supply, and whether a request could run on that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from headrace.formats import duration
from headrace.formats.text import plural
from headrace.model.resources.amount import GPUS, KINDS, Amount, amount_of
from headrace.model.resources.gpus import Gpu
from headrace.model.resources.requirement import describe_requirement, might_hold
from headrace.model.resources.rset import whole_node
from headrace.model.resources.shape import Shape
from headrace.sched.interface import NodeSpec
from headrace.sched.inventory import Inventory

_PLENTY = 2**16, 2**12, 2**60  # of each kind, where it is not known how much a node has


@dataclass(frozen=True)
class Offer:
    name: str = ""  # empty for `[provider]`, and for the job that holds a nested instance
    most_nodes: int = 0  # 0 if that is not known
    order_nodes: int = 0  # how many it supplies at a time; 0 if it does not follow the demand
    longest_seconds: float = math.inf  # of a job
    alike: bool = True  # whether one node shows what the others are like
    hosts: tuple[str, ...] = ()  # if they are known beforehand
    counts: tuple[int | None, ...] = (None,) * len(KINDS)  # on one node, as far as they are known
    sockets: tuple[int, ...] | None = None
    gpu_memory: int | None = None  # of its largest GPU, once a node has been seen
    # What is known of each property on its nodes, with None for "on some". Others are `unlisted`.
    properties: Mapping[str, bool | None] | None = None
    unlisted: bool | None = None

    @cached_property
    def size(self) -> Amount:
        """Of one node, at best."""
        pairs = zip(self.counts, _PLENTY, strict=True)
        return amount_of(*(plenty if count is None else count for count, plenty in pairs))

    @property
    def gpus(self) -> int | None:
        return self.counts[KINDS.index(GPUS)]

    def is_sized_for(self, shape: Shape) -> bool:
        """Whether it is known how much a node has of all that the shape needs."""
        unknown = (kind for kind, count in zip(KINDS, self.counts, strict=True) if count is None)
        return not any(kind.part(shape.least.amount) for kind in unknown)

    def meets(self, requirement: str) -> bool | None:
        """None if only its nodes can tell."""
        known = self.properties or {}
        verdicts = {
            might_hold(requirement, host, lambda name: known.get(name, self.unlisted))
            for host in self.hosts or (None,)
        }
        return True if True in verdicts else None if None in verdicts else False

    def why_never(self, shape: Shape, seconds: float) -> str | None:
        if self.meets(shape.requirement) is False:
            return f"it requires {describe_requirement(shape.requirement)}, which no node has"
        if seconds > self.longest_seconds:
            longest = duration.encode(self.longest_seconds)
            return f"it needs {duration.encode(seconds)}, and an allocation lasts {longest}"
        if 0 < self.most_nodes < shape.grouping.shares:
            most = plural(self.most_nodes, "node")
            return f"it must lie {shape.grouping.describe()}, and the instance has {most} at most"
        if shape.share:
            gpu = Gpu(memory=_PLENTY[-1] if self.gpu_memory is None else self.gpu_memory)
            if reason := shape.share.why_none_of([] if self.gpus == 0 else [gpu]):
                return reason
            shape = shape.with_shares_as_amounts(self.gpu_memory)
        if not self.most_nodes or (self.sockets is None and any(s.sockets for s in shape.slots)):
            return None
        reason = self._largest.why_never(Shape(shape.parts))
        return reason and f"{reason} at its largest"

    @cached_property
    def _largest(self) -> Inventory:
        whole = whole_node(0, "", *(kind.count(self.size) for kind in KINDS))
        largest = Inventory({})
        for rank in range(self.most_nodes):
            largest.define(rank, NodeSpec(whole._replace(rank=rank), self.sockets or ()))
        return largest
