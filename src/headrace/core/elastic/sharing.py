"""The manager's policy for malleable jobs.

The scheduler plans with each at its minimum, and whatever else it holds is a loan. After each run
of the scheduler, `rebalance` first shrinks jobs by just what started requests and imminent
reservations are owed (`_reclaim`). Then, unless a request is still waiting for that, it shares out
the spare cores by weight (`_share`), but not to a job that was resized within the resize interval.
"""

import heapq
from dataclasses import dataclass
from functools import partial

from headrace.core.elastic.resizing import MANAGER, Resizing
from headrace.core.elastic.sizes import Unit, growth_shape, units_of
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.queues import Queues
from headrace.formats.count import Count
from headrace.model.job.attempt import Attempt
from headrace.model.jobspec.elasticity import WANTED_NODES
from headrace.model.resources.amount import (
    CORES,
    Amount,
    Claim,
    Place,
    is_overdrawn,
    lesser,
    surplus,
)
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import Shape
from headrace.sched.free import FreeResources


@dataclass(slots=True)
class _Taker:
    """A job that may be given more. Sizes count its outermost resource."""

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
        """`starting` has the minimum of each job that is about to start. Returns all they get."""
        if not (self._jobs or starting):
            return {}
        self._jobs = {
            key: job
            for key, job in self._jobs.items()
            if job.running and job.current.holds_resources
        }
        spare = self._scheduler.spare()
        takers = [self._taker(job, *start) for job, start in starting.items()]
        soon = self._reserved_soon([*self._jobs.values(), *starting])
        for claim in soon:
            spare.add(claim, -1)
        awaited = self._scheduler.awaited_places()
        if owed := [*awaited, *(p for claim in soon for p in claim)]:
            self._reclaim(spare.copy(), owed)
        if spare.cores > 0 and not awaited:
            growing = filter(self._may_grow, self._jobs.values())
            self._share(takers + [self._taker(job, job.shape) for job in growing], spare)
        return {taker.job: taker.start for taker in takers if taker.start}

    def _reserved_soon(self, borrowers: list[Job]) -> list[Claim]:
        """What reservations need sooner than a borrower could be made to give it back."""
        claims = []
        for start, claim in self._scheduler.timed_reservations():
            due = start - max((job.template.elasticity.grace for job in borrowers), default=0)
            if due <= self._ledger.now:
                claims.append(claim)
            else:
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
        if job.template.starts_tasks and attempt.some_exited:  # its workers are running out of work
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
        """Deals out the free cores by weight. What a job cannot use is dealt to the others."""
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
        """Gives it the largest size up to its target that fits. Returns whether it got there."""
        job, size, start = taker.job, taker.target, taker.start
        until = (start or job.current.limit).expiration if job.duration else 0
        while size > taker.size:
            count = size - taker.size
            if start:
                shape = taker.shape.smallest.sized(Count(count, count))
                shape = shape.beside(node.rank for node in start.nodes)
                # Task 0 goes to the lowest rank, so that has to be part of the minimum.
                nodes = -1 << start.nodes[0].rank
                nodes &= ~sum(1 << n.rank for n in start.nodes) if shape.parts[0].nodes else -1
            else:
                queue = self._queues.of(job).name
                shape, nodes = self._queues.shape_in(growth_shape(job, count), queue), -1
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
            spare.add(ResourceSet(job.current.shares_of(job.current.leaving)).claim)
        owed = [place for place in promised if is_overdrawn(spare[place])]
        if not owed:
            return
        steady = filter(self._resizing.is_steady, self._jobs.values())
        lent = {job: self._lent_units(job) for job in steady}
        taken: dict[Job, list[Unit]] = {}
        for place in owed:
            while (lack := surplus(-spare[place])) and (choice := _next_victim(lent, place, lack)):
                job, unit = choice
                for gone in self._down_to_allowed(job, lent[job], taken.setdefault(job, []), unit):
                    spare.add({gone.rank: gone.amount})
        for job, units in taken.items():
            self._resizing.take_back(job, units, MANAGER)

    def _lent_units(self, job: Job) -> list[Unit]:
        """The units that make up its loan, the latest first."""
        lent = {place: CORES.count(n) for place, n in self._allocation.loan_of(job).items()}
        units = []
        for unit in reversed(units_of(job)):
            if lent.get(unit.rank, 0) >= (cores := CORES.count(unit.amount)):
                lent[unit.rank] -= cores
                units.append(unit)
        return units

    def _down_to_allowed(
        self, job: Job, lent: list[Unit], taken: list[Unit], unit: Unit
    ) -> list[Unit]:
        """Moves `unit` from `lent` to `taken`, and as many more as give an allowed size."""
        size = len(units_of(job)) - len(taken) - 1
        lent.remove(unit)
        gone = [unit, *lent[: size - (job.shape.parts[0].size.largest_within(size) or size)]]
        del lent[: len(gone) - 1]
        taken += gone
        return gone

    def _protect(self, job: Job) -> None:
        """For `reclaimable-after`, all that it holds counts as its minimum for a while."""
        if (until := _protected_until(job)) > self._ledger.now and not job.current.suspension:
            self._allocation.set_minimum(job, job.current.holding.claim)
            self._ledger.timers.at(until, partial(self._end_protection, job, job.current))

    def _end_protection(self, job: Job, attempt: Attempt) -> None:
        """A later growth has set a timer of its own, so this one then does nothing."""
        running = job.attempt is attempt and attempt.holds_resources and not attempt.suspension
        if running and _protected_until(job) <= self._ledger.now:
            self._allocation.set_minimum(job)


def _protected_until(job: Job) -> float:
    return job.current.resizing.grown_at + job.template.elasticity.reclaimable_after


def _next_victim(
    lent: dict[Job, list[Unit]], place: Place, lack: Amount
) -> tuple[Job, Unit] | None:
    """The job that has most beyond its minimum, for its weight, of those that can help."""
    choices = []
    for job, units in lent.items():
        helps = (unit for unit in units if unit.rank == place and lesser(unit.amount, lack))
        if unit := next(helps, None):
            choices.append((len(units) / job.template.elasticity.weight, job.id, job, unit))
    return max(choices)[2:] if choices else None
