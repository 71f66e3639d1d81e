"""Moves a job that is split over providers into one, once one can hold it at its present size.

It runs after the scheduler in each step, so it takes only what no waiting job can start on or has
reserved. A malleable job whose minimum lies there gives up its other nodes and grows again. Any
other is requeued, and what it needs there is kept for it while its tasks end.
"""

from collections.abc import Iterable

from headrace.core.elastic.resizing import MANAGER, Resizing
from headrace.core.elastic.sizes import units_of
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.queues import Queues
from headrace.formats.count import Count
from headrace.model.orders import PREEMPT
from headrace.model.resources.amount import Claim
from headrace.model.resources.shape import Shape


class Joining:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        allocation: Allocation,
        queues: Queues,
        registry: NodeRegistry,
        resizing: Resizing,
        interval: float,
    ) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._allocation = allocation
        self._queues = queues
        self._registry = registry
        self._resizing = resizing
        self._interval = interval
        self._jobs: dict[int, Job] = {}

    def adopt(self, job: Job) -> None:
        elasticity = job.template.elasticity
        if (elasticity.malleable or elasticity.requeue) and job.shape.grouping.is_split_at_will:
            self._jobs[job.id] = job

    def forget(self, job: Job) -> None:
        self._jobs.pop(job.id, None)

    def join_split_jobs(self) -> None:
        for job in self._jobs.values():
            if self._is_due(job) and not self._shrink_in_place(job):
                self._requeue(job)

    def _is_due(self, job: Job) -> bool:
        if not self._resizing.is_steady(job) or len(self._providers(job.current.on_rank)) < 2:
            return False
        attempt, rules = job.current, self._queues.of(job)
        if attempt.resizing.request or attempt.some_exited or not attempt.started:
            return False
        # Once requeued it must be the next to start, or it would only lose its place.
        if self._allocation.outranks(job) or self._queues.stopper_of(rules) is not None:
            return False
        elasticity, now = job.template.elasticity, self._ledger.now
        ready = max(attempt.limit.began, attempt.resizing.changed_at) + self._interval
        ready = max(ready, attempt.resizing.grown_at + elasticity.reclaimable_after)
        if ready > now:
            self._ledger.timers.wake_by(ready, now)
        return ready <= now

    def _shrink_in_place(self, job: Job) -> bool:
        minimum = [rank for rank, *_ in job.current.minimum or ()]
        home = self._providers(minimum)
        if len(home) != 1 or job.template.elasticity.mode == "restart":  # which would restart twice
            return False
        if self._room(job, self._joined(job).beside(minimum)) is None:
            return False
        away = [unit for unit in units_of(job) if self._providers([unit.rank]) - home]
        self._resizing.take_back(job, away, MANAGER)
        return True

    def _requeue(self, job: Job) -> None:
        if (room := self._room(job, self._joined(job))) is None:
            return
        self._allocation.keep(job, room)
        self._allocation.expect_end(job, self._ledger.now + job.template.elasticity.grace)
        names = " and ".join(sorted(self._providers(job.current.on_rank)))
        note = f"it was split over {names}, and one provider can now hold it"
        self._lifecycle.fail_attempt(job, PREEMPT, note)

    def _joined(self, job: Job) -> Shape:
        shape = self._queues.shape_in(job.shape, self._queues.of(job).name).smallest
        if len(shape.slots) == 1:
            size = len(units_of(job))
            size = max(size - size % shape.grouping.shares, shape.parts[0].size.minimum)
            shape = shape.sized(Count(size, size))
        return shape.grouped(span=False)

    def _room(self, job: Job, shape: Shape) -> Claim | None:
        span = self._ledger.now, job.duration
        return self._allocation.scheduler.room_to_move(job.current.holding.claim, shape, span)

    def _providers(self, ranks: Iterable[int]) -> set[str]:
        return set(self._registry.providers_of(ranks))
