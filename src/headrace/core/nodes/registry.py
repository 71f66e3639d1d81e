"""Which nodes the scheduler may use: those that are in touch and not drained."""

from collections.abc import Mapping
from typing import NamedTuple

from headrace.config.settings import ResourcesConfig
from headrace.core.job import Job
from headrace.core.ledger import Ledger, Node
from headrace.core.queue.allocation import Allocation
from headrace.formats.sizes import parse_size
from headrace.formats.tree import Tree
from headrace.model.resources.requirement import node_test, on_nodes, requirement_of
from headrace.model.resources.rset import whole_node
from headrace.sched.interface import NodeSpec
from headrace.sched.inventory import Inventory


class Drain(NamedTuple):
    host: str  # in a later allocation the rank may be another machine, which is not at fault
    timestamp: float
    reason: str
    job: int | None = None  # the one with which it went wrong


class NodeRegistry:
    def __init__(
        self,
        ledger: Ledger,
        allocation: Allocation,
        config: ResourcesConfig,
        kept: Mapping[str, Tree],
    ) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._scheduler = allocation.scheduler
        self._memory = config.node_memory and parse_size(config.node_memory)
        self._properties = {
            name: node_test(requirement_of(on_nodes(targets)))
            for name, targets in config.properties.items()
        }
        self.known: dict[int, Node] = {}
        self.holders: dict[int, dict[int, Job]] = {}  # the jobs with a part of each node, by id
        self.up: set[int] = set()  # in touch, though perhaps drained
        self.drains = {int(rank): Drain(*fields) for rank, fields in kept.get("drains", {}).items()}
        self.ends: dict[str, float] = dict(kept.get("ends", {}))  # by allocation
        self.busy_at: dict[int, float] = {}  # when each node last came, or was given back
        self.provider_problem: str | None = None
        self._most_nodes = 0
        # The cores, GPUs and memory of the largest node that a provider has brought.
        self.sample: tuple[int, ...] | None = tuple(kept.get("sample", {}).get("size", ())) or None

    def expect_at_most(self, nodes: int) -> None:
        """Lets the scheduler refuse what so many nodes like the sample could not run."""
        self._most_nodes = nodes
        if nodes and self.sample:
            self._scheduler.prospects.largest = largest = Inventory(self._scheduler.inventory.pools)
            for rank in range(nodes):
                largest.define(rank, NodeSpec(whole_node(rank, "", *self.sample)))

    def ranks_of(self, group: str) -> list[int]:
        return [rank for rank, node in self.known.items() if node.group == group]

    def idle_since(self, rank: int, time: float) -> bool:
        return not self.holders.get(rank) and self.busy_at.setdefault(rank, self._ledger.now) < time

    def note_change(self) -> None:
        """Makes the step one that those who wait on the nodes hear of."""
        self._ledger.step.kept["drains"] = self.drains

    def groups_idle_since(self, time: float) -> set[str]:
        busy = {node.group for rank, node in self.known.items() if not self.idle_since(rank, time)}
        return {node.group for node in self.known.values()} - busy - {""}

    def set_end(self, group: str, end: float) -> bool:
        """Returns whether that is news."""
        if self.ends.get(group, 0.0) == end:
            return False
        present = {node.group for node in self.known.values()}
        kept = {
            name: time
            for name, time in self.ends.items()
            if name in present or time > self._ledger.now
        }
        self._ledger.step.kept["ends"] = self.ends = kept | {group: end}
        for rank in self.ranks_of(group):
            self._tell_scheduler(rank)
        return True

    def spec_of(self, node: Node) -> NodeSpec:
        whole = node.whole._replace(memory=self._memory) if self._memory else node.whole
        names = (name for name, on in self._properties.items() if on(whole.rank, whole.host, ()))
        return NodeSpec(whole, node.sockets, frozenset(names), self.ends.get(node.group, 0.0))

    def record(self, rank: int, node: Node | None) -> None:
        self._ledger.step.nodes[rank] = node
        if rank in self.drains and (node is None or node.whole.host != self.drains[rank].host):
            self._set_drain(rank, None)
        if node:
            self.known[rank], self.busy_at[rank] = node, self._ledger.now
            self._take_sample(node)
        else:
            del self.known[rank]
            self._scheduler.node_gone(rank)
            self._allocation.nodes_changed()

    def set_up(self, rank: int, up: bool) -> None:
        if up or rank in self.up:
            self.up.add(rank) if up else self.up.remove(rank)
            self._tell_scheduler(rank)

    def drain(
        self, rank: int, reason: str, job: int | None = None, at: float | None = None
    ) -> None:
        host = self.known[rank].whole.host
        self._set_drain(rank, Drain(host, at or self._ledger.now, reason, job))
        self._tell_scheduler(rank)

    def undrain(self, rank: int) -> None:
        self._set_drain(rank, None)
        self._tell_scheduler(rank)

    def _take_sample(self, node: Node) -> None:
        whole = self.spec_of(node).whole
        size = len(whole.cores), len(whole.gpus), whole.memory
        largest = tuple(map(max, size, self.sample or size))
        if node.group and self._most_nodes and largest != self.sample:
            self.sample, self._ledger.step.kept["sample"] = largest, {"size": largest}
            self.expect_at_most(self._most_nodes)

    def forget_sample(self) -> None:
        """A new configuration may bring other nodes."""
        if self.sample:
            self.sample, self._ledger.step.kept["sample"] = None, {}
            self._scheduler.prospects.largest = None

    def _set_drain(self, rank: int, drain: Drain | None) -> None:
        self.drains.update({rank: drain}) if drain else self.drains.pop(rank, None)
        self._ledger.step.kept["drains"] = self.drains

    def _tell_scheduler(self, rank: int) -> None:
        self._scheduler.node_known(self.spec_of(self.known[rank]))
        usable = rank in self.up and rank not in self.drains
        self._scheduler.set_up(rank, usable)
        if rank in self.up:
            self._allocation.nodes_changed()
