"""The cores of suspended jobs.

A job goes on with the very cores that it had, since its processes, and any instance within it, are
bound to them. The plan counts only amounts. So the cores that such jobs wait for are set aside by
id as they come free, in one grant that belongs to no job.
"""

from collections.abc import Callable, Iterable, Set

from headrace.model.resources.amount import CORES
from headrace.model.resources.rset import NodeShare, ResourceSet
from headrace.sched.plan import Plan
from headrace.sched.pool import Pool

CoreId = tuple[int, int]  # a node's rank, and a core's id there

_ASIDE = -1  # no request has this id


class Pauses:
    def __init__(self, pool: Pool, plan: Plan, mark_dirty: Callable[[], None]) -> None:
        self._pool = pool
        self._plan = plan
        self._mark_dirty = mark_dirty
        self.aside: Set[CoreId] = frozenset()

    @property
    def resources_aside(self) -> ResourceSet:
        return self._resources(self.aside)

    def free_among(self, cores: Set[CoreId]) -> set[CoreId]:
        """Those that are free, and not promised to a request that waits for loans."""
        found: set[CoreId] = set()
        for share in self._resources(cores).nodes:
            if (most := CORES.count(self._plan.free[share.rank])) > 0:
                free = sorted(
                    set(share.cores).intersection(self._pool.nodes[share.rank].free_cores)
                )
                found.update((share.rank, core) for core in free[:most])
        return found

    def set_aside(self, wanted: Set[CoreId]) -> None:
        """Keeps those of these cores that are free from every request, and no others."""
        if surplus := self.aside - wanted:
            part = self._resources(surplus)
            self.aside -= surplus
            self._pool.give_back(part.nodes)
            self._plan.release(_ASIDE, part.claim, final=not self.aside)
            self._mark_dirty()
        if more := self.free_among(wanted - self.aside):
            if not self.aside:
                self._plan.grant(_ASIDE, {}, 0.0)
            self.aside |= more
            self.regain(_ASIDE, self._resources(more))

    def let_go_of(self, rank: int) -> None:
        if self.aside:
            self.set_aside({core for core in self.aside if core[0] != rank})

    def regain(self, grant_id: int, part: ResourceSet) -> None:
        """Adds these very resources, which must be free, to a grant."""
        self._pool.take(part.nodes)
        self._plan.adjust(grant_id, part.claim, 1)
        self._plan.void()
        self._mark_dirty()

    def _resources(self, cores: Iterable[CoreId]) -> ResourceSet:
        by_rank: dict[int, list[int]] = {}
        for rank, core in sorted(cores):
            by_rank.setdefault(rank, []).append(core)
        return ResourceSet(tuple(NodeShare(rank, "", tuple(ids)) for rank, ids in by_rank.items()))
