"""The node registry: which nodes there are, which are in touch, and which are drained.

Each change is passed on to the scheduler, which may use the nodes that are in touch and not
drained. Drains and the ends of allocations are stored with the step, and so survive a restart.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from headrace.config.groups import Levels
from headrace.config.providers import UNNAMED
from headrace.config.settings import ResourcesConfig
from headrace.core.job import Job
from headrace.core.ledger import Ledger, Node
from headrace.core.nodes.gpus import NodeGpus
from headrace.core.nodes.groups import NodeGroups
from headrace.core.nodes.providers import Providers
from headrace.core.queue.allocation import Allocation
from headrace.formats.sizes import parse_size
from headrace.formats.tree import Tree
from headrace.model.resources.gpus import model_properties, partial_gpus
from headrace.model.resources.requirement import node_test, on_nodes, requirement_of
from headrace.sched.interface import NodeSpec


class Drain(NamedTuple):
    host: str  # in a later allocation the rank may be another machine, which is not at fault
    timestamp: float
    reason: str
    job: int | None = None  # the job whose failure drained it


class NodeRegistry:
    def __init__(
        self,
        ledger: Ledger,
        allocation: Allocation,
        config: ResourcesConfig,
        metadata: Mapping[str, Tree],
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
        self.drains = {
            int(rank): Drain(*fields) for rank, fields in metadata.get("drains", {}).items()
        }
        self.ends: dict[str, float] = dict(metadata.get("ends", {}))  # by allocation
        self.closing: set[str] = set()  # allocations whose end is so near that jobs are stopped
        self.awaited_allocation: str | None = None  # in words
        self.busy_at: dict[int, float] = {}  # when each node last came, or was given back
        self.providers = Providers(ledger, self._scheduler, config.properties, metadata)
        self.groups = NodeGroups(ledger, self._scheduler, config.groups, metadata)
        self.gpus = NodeGpus(ledger, config.gpu_memory, metadata)

    def ranks_of(self, group: str) -> list[int]:
        return [rank for rank, node in self.known.items() if node.group == group]

    def providers_of(self, ranks: Iterable[int]) -> tuple[str, ...]:
        """The names that users see, in the order of the ranks."""
        names = (self.known[rank].provider for rank in sorted(ranks) if rank in self.known)
        return tuple({name or UNNAMED: None for name in names if name is not None})

    def idle_since(self, rank: int, time: float) -> bool:
        return not self.holders.get(rank) and self.busy_at.setdefault(rank, self._ledger.now) < time

    def note_change(self) -> None:
        """Makes this step commit something, which wakes the clients that watch the nodes."""
        self._ledger.step.metadata["drains"] = self.drains

    def groups_idle_since(self, time: float) -> set[str]:
        busy = {node.group for rank, node in self.known.items() if not self.idle_since(rank, time)}
        return {node.group for node in self.known.values()} - busy - {""}

    def set_end(self, group: str, end: float) -> bool:
        """Records when an allocation ends, and returns whether that has changed."""
        if self.ends.get(group, 0.0) == end:
            return False
        present = {node.group for node in self.known.values()}
        ends = {
            name: time
            for name, time in self.ends.items()
            if name in present or time > self._ledger.now
        }
        self._ledger.step.metadata["ends"] = self.ends = ends | {group: end}
        self.closing.discard(group)
        for rank in self.ranks_of(group):
            self._tell_scheduler(rank)
        return True

    def close(self, group: str) -> None:
        """The allocation takes no more jobs that have no time limit, unless its end moves."""
        if group not in self.closing:
            self.closing.add(group)
            for rank in self.ranks_of(group):
                self._tell_scheduler(rank)

    def spec_of(self, node: Node) -> NodeSpec:
        whole = node.whole._replace(memory=self._memory) if self._memory else node.whole
        names = (name for name, on in self._properties.items() if on(whole.rank, whole.host, ()))
        properties = frozenset((*names, node.provider) if node.provider else names)
        if gpus := self.gpus.of(node):
            whole = whole._replace(gpu_shares=partial_gpus(gpus))
            properties = properties.union(*map(model_properties, {gpu.model for gpu in gpus}))
        end = self.ends.get(node.group, 0.0)
        closing = node.group in self.closing
        place = tuple(self.groups.of(node).items()), node.numa, gpus
        return NodeSpec(whole, node.sockets, properties, end, node.provider, closing, *place)

    def set_topology(self, provider: str, levels: Levels | None) -> None:
        """The groups that a provider has found at its site. None says that it is looking."""
        if self.groups.set_topology(provider, levels):
            for rank in [rank for rank, node in self.known.items() if node.provider == provider]:
                self._tell_scheduler(rank)
            self._allocation.nodes_changed()

    def record(self, rank: int, node: Node | None) -> None:
        self._ledger.step.nodes[rank] = node
        if rank in self.drains and (node is None or node.whole.host != self.drains[rank].host):
            self._set_drain(rank, None)
        if node:
            self.known[rank], self.busy_at[rank] = node, self._ledger.now
            self.providers.take_sample(self.spec_of(node))
        else:
            del self.known[rank]
            if self.closing:
                self.closing &= {each.group for each in self.known.values()}
            self._scheduler.node_gone(rank)
            self._allocation.nodes_changed()

    def set_up(self, rank: int, up: bool) -> None:
        if up:
            self.up.add(rank)
        elif rank in self.up:
            self.up.remove(rank)
        else:
            return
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

    def _set_drain(self, rank: int, drain: Drain | None) -> None:
        if drain:
            self.drains[rank] = drain
        else:
            self.drains.pop(rank, None)
        self._ledger.step.metadata["drains"] = self.drains

    def _tell_scheduler(self, rank: int) -> None:
        self._scheduler.node_known(self.spec_of(self.known[rank]))
        usable = rank in self.up and rank not in self.drains
        self._scheduler.set_up(rank, usable)
        if rank in self.up:
            self._allocation.nodes_changed()
