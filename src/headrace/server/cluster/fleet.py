"""Which nodes belong to the instance: the local agents, and those that a provider brings.

A provider's commands may hang, so they run on a thread and only their results reach the loop.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from headrace.core.core import Core
from headrace.core.queue.demand import nodes_wanted
from headrace.errors import HeadraceError
from headrace.protocol.ticket import Ticket
from headrace.providers.local import LocalProvider
from headrace.providers.provider import Demand, Provider, Supply
from headrace.providers.ray.cluster import RayCluster
from headrace.providers.slurm.allocation import (
    SlurmAllocation,
    note_surroundings,
    noted_surroundings,
)
from headrace.providers.slurm.on_demand import SlurmOnDemand
from headrace.server.cluster import wire
from headrace.server.cluster.agents import Agents
from headrace.server.engine import Engine
from headrace.server.instance.ownership import Ownership
from headrace.system.reactor import Reactor, Timer

_QUICK_POLL_SECONDS = 1.0

log = logging.getLogger(__name__)


def choose_provider(ownership: Ownership) -> Provider | None:
    settings, state = ownership.settings, ownership.state
    config = settings.config.provider
    if settings.provider_name == "ray":
        return RayCluster(state, config)
    if settings.provider_name != "slurm":
        return None
    noted = note_surroundings(state) if ownership.reason == "start" else noted_surroundings(state)
    on_demand = config.max_nodes and not (settings.provider and noted.get("job"))
    return SlurmOnDemand(state, noted, config) if on_demand else SlurmAllocation(state, noted)


class Fleet:
    def __init__(
        self,
        reactor: Reactor,
        ownership: Ownership,
        engine: Engine,
        agents: Agents,
        provider: Provider | None,
    ) -> None:
        self._reactor = reactor
        self._ownership = ownership
        self._settings = settings = ownership.settings
        self._engine = engine
        self._agents = agents
        self.provider = provider
        self.local = LocalProvider(ownership.state, settings, ownership.runtime_dir)
        self.local_ranks = range(settings.local_agents)
        self.ticket: Ticket | None = None
        self.supply: Supply | None = None if provider else Supply({})
        self.problem: str | None = None
        self._spent: set[str] = set()
        self._joined: set[str] = set()
        self._thread = ThreadPoolExecutor(1, "provider")
        self._pending: Future[Supply] | None = None
        self._bell = reactor.bell(self._take_supply)
        self._timer: Timer | None = None
        self._stopped = False
        agents.on_stranger = lambda: self._poll_in(0)
        agents.groups = set() if provider else None

    @property
    def is_open(self) -> bool:
        return bool(self.provider or self._settings.config.provider.listen)

    def begin(self) -> None:
        if self.is_open and not self.ticket:
            address = self._settings.config.provider.listen or wire.ANYWHERE
            channel, state = self._agents.channel, self._ownership.state
            self.ticket = wire.listen(self._reactor, channel, state, address)
            self.local.address = self.ticket.host
        self._poll_in(0)

    def prepare(self, core: Core) -> None:
        """Tells a new core what may become of the nodes."""
        prospects, provider = core.scheduler.prospects, self.provider
        nested = self._settings.nest is not None
        prospects.outlasts_nodes = self.is_open and not nested
        prospects.grows = provider.grows if provider else prospects.outlasts_nodes
        if (nest := self._settings.nest) and nest.most_nodes:
            prospects.grows = True
            core.registry.expect_at_most(nest.most_nodes)
        if provider:
            prospects.longest_seconds = provider.longest_seconds
            core.registry.expect_at_most(provider.most_nodes)

    @property
    def complete(self) -> bool:
        """Whether every node is in touch that a start should wait for."""
        up = self._engine.core.nodes.up
        if self.supply is None or not up >= set(self.local_ranks):
            return False
        return len(up) >= len(self.local_ranks) + self.supply.expected

    def remove_surplus_nodes(self) -> None:
        nodes = self._engine.core.nodes
        for rank, node in list(nodes.known.items()):
            if not node.member and rank not in self.local_ranks:
                self.local.stop(rank)
                nodes.remove(rank)
            elif node.member and not (self.is_open and self._is_current(node.group)):
                self._agents.dismiss(rank, "its allocation has ended")
                nodes.remove(rank, "its allocation ended")

    def stop(self) -> Callable[[], bool]:
        """Returns a function that says whether the provider has finished."""
        self._stopped = True
        if not (self.provider and self.ticket):
            return lambda: True
        return self._thread.submit(self.provider.stop).done

    def _is_current(self, group: str) -> bool:
        if self.provider is None:
            return not group or self._settings.nest is not None
        return not group or self.supply is None or group in self.supply.ends

    def _poll_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._reactor.after(seconds, self._poll)

    def _poll(self) -> None:
        if self.provider and self.ticket and not (self._pending or self._stopped):
            self._poll_in(self._settings.config.provider.seconds("poll"))  # should this step fail
            self._pending = self._thread.submit(self.provider.tend, self.ticket, self._demand())
            self._pending.add_done_callback(lambda _: self._bell())

    def _demand(self) -> Demand:
        core = self._engine.core
        self._joined.update(node.group for node in core.nodes.known.values())
        if not (self.provider and self.provider.gives_back and self._engine.scheduling):
            return Demand(0, frozenset(self._spent), frozenset(self._joined))
        since = time.time() - self._settings.config.provider.seconds("idle_after")
        for group in core.registry.groups_idle_since(since) if not core.prefetch.jobs else ():
            self._spent.add(group)
            for rank in core.registry.ranks_of(group):
                self._agents.dismiss(rank, "it was idle")
                core.nodes.remove(rank)
            self._agents.groups = (self._agents.groups or set()) - {group}
        return Demand(
            nodes_wanted(core, time.time()), frozenset(self._spent), frozenset(self._joined)
        )

    def _take_supply(self) -> None:
        pending, self._pending = self._pending, None
        assert pending
        problem: str | None
        try:
            self.supply = supply = pending.result()
        except Exception as error:
            problem = str(error) if isinstance(error, HeadraceError) else repr(error)
        else:
            problem = supply.problem
            self._spent &= supply.ends.keys()
            self._agents.groups = supply.ends.keys() - self._spent
            self.remove_surplus_nodes()
            for group, end in supply.ends.items():
                self._engine.core.set_allocation_end(group, end)
            self._agents.greet_strangers()
        if problem and problem != self.problem:
            log.warning("provider: %s", problem)
        self.problem = self._engine.core.registry.provider_problem = problem
        if not self.complete or self._agents.has_strangers:
            self._poll_in(min(_QUICK_POLL_SECONDS, self._settings.config.provider.seconds("poll")))
