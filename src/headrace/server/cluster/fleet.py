"""Which nodes belong to the instance: the local agents, and those that providers bring.

Before a provider is polled, its idle allocations are retired and the queue's demand is counted.
After it has answered, the nodes of ended allocations are removed and those of new ones admitted.
"""

import shlex
import time
from collections.abc import Callable

from headrace.core.ledger import Node
from headrace.core.nodes.providers import ProviderStatus
from headrace.core.queue.demand import Wanted
from headrace.formats.allocation_id import JOINED, own_id_of, provider_of, qualified
from headrace.protocol.ticket import ANYWHERE, LOOPBACK, Ticket
from headrace.providers.local import LocalProvider
from headrace.providers.provider import Demand, Provider, Supply, files_of
from headrace.sched.offer import Offer
from headrace.server.cluster.agents import Agents
from headrace.server.cluster.poller import Poller
from headrace.server.cluster.wire import Wire
from headrace.server.engine import Engine
from headrace.server.instance.ownership import Ownership
from headrace.system.reactor import Reactor

_QUICK_POLL_SECONDS = 1.0  # while the instance starts, or an agent waits to be admitted


class Fleet:
    def __init__(
        self,
        reactor: Reactor,
        ownership: Ownership,
        engine: Engine,
        agents: Agents,
        providers: dict[str, Provider],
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
        configs = settings.providers
        self.pollers = [
            Poller(reactor, name, configs[name], provider, self._find_demand, self._take_answer)
            for name, provider in providers.items()
        ]
        agents.groups = set() if providers else None

    @property
    def is_open(self) -> bool:
        """Whether agents on other machines may join."""
        return bool(self.providers or self._settings.config.provider.listen)

    @property
    def problem(self) -> str | None:
        return "; ".join(poller.problem for poller in self.pollers if poller.problem) or None

    @property
    def start_problem(self) -> str | None:
        """A problem that fails a start: that of a sole provider, unless it will try again."""
        if len(self.pollers) != 1 or self.pollers[0].provider.keeps_trying:
            return None
        return self.pollers[0].problem

    @property
    def complete(self) -> bool:
        """Whether every node has joined that a start should wait for."""
        up = self._engine.core.nodes.up
        return up >= set(self.local_ranks) and not any(map(self._is_awaited, self.pollers))

    @property
    def lives_in_allocation(self) -> bool:
        return any(provider.surrounds for provider in self.providers.values())

    @property
    def between_allocations(self) -> bool:
        """Whether it has no nodes, and gets none until a batch job starts it again."""
        if not self.pollers or self._engine.core.nodes.up:
            return False
        ended = (not self.ticket or (p.supply and not p.supply.ends) for p in self.pollers)
        return all(ended) and all(provider.surrounds for provider in self.providers.values())

    @property
    def takes_nodes(self) -> bool:
        """Whether a batch job's nodes can join, and would find the instance at work."""
        listens = self.ticket and (self.ticket.anywhere or self._settings.config.provider.listen)
        return bool(listens) and not (self.between_allocations or self._settings.nest)

    def describe_next_allocation(self) -> str | None:
        """What pending jobs wait for between allocations."""
        if not self.between_allocations:
            return None
        if queued := [job for p in self.pollers if p.supply for job in p.supply.queued]:
            return f"the next allocation, which is the batch job {queued[0]}"
        state = shlex.quote(self._ownership.state.path)
        start = f"headrace start --provider={self._settings.provider_name} --state={state}"
        return f"the next allocation; run `{start} headrace queue drain` in a batch job"

    def begin(self) -> None:
        if self.is_open and not self.ticket:
            nodes = self._engine.core.nodes
            if not self._ownership.continues_here:  # their agents look for the manager elsewhere
                for rank in [rank for rank, n in nodes.known.items() if n.provider == JOINED]:
                    nodes.remove(rank)
            self._open_wire()
        self.poll_now()

    def _open_wire(self) -> None:
        """Listens beyond this machine only if some agent will connect from there by itself."""
        state, config = self._ownership.state, self._settings.config
        wire = Wire(self._reactor, self._agents.channel, state)
        direct = [poller for poller in self.pollers if poller.provider.needs_network]
        default = ANYWHERE if any(not poller.config.listen for poller in direct) else LOOPBACK
        # With `login`, `listen` is about the login node.
        common = (not config.provider.login and config.provider.listen) or default
        self.ticket = wire.listen(common, state)
        hosts = [self.ticket.host]
        for poller in self.pollers:
            address = (poller in direct and poller.config.listen) or common
            ticket = wire.listen(address, files_of(state, poller.name), poller.name)
            if poller.provider.gives_back:
                ticket.give_up_seconds = config.node.lost_after_seconds
            hosts.append(ticket.host)
            poller.start(ticket)
        self.local.address = next((host for host in hosts if host != LOOPBACK), LOOPBACK)

    def prepare(self) -> None:
        """Tells a newly loaded core whether nodes may come and go, and what they may be like."""
        nodes, providers, nest = self._engine.core.nodes, self.providers, self._settings.nest
        outlasts_nodes = self.is_open and nest is None
        grows = any(each.grows for each in providers.values()) if providers else outlasts_nodes
        nodes.await_allocation(self.describe_next_allocation())
        nodes.expect(grows or bool(nest and nest.most_nodes), outlasts_nodes)
        for poller in self.pollers:
            if poller.topology is not None or poller.config.type == "slurm":
                nodes.set_topology(poller.name, poller.topology)
        if nest and nest.most_nodes:
            nodes.declare_offers([Offer(most_nodes=nest.most_nodes, order_nodes=1)])
        else:
            nodes.declare_offers(list(map(_offer_of, self.pollers)))

    def remove_surplus_nodes(self) -> None:
        nodes = self._engine.core.nodes
        for rank, node in list(nodes.known.items()):
            if not node.member and rank not in self.local_ranks:
                self.local.stop(rank)
                nodes.remove(rank)
            elif node.member and not (self.is_open and self._is_current(node)):
                self._agents.dismiss(rank, "its allocation has ended")
                nodes.remove(rank, "its allocation ended")

    def stop(self) -> Callable[[], bool]:
        """Returns a function that says whether the providers have finished."""
        stopping = [poller.stop() for poller in self.pollers if self.ticket]
        return lambda: all(future.done() for future in stopping)

    def _is_current(self, node: Node) -> bool:
        group, nodes = node.group, self._engine.core.nodes
        if node.provider == JOINED:
            is_over = 0 < nodes.end_of(group) <= time.time() and not nodes.jobs_on(node.whole.rank)
            return bool(node.incarnation) and not is_over
        if not self.providers:
            return not group or self._settings.nest is not None
        poller = next((p for p in self.pollers if p.name == provider_of(group)), None)
        if poller is None:
            return not group
        return not poller.supply or own_id_of(group) in poller.supply.ends

    def poll_now(self) -> None:
        for poller in self.pollers:
            poller.poll_in(0)

    def _nodes_of(self, poller: Poller) -> dict[int, Node]:
        known = self._engine.core.nodes.known
        return {rank: node for rank, node in known.items() if node.provider == poller.name}

    def _is_awaited(self, poller: Poller) -> bool:
        """Of several providers, no start waits for one that fails, or only takes orders."""
        if len(self.pollers) > 1 and (poller.is_stalled or poller.provider.gives_back):
            return False
        if not poller.supply:
            return not (poller.problem and poller.provider.keeps_trying)
        up = self._engine.core.nodes.up & self._nodes_of(poller).keys()
        return len(up) < poller.supply.expected

    def _find_demand(self, poller: Poller) -> Demand:
        core, wanted = self._engine.core, Wanted()
        poller.joined.update(own_id_of(node.group) for node in self._nodes_of(poller).values())
        if poller.provider.order_nodes and self._engine.scheduling:
            self._retire_idle_allocations(poller)
            self._update_statuses()
            wanted = core.nodes.demand(time.time())[poller.name]
        lost = (node for node in self._nodes_of(poller).values() if not node.incarnation)
        return Demand(
            wanted.nodes,
            frozenset(poller.retired),
            frozenset(poller.joined),
            wanted.pieces,
            frozenset((own_id_of(node.group), node.whole.host) for node in lost),
        )

    def _retire_idle_allocations(self, poller: Poller) -> None:
        core, since = self._engine.core, time.time() - poller.config.seconds("idle_after")
        for group in core.nodes.groups_idle_since(since):
            if provider_of(group) != poller.name or not poller.provider.lets_go(own_id_of(group)):
                continue
            poller.retired.add(own_id_of(group))
            for rank in core.nodes.ranks_of(group):
                self._agents.dismiss(rank, "it was idle")
                core.nodes.remove(rank)
            self._update_groups()

    def _update_groups(self) -> None:
        """Tells `Agents` from which allocations an agent may join."""
        self._agents.groups = {
            qualified(poller.name, key)
            for poller in self.pollers
            if poller.supply
            for key in poller.supply.ends.keys() - poller.retired
        }

    def _update_statuses(self) -> None:
        self._engine.core.nodes.await_allocation(self.describe_next_allocation())
        for poller in self.pollers:
            queued = len(poller.supply.queued) if poller.supply else 0
            status = ProviderStatus(poller.problem, queued, poller.is_stalled)
            self._engine.core.nodes.set_provider_status(poller.name, status)

    def _take_answer(self, poller: Poller, supply: Supply | None) -> None:
        if supply:
            self._engine.core.nodes.set_topology(poller.name, poller.topology)
            self._update_groups()
            self.remove_surplus_nodes()
            for key, end in supply.ends.items():
                self._engine.core.nodes.set_allocation_end(qualified(poller.name, key), end)
            self._agents.greet_strangers()
        self._update_statuses()
        starting = not self._engine.scheduling and self._is_awaited(poller)
        if starting or (supply and poller.name in map(provider_of, self._agents.strangers_groups)):
            poller.poll_in(_QUICK_POLL_SECONDS)


def _offer_of(poller: Poller) -> Offer:
    config, provider = poller.config, poller.provider
    # Whoever describes a node that is yet to be ordered, and names no GPUs, means that it has none.
    gpus = 0 if config.gpus is None and config.cores and provider.gives_back else config.gpus
    return Offer(
        name=poller.name,
        most_nodes=provider.most_nodes,
        order_nodes=provider.order_nodes,
        longest_seconds=provider.longest_seconds,
        alike=provider.alike,
        hosts=tuple(host.rpartition("@")[2] for host in config.host_names),
        counts=(config.cores, gpus, config.memory_bytes),
    )
