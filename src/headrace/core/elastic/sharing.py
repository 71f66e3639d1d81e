"""The manager's policy for malleable jobs.

The scheduler plans with each at its minimum, and whatever else it holds is a loan. After each run
of the scheduler, `rebalance` has `division.py` work out what each job should hold, and resizes it
towards that. What started requests and imminent reservations are owed is called in at once, as is
what lies on a drained node. Any other resize waits until things have settled, and until the job's
resize interval has passed.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from headrace.core.elastic.borrower import Borrower, nodes_of, units_in
from headrace.core.elastic.division import Division, first_to_call_in
from headrace.core.elastic.resizing import MANAGER, Resizing, goes_on
from headrace.core.elastic.settling import Settling
from headrace.core.elastic.sizes import Unit, claim_of, growth_shape, units_of
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.queues import Queues
from headrace.formats.count import Count
from headrace.model.job.attempt import Attempt
from headrace.model.jobspec.elasticity import WANTED_NODES
from headrace.model.resources.amount import CORES, Claim, add_to, is_overdrawn, surplus
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import Shape
from headrace.sched.free import FreeResources


class Sharing:
    def __init__(
        self,
        ledger: Ledger,
        allocation: Allocation,
        queues: Queues,
        registry: NodeRegistry,
        resizing: Resizing,
        running_jobs: Callable[[], Iterable[Job]],
        interval: float,
    ) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._scheduler = allocation.scheduler
        self._queues = queues
        self._drains = registry.drains
        self._resizing = resizing
        self._interval = interval
        self._settling = Settling(ledger, running_jobs, interval)
        self._jobs: dict[int, Job] = {}
        self._scheduler.order_calls_by(self._first_to_call_in)

    def adopt(self, job: Job) -> None:
        if job.template.elasticity.malleable:
            self._jobs[job.id] = job
            self._protect(job)

    def forget(self, job: Job) -> None:
        self._jobs.pop(job.id, None)

    def rebalance(self, starting: dict[Job, ResourceSet]) -> dict[Job, ResourceSet]:
        """`starting` has the minimum of each job that is about to start. Returns all they get."""
        if not (self._jobs or starting):
            return {}
        self._jobs = {job.id: job for job in self.borrowers()}
        spare, headroom = self._scheduler.spare(), self._allocation.headroom()
        soon = self._reserved_soon([*self._jobs.values(), *starting])
        for job, claim in soon.items():
            spare.add(claim, -1)
            headroom.take(job, claim)
        later = spare.copy()
        for job, claim in self._coming_back():
            later.add(claim)
            headroom.take(job, claim, -1)
        self._note_spare(spare, later)
        is_settled = self._settling.is_over()
        promised = self._scheduler.awaited_places()
        if promised and not is_settled:  # the rest of a job that is ending may make the room
            ending = self._settling.nodes_coming_free()
            promised = [place for place in promised if place not in ending]
        promised += (place for claim in soon.values() for place in claim)
        owed = [place for place in promised if is_overdrawn(later[place])]
        is_past_limit = promised and any(headroom.lacks(job) for job in self._jobs.values())
        if not (is_settled or starting or owed or is_past_limit or self._lends_drained_nodes()):
            return {}
        running = self._running()
        new = [self._newcomer(job, start.claim) for job, start in starting.items()]
        awaited = [
            self._newcomer(job, claim)
            for job, claim in self._allocation.awaited()
            if job.template.elasticity.malleable and not job.running
        ]
        everyone = [*new, *awaited, *running]
        division = Division(self._allocation, everyone, later.copy(), headroom, self._ledger.now)
        division.call_in(owed, self._drains)
        division.even_out()
        whole = {each.job: self._start(each, starting[each.job], spare) for each in new}
        for each in running:
            self._resize(each, spare, may_grow=is_settled)
        self._note_spare(spare, later)
        return whole

    def borrowers(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.running and job.current.holds_resources]

    def _note_spare(self, spare: FreeResources, later: FreeResources) -> None:
        """More may follow a job's first release, or a rise in what is spare now or soon."""
        up = self._scheduler.nodes_up()
        self._settling.note(self._allocation.partial_frees, spare.cores_on(up), later.cores_on(up))

    def _reserved_soon(self, borrowers: list[Job]) -> dict[Job, Claim]:
        """What reservations need sooner than a borrower could be made to give it back."""
        claims, now = {}, self._ledger.now
        grace = max((job.template.elasticity.grace for job in borrowers), default=0)
        self._scheduler.pin_reservations(grace, now)
        for reserved, start, claim in self._allocation.timed_reservations():
            if start - grace <= now:
                claims[reserved] = claim
            else:
                self._ledger.timers.wake_by(start - grace, now)
        return claims

    def _coming_back(self) -> Iterator[tuple[Job, Claim]]:
        """The loans that need not be called in, because a shrink or an end is under way."""
        for job in self.borrowers():
            if not goes_on(job) or (job.current.tasks_gone and not job.stop_reason):
                yield job, self._allocation.loan_of(job)
            elif job.current.resizing.shrinking:
                yield job, ResourceSet(job.current.shares_of(job.current.leaving)).claim

    def _lends_drained_nodes(self) -> bool:
        loans = map(self._allocation.loan_of, self._jobs.values() if self._drains else ())
        return any(not self._drains.keys().isdisjoint(loan) for loan in loans)

    def _first_to_call_in(self, cores: int, nodes: int) -> Claim:
        claim: Claim = {}
        for _, loan in self._coming_back():
            add_to(claim, loan)
        cores -= sum(CORES.count(n) for p, n in claim.items() if isinstance(p, int))
        add_to(claim, first_to_call_in(self._running(), cores, nodes))
        return claim

    def _running(self) -> list[Borrower]:
        """Not one whose only tasks left are leaving."""
        held = ((job, units_of(job)) for job in self.borrowers() if goes_on(job))
        return [self._borrower(job, units) for job, units in held if units]

    def _borrower(self, job: Job, units: list[Unit]) -> Borrower:
        attempt = job.current
        loan = self._allocation.loan_of(job) if self._resizing.is_steady(job) else {}
        until = attempt.limit.expiration if job.duration else 0
        borrower = Borrower(job, self._confined(job, job.shape), units, loan, until)
        if not self._wants_more(job):
            borrower.most = 0
        elif job.template.nests:
            borrower.most = min(borrower.most, int(attempt.metrics.get(WANTED_NODES, 0)))
        return borrower

    def _newcomer(self, job: Job, minimum: Claim) -> Borrower:
        shape, until = self._confined(job, job.template.shape), self._ledger.now + job.duration
        units = units_in(minimum, shape)
        borrower = Borrower(job, shape, units, {}, until if job.duration else 0)
        # Task 0 goes to the lowest rank, so that has to be part of the minimum.
        borrower.lowest_rank = min(unit.rank for unit in units)
        keeps = job.template.elasticity.reclaimable_after and self._scheduler.timed_reservations()
        if job.template.nests or keeps:
            borrower.most = 0
        return borrower

    def _confined(self, job: Job, shape: Shape) -> Shape:
        return self._queues.shape_in(shape, self._queues.of(job).name)

    def _wants_more(self, job: Job) -> bool:
        attempt = job.current
        if attempt.resizing.growing or attempt.suspension:
            return False
        if job.template.starts_tasks and attempt.some_exited:
            staying = (shard for shard in attempt.shards.values() if not shard.leaving)
            if not all(shard.is_live for shard in staying):  # its workers are running out of work
                return False
        return not (job.template.elasticity.reclaimable_after and self._allocation.best())

    def _has_rested(self, job: Job) -> bool:
        resizing = job.current.resizing
        ready = resizing.changed_at
        if resizing.count or not job.template.nests:
            ready += self._interval
        if ready > self._ledger.now:
            self._ledger.timers.wake_by(ready, self._ledger.now)
        return ready <= self._ledger.now

    def _start(self, borrower: Borrower, minimum: ResourceSet, spare: FreeResources) -> ResourceSet:
        """With as much of its share as is free already."""
        size, least = borrower.size, borrower.size - len(borrower.gained)
        while size > least:
            shape = borrower.shape.smallest.sized(Count(size - least, size - least))
            if more := self._lend(borrower, shape.beside(n.rank for n in minimum.nodes), spare):
                return minimum.plus(more)
            size = borrower.size_within(size - 1)
        return minimum

    def _resize(self, borrower: Borrower, spare: FreeResources, may_grow: bool) -> None:
        """It grows only once all that it is to gain is free."""
        job, count = borrower.job, len(borrower.gained)
        if not ((borrower.taken or count) and self._resizing.is_steady(job)):
            return
        if borrower.taken:
            if borrower.is_forced or self._has_rested(job):
                self._resizing.take_back(job, borrower.leaving(), MANAGER)
        elif may_grow and self._has_rested(job):
            shape = self._confined(job, growth_shape(job, count))
            if more := self._lend(borrower, shape, spare):
                self._resizing.give(job, count, shape, more)
                self._protect(job)

    def _lend(self, borrower: Borrower, shape: Shape, spare: FreeResources) -> ResourceSet | None:
        """Only out of what it is to gain, since the rest is for others."""
        own, gained = spare.copy(), claim_of(borrower.gained)
        own.add({rank: surplus(spare[rank] - amount) for rank, amount in gained.items()}, -1)
        nodes = nodes_of(borrower.gained) & -1 << borrower.lowest_rank
        job, now = borrower.job, self._ledger.now
        if more := self._allocation.lend(job, shape, own, nodes, borrower.until, now):
            spare.add(more.claim, -1)
        return more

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
