"""The manager's policy for malleable jobs.

The scheduler plans with each at its minimum. One shrinks only by what a request that the plan has
started needs, and that is kept for the request. What nobody needs is shared out by weight, but
never to a job that changed its size a moment ago.
"""

import heapq
from dataclasses import dataclass

from headrace.core.elastic.resizing import MANAGER, Resizing
from headrace.core.elastic.sizes import Unit, growth_shape, units_of
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.queues import Queues
from headrace.formats.count import Count
from headrace.model.jobspec.elasticity import WANTED_NODES
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import Shape
from headrace.sched.free import NOTHING, Claim, FreeResources, Place
from headrace.sched.pool import claim_of
from headrace.sched.timeline import SOMEDAY


@dataclass(slots=True)
class _Taker:
    job: Job
    shape: Shape  # as its queue confines it
    size: int
    most: int
    start: ResourceSet | None  # if it is only about to start
    target: int = 0

    def step_from(self, size: int) -> int | None:
        return self.shape.parts[0].size.next_after(size, self.most)


class Sharing:
    def __init__(
        self,
        ledger: Ledger,
        allocation: Allocation,
        queues: Queues,
        resizing: Resizing,
        interval: float,
    ) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._scheduler = allocation.scheduler
        self._queues = queues
        self._resizing = resizing
        self._interval = interval
        self._jobs: dict[int, Job] = {}

    def adopt(self, job: Job) -> None:
        if job.template.elasticity.malleable:
            self._jobs[job.id] = job
            self._protect(job)

    def forget(self, job: Job) -> None:
        self._jobs.pop(job.id, None)

    def rebalance(self, starting: dict[Job, tuple[Shape, ResourceSet]]) -> dict[Job, ResourceSet]:
        """Returns what the jobs that are about to start get in all."""
        if not (self._jobs or starting):
            return {}
        self._jobs = {
            key: job
            for key, job in self._jobs.items()
            if job.running and job.current.holds_resources
        }
        spare = self._scheduler.loans.spare()
        takers = [self._taker(job, *start) for job, start in starting.items()]
        soon = self._booked_soon([*self._jobs.values(), *starting])
        for claim in soon:
            spare.add(claim, -1)
        if owed := [*self._scheduler.awaited_places(), *(p for claim in soon for p in claim)]:
            self._reclaim(spare.copy(), owed)
        if spare.cores > 0 and not self._scheduler.awaited:
            growing = filter(self._may_grow, self._jobs.values())
            self._share(takers + [self._taker(job, job.shape) for job in growing], spare)
        return {taker.job: taker.start for taker in takers if taker.start}

    def _booked_soon(self, borrowers: list[Job]) -> list[Claim]:
        """What reservations need sooner than a borrower could be made to give it back."""
        claims = []
        for hold in self._scheduler.booked():
            due = hold.start - max((job.template.elasticity.grace for job in borrowers), default=0)
            if due <= self._ledger.now:
                claims.append(hold.claim)
            elif hold.start < SOMEDAY:
                self._ledger.timers.wake_by(due, self._ledger.now)
        return claims

    def _taker(self, job: Job, shape: Shape, start: ResourceSet | None = None) -> _Taker:
        shape = self._queues.shape_in(shape, self._queues.of(job).name)
        allowed = shape.parts[0].size
        most = allowed.maximum
        if job.template.nests:
            most = 0 if start else min(most, int(job.current.metrics.get(WANTED_NODES, 0)))
        return _Taker(job, shape, allowed.minimum if start else len(units_of(job)), most, start)

    def _may_grow(self, job: Job) -> bool:
        attempt = job.current
        if attempt.resizing.request or not self._resizing.is_steady(job):
            return False
        if (
            job.template.starts_tasks and attempt.some_exited
        ):  # its workers have begun to run out of work
            return False
        if job.template.elasticity.reclaimable_after and self._allocation.best():
            return False
        ready = attempt.resizing.changed_at + (
            self._interval if attempt.resizing.count or not job.template.nests else 0
        )
        if ready > self._ledger.now:
            self._ledger.timers.wake_by(ready, self._ledger.now)
        return ready <= self._ledger.now

    def _share(self, takers: list[_Taker], spare: FreeResources) -> None:
        """Deals out the free cores by weight, and again what some could not place."""
        while takers and spare.cores > 0:
            self._set_targets(takers, spare.cores)
            wanting = [taker for taker in takers if taker.target > taker.size]
            short = [taker for taker in wanting if not self._place(taker, spare)]
            takers = [taker for taker in takers if taker not in wanting] if short else []

    def _set_targets(self, takers: list[_Taker], budget: int) -> None:
        heap: list[tuple[float, int, int]] = []

        def offer(index: int) -> None:
            taker = takers[index]
            if size := taker.step_from(taker.target):
                beyond = size - taker.shape.parts[0].size.minimum
                heapq.heappush(heap, (beyond / taker.job.template.elasticity.weight, index, size))

        costs = [self._unit_cores(taker) for taker in takers]
        for index, taker in enumerate(takers):
            taker.target = taker.size
            offer(index)
        while heap and budget:
            _, index, size = heapq.heappop(heap)
            if (cost := (size - takers[index].target) * costs[index]) <= budget:
                takers[index].target, budget = size, budget - cost
                offer(index)

    def _unit_cores(self, taker: _Taker) -> int:
        part = taker.shape.parts[0]
        if not part.exclusive:
            return taker.shape.least.cores // part.size.minimum
        return min(len(node.cores) for node in (taker.start or taker.job.current.first).nodes)

    def _place(self, taker: _Taker, spare: FreeResources) -> bool:
        """Gives it the largest size up to its target that fits, and says whether that was all."""
        job, size, start = taker.job, taker.target, taker.start
        while size > taker.size:
            count = size - taker.size
            if start:
                shape = taker.shape.smallest.sized(Count(count, count))
                # Task 0 goes to the lowest rank, which therefore has to be of the core.
                nodes = -1 << start.nodes[0].rank
                nodes &= ~sum(1 << n.rank for n in start.nodes) if shape.parts[0].nodes else -1
            else:
                shape, nodes = (
                    self._queues.shape_in(growth_shape(job, count), self._queues.of(job).name),
                    -1,
                )
            until = (
                (start.expiration if start else job.current.limit.expiration) if job.duration else 0
            )
            if more := self._allocation.lend(job, shape, spare, nodes, until, self._ledger.now):
                if start:
                    taker.start = start.plus(more)
                else:
                    self._resizing.give(job, count, shape, more)
                    self._protect(job)
                return size == taker.target
            size = taker.shape.parts[0].size.largest_within(size - 1)
        return False

    def _reclaim(self, spare: FreeResources, promised: list[Place]) -> None:
        for job in self._jobs.values():
            spare.add(claim_of(ResourceSet(job.current.shares_of(job.current.leaving))))
        owed = [place for place in promised if min(spare[place]) < 0]
        lent = {
            job: self._lent_units(job)
            for job in self._jobs.values()
            if owed and self._resizing.is_steady(job)
        }
        taken: dict[Job, list[Unit]] = {}
        for place in owed:
            while min(lack := spare[place]) < 0 and (choice := _next_victim(lent, place, lack)):
                job, unit = choice
                for gone in self._down_to_allowed(job, lent[job], taken.setdefault(job, []), unit):
                    spare.add({gone.rank: gone.amount})
        for job, units in taken.items():
            self._resizing.take_back(job, units, MANAGER)

    def _lent_units(self, job: Job) -> list[Unit]:
        """Those that came last are first."""
        loan = dict(self._allocation.loan_of(job))
        units = []
        for unit in reversed(units_of(job)):
            left = loan.get(unit.rank, NOTHING)
            if left[0] >= unit.amount[0]:
                loan[unit.rank] = left[0] - unit.amount[0], 0, 0
                units.append(unit)
        return units

    def _down_to_allowed(
        self, job: Job, lent: list[Unit], taken: list[Unit], unit: Unit
    ) -> list[Unit]:
        size = len(units_of(job)) - len(taken) - 1
        lent.remove(unit)
        gone = [unit, *lent[: size - (job.shape.parts[0].size.largest_within(size) or size)]]
        del lent[: len(gone) - 1]
        taken += gone
        return gone

    def _protect(self, job: Job) -> None:
        """For `reclaimable-after`, all that it holds counts as its core for a while."""
        attempt = job.current
        until = attempt.resizing.grown_at + job.template.elasticity.reclaimable_after
        if until <= self._ledger.now:
            return
        self._allocation.set_core(job, claim_of(attempt.holding))

        def expire() -> None:
            still = (
                attempt.resizing.grown_at + job.template.elasticity.reclaimable_after
                > self._ledger.now
            )
            if job.attempt is attempt and attempt.holds_resources and not still:
                self._allocation.set_core(job, None)

        self._ledger.timers.at(until, expire)


def _next_victim(
    lent: dict[Job, list[Unit]], place: object, lack: tuple[int, int, int]
) -> tuple[Job, Unit] | None:
    """The job that has most beyond its minimum, for its weight, of those that can help."""
    choices = []
    for job, units in lent.items():
        helps = (
            u
            for u in units
            if u.rank == place and any(a and n < 0 for a, n in zip(u.amount, lack, strict=True))
        )
        if unit := next(helps, None):
            choices.append((len(units) / job.template.elasticity.weight, job.id, job, unit))
    return max(choices)[2:] if choices else None
