"""Which nodes belong to the instance: the local agents, and those that providers bring.

Before a provider is polled, its idle allocations are retired and the queue's demand is counted.
After it has answered, the nodes of ended allocations are removed and those of new ones admitted.
"""

import math
import time
from collections.abc import Callable

from headrace.protocol.ticket import Ticket
from headrace.providers.local import LocalProvider
from headrace.providers.provider import Demand, Provider, Supply
from headrace.server.cluster import wire
from headrace.server.cluster.agents import Agents
from headrace.server.cluster.poller import Poller
from headrace.server.engine import Engine
from headrace.server.instance.ownership import Ownership
from headrace.system.reactor import Reactor

_QUICK_POLL_SECONDS = 1.0  # while nodes are awaited


class Fleet:
    def __init__(
        self,
        reactor: Reactor,
        ownership: Ownership,
        engine: Engine,
        agents: Agents,
        providers: list[Provider],
    ) -> None:
        self._reactor = reactor
        self._ownership = ownership
        self._settings = settings = ownership.settings
        self._engine = engine
        self._agents = agents
        self.providers = providers
        self.local = LocalProvider(ownership.state, settings, ownership.runtime_dir)
        self.local_ranks = range(settings.local_agents)
        self.ticket: Ticket | None = None
        self._joined: set[str] = set()
        interval = settings.config.provider.seconds("poll")
        self._pollers = [
            Poller(reactor, provider, interval, self._find_demand, self._take_answer)
            for provider in providers
        ]
        agents.groups = set() if providers else None

    @property
    def is_open(self) -> bool:
        """Whether agents on other machines may join."""
        return bool(self.providers or self._settings.config.provider.listen)

    @property
    def problem(self) -> str | None:
        return "; ".join(poller.problem for poller in self._pollers if poller.problem) or None

    @property
    def start_problem(self) -> str | None:
        """A problem that fails a start. An autoscaler's does not: it will try again."""
        return next((p.problem for p in self._pollers if not p.provider.gives_back), None)

    @property
    def complete(self) -> bool:
        """Whether every node has joined that a start should wait for."""
        up = self._engine.core.nodes.up
        supplies = [poller.supply for poller in self._pollers if poller.supply]
        if len(supplies) < len(self._pollers) or not up >= set(self.local_ranks):
            return False
        return len(up) >= len(self.local_ranks) + sum(supply.expected for supply in supplies)

    def begin(self) -> None:
        if self.is_open and not self.ticket:
            address = self._settings.config.provider.listen or wire.ANYWHERE
            channel, state = self._agents.channel, self._ownership.state
            self.ticket = wire.listen(self._reactor, channel, state, address)
            self.local.address = self.ticket.host
            for poller in self._pollers:
                poller.start(self.ticket)
        self.poll_now()

    def prepare(self) -> None:
        """Tells a newly loaded core whether nodes may come and go, how many, and for how long."""
        nodes, providers, nest = self._engine.core.nodes, self.providers, self._settings.nest
        outlasts_nodes = self.is_open and nest is None
        grows = any(provider.grows for provider in providers) if providers else outlasts_nodes
        longest = max((provider.longest_seconds for provider in providers), default=math.inf)
        nodes.expect(grows or bool(nest and nest.most_nodes), outlasts_nodes, longest)
        if nest and nest.most_nodes:
            nodes.expect_at_most(nest.most_nodes)
        if providers:
            nodes.expect_at_most(sum(provider.most_nodes for provider in providers))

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
        """Returns a function that says whether the providers have finished."""
        stopping = [poller.stop() for poller in self._pollers if self.ticket]
        return lambda: all(future.done() for future in stopping)

    def _is_current(self, group: str) -> bool:
        if not self.providers:
            return not group or self._settings.nest is not None
        return not group or any(not p.supply or group in p.supply.ends for p in self._pollers)

    def poll_now(self) -> None:
        for poller in self._pollers:
            poller.poll_in(0)

    def _find_demand(self, poller: Poller) -> Demand:
        core, wanted = self._engine.core, 0
        self._joined.update(node.group for node in core.nodes.known.values())
        if poller.provider.gives_back and self._engine.scheduling:
            if not core.prefetched:
                self._retire_idle_allocations(poller)
            wanted = core.nodes.wanted(time.time())
        return Demand(wanted, frozenset(poller.retired), frozenset(self._joined))

    def _retire_idle_allocations(self, poller: Poller) -> None:
        core = self._engine.core
        since = time.time() - self._settings.config.provider.seconds("idle_after")
        for group in core.nodes.groups_idle_since(since):
            poller.retired.add(group)
            for rank in core.nodes.ranks_of(group):
                self._agents.dismiss(rank, "it was idle")
                core.nodes.remove(rank)
            self._update_groups()

    def _update_groups(self) -> None:
        """Tells `Agents` from which allocations an agent may join."""
        current = (p.supply.ends.keys() - p.retired for p in self._pollers if p.supply)
        self._agents.groups = set[str]().union(*current)

    def _take_answer(self, poller: Poller, supply: Supply | None) -> None:
        if supply:
            self._update_groups()
            self.remove_surplus_nodes()
            for group, end in supply.ends.items():
                self._engine.core.nodes.set_allocation_end(group, end)
            self._agents.greet_strangers()
        self._engine.core.nodes.set_provider_problem(self.problem)
        if not self.complete or self._agents.has_strangers:
            poller.poll_in(_QUICK_POLL_SECONDS)
