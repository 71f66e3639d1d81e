"""Commands and queries about nodes: what agents report, drains, and nodes that come and go."""

from collections.abc import Collection, Mapping, Set
from typing import Literal

from headrace.config.providers import UNNAMED
from headrace.core.core import Core
from headrace.core.ledger import Node
from headrace.core.nodes.providers import ProviderStatus
from headrace.core.queue.demand import Wanted, find_demand
from headrace.errors import RefusedError
from headrace.formats import hostlist, idset
from headrace.formats.tree import Tree
from headrace.model.orders import PREEMPT
from headrace.model.resources.gpus import WHOLE, as_number
from headrace.model.resources.requirement import node_test


class NodesFace:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._registry = registry = core.registry
        self.known: Mapping[int, Node] = registry.known  # by rank
        self.up: Set[int] = registry.up  # connected, though perhaps drained
        self.jobs_on = core.jobs_on
        self.used_on = core.used_on
        self.ranks_of = registry.ranks_of
        self.groups_idle_since = registry.groups_idle_since

        self.connected = core.nodes.connected
        self.disconnected = core.nodes.disconnected
        self.report = core.nodes.report
        self.refuse_report = core.nodes.refuse_report
        self.lost = core.nodes.lost
        self.remove = core.nodes.remove
        self.set_allocation_end = core.set_allocation_end
        self.declare_offers = registry.providers.declare
        self.set_topology = registry.set_topology
        self.expect = core.scheduler.expect
        self.forget_sample = registry.providers.forget_samples

    def set_provider_status(self, name: str, status: ProviderStatus) -> None:
        self._registry.providers.status[name] = status

    def await_allocation(self, which: str | None) -> None:
        """For `why`, while the instance is between allocations."""
        self._registry.awaited_allocation = which

    def end_of(self, group: str) -> float:
        return self._registry.ends.get(group, 0.0)

    def lose_all(self, cause: str) -> None:
        for rank in list(self.known):
            self.lost(rank, cause)

    def drain(
        self, targets: str, reason: str, mode: Literal["new", "update", "reason", "all"]
    ) -> None:
        """`mode` is for nodes that are drained already; see `requests.DrainMode`."""
        ranks, drains = self._parse_targets(targets), self._registry.drains
        if mode == "new":
            # Giving a reason to a node that has none overwrites nothing.
            drained = [r for r in ranks if r in drains and (drains[r].reason or not reason)]
            self._refuse_any(drained, "already drained; give --force or --update")
        for rank in ranks:
            if not (old := drains.get(rank)) or mode != "update" or not old.reason:
                since = old.timestamp if old and mode != "all" else None
                self._registry.drain(rank, reason, at=since)

    def undrain(self, targets: str, force: bool) -> None:
        ranks = self._parse_targets(targets)
        if not force:
            in_service = [rank for rank in ranks if rank not in self._registry.drains]
            self._refuse_any(in_service, "not drained; --force passes over such")
        for rank in ranks:
            self._registry.undrain(rank)

    def retire(self, members: Collection[str], deadline: float, now: float) -> list[int]:
        """Drains these nodes, and requeues their jobs at the deadline. Call it until all are gone.

        Returns the ranks that it has removed, which are those that were idle or disconnected.
        """
        ranks = [rank for rank, node in self.known.items() if node.member in members]
        if ranks and now < deadline:
            self._core.timers.at(deadline, self._registry.note_change)
        for rank in ranks:
            jobs, gone = self.jobs_on(rank), rank not in self.up
            if gone or now >= deadline:
                for job in jobs:
                    note = "its node was taken from the instance"
                    self._core.controls.fail_attempt(job, PREEMPT, note)
            if gone or not jobs:
                self.remove(rank)
            elif rank not in self._registry.drains:
                self._registry.drain(rank, "the instance shrinks")
        return [rank for rank in ranks if rank not in self.known]

    def demand(self, now: float) -> dict[str, Wanted]:
        """What more the queue could use, from each provider that follows the demand."""
        return find_demand(self._core, now)

    def wanted(self, now: float) -> int:
        """How many more nodes the queue could use."""
        return sum(each.nodes for each in self.demand(now).values())

    def members_idle_since(self, time: float) -> list[str]:
        members = ((rank, node.member) for rank, node in self.known.items() if node.member)
        return [member for rank, member in members if self._registry.idle_since(rank, time)]

    @property
    def last_end(self) -> float:
        """When the last allocation ends, or 0 if the nodes have no end."""
        return self._core.scheduler.last_end()

    def describe_pools(self) -> Tree:
        scheduler = self._core.scheduler
        return {
            name: {"units": units, "free": scheduler.free_units(name)}
            for name, units in scheduler.pools.items()
        }

    def describe(self, rank: int) -> Tree:
        """The fields of the public `NodeInfo`, except the one that only its agent knows."""
        core = self._core
        spec, free = core.scheduler.node_state(rank)
        whole, sockets, properties, end = spec.whole, spec.sockets, spec.properties, spec.end
        drain, jobs = core.registry.drains.get(rank), core.jobs_on(rank)
        left = dict.fromkeys(free.whole_gpus, WHOLE) | dict(free.gpu_shares)
        queues = (rules for rules in core.queues.rules.values() if rules.name and not rules.parent)
        return {
            "rank": rank,
            "host": whole.host,
            "online": rank in core.nodes.up,
            "expiration": end or None,
            "provider": UNNAMED if spec.provider == "" else spec.provider,
            "allocation": self.known[rank].group if self.known[rank].is_lent else None,
            "ncores": len(whole.cores),
            "ngpus": len(whole.gpus),
            "memory": whole.memory,
            "sockets": sockets or [len(whole.cores)],
            "free_cores": free.cores,
            "free_gpus": free.whole_gpus,
            "gpus": [
                gpu.to_dict() | {"free": as_number(left.get(index, 0))}
                for index, gpu in enumerate(spec.gpus)
            ],
            "free_memory": free.memory,
            "properties": sorted(properties),
            "groups": dict(spec.groups),
            "queues": [
                q.name for q in queues if node_test(q.requirement)(rank, whole.host, properties)
            ],
            "jobs": [job.id for job in jobs],
            "in_prolog": [
                j.id
                for j in jobs
                if not j.current.on_rank[rank].isdisjoint(j.current.awaiting_prolog)
            ],
            "in_epilog": [
                job.id for job in jobs if any(s.reached_epilog for s in job.current.shards_on(rank))
            ],
            "drained_at": drain and drain.timestamp,
            "drain_reason": drain and drain.reason,
            "drain_job": drain and drain.job,
        }

    def _parse_targets(self, targets: str) -> list[int]:
        hosts = {node.whole.host: rank for rank, node in sorted(self.known.items())}
        if idset.resembles(targets):
            ranks = idset.parse(targets, hostlist.MAX_EXPANDED)
            unknown = idset.encode(rank for rank in ranks if rank not in self.known)
        else:
            names = dict.fromkeys(hostlist.parse(targets))
            ranks = [rank for rank, node in self.known.items() if node.whole.host in names]
            unknown = hostlist.encode([name for name in names if name not in hosts])
        if unknown or not ranks:
            known = f"{hostlist.encode(list(hosts))} (ranks {idset.encode(self.known)})"
            raise RefusedError(f"there is no node {unknown or repr(targets)}; there are {known}")
        return ranks

    def _refuse_any(self, ranks: list[int], problem: str) -> None:
        if ranks:
            hosts = hostlist.encode([self.known[rank].whole.host for rank in ranks])
            raise RefusedError(f"{hosts}: {problem}")
