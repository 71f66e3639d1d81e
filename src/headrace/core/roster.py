"""Which nodes the scheduler may use: those that are in touch and not drained."""

from typing import NamedTuple

from headrace.core.allocation import Allocation
from headrace.core.ledger import Ledger, Node
from headrace.formats.requirement import node_test, on_nodes, requirement_of
from headrace.formats.settings import ResourcesConfig
from headrace.formats.sizes import parse_size
from headrace.formats.tree import Tree
from headrace.sched.interface import NodeSpec


class Drain(NamedTuple):
    host: str  # in a later allocation the rank may be another machine, which is not at fault
    timestamp: float
    reason: str
    job: int | None = None  # the one with which it went wrong


class Roster:
    def __init__(
        self, ledger: Ledger, allocation: Allocation, config: ResourcesConfig, kept: Tree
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
        self.up: set[int] = set()  # in touch, though perhaps drained
        self.drains = {int(rank): Drain(*fields) for rank, fields in kept.items()}

    def spec_of(self, node: Node) -> NodeSpec:
        whole = node.whole._replace(memory=self._memory) if self._memory else node.whole
        names = (name for name, on in self._properties.items() if on(whole.rank, whole.host, ()))
        return NodeSpec(whole, node.sockets, frozenset(names))

    def record(self, rank: int, node: Node | None) -> None:
        self._ledger.step.nodes[rank] = node
        if rank in self.drains and (node is None or node.whole.host != self.drains[rank].host):
            self._set_drain(rank, None)
        if node:
            self.known[rank] = node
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

    def _set_drain(self, rank: int, drain: Drain | None) -> None:
        self.drains.update({rank: drain}) if drain else self.drains.pop(rank, None)
        self._ledger.step.kept["drains"] = self.drains

    def _tell_scheduler(self, rank: int) -> None:
        self._scheduler.node_known(self.spec_of(self.known[rank]))
        usable = rank in self.up and rank not in self.drains
        self._scheduler.set_up(rank, usable)
        if rank in self.up:
            self._allocation.nodes_changed()
