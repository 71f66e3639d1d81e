"""The manager's side of the scheduler interface.

The whole queue is kept here. The scheduler sees only the best `queue-depth` jobs of each queue,
so the cost of a decision does not grow with the rest, and a job that outranks one of them takes
its place. Of the rest, it is offered those that could start at once (`_offer`).

Each step calls `answers`. That makes a request for each of the best jobs (`_ask`), runs the
scheduler, matches its answers to jobs (`_accept`), and repeats until no more answers come. The
scheduler knows only the ids of requests and grants, and this module maps them to jobs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from itertools import count

from headrace.config.queue_rules import QueueRules, seconds_in
from headrace.config.settings import SchedulerConfig
from headrace.core.elastic.sizes import wanted_growth
from headrace.core.job import Job
from headrace.core.queue.lookahead import CouldStart, startable
from headrace.core.queue.order import Order, start_at_of
from headrace.core.queue.pending import PendingQueue
from headrace.core.queue.queues import Queues
from headrace.core.users.headroom import Headroom
from headrace.core.users.limits import UserLimits
from headrace.core.users.users import Users
from headrace.model.job.states import DEPEND
from headrace.model.resources.amount import Claim, Place, amount_of
from headrace.model.resources.rset import ResourceSet, without_cores
from headrace.model.resources.shape import Shape
from headrace.sched.free import FreeResources
from headrace.sched.interface import (
    Answer,
    Deferral,
    Denial,
    Grant,
    NodeSpec,
    Promise,
    ResourceRequest,
)
from headrace.sched.scheduler import Scheduler

# Jobs with a time to start at have a pending queue of their own, with no limit on its depth. Its
# name is their queue's with this in front, which no real name has.
_TIMED = " "


class Allocation:
    def __init__(
        self, scheduler: Scheduler, queues: Queues, users: Users, config: SchedulerConfig
    ) -> None:
        self.scheduler = scheduler
        self._queues = queues
        self._depth = config.queue_depth or 2**63
        self._shares, self._limits = shares, limits = users.shares, users.limits
        self.order = order = Order(seconds_in(config.aging), shares.account_of if shares else None)
        self._key, allows = order.key, limits.allows if limits else None
        scheduler.is_ranked = shares is not None
        if limits:
            scheduler.heed_limits(lambda key, claim: limits.is_clear(self._asked[key], claim))
        self._request_ids = count(1)
        self._pending: dict[str, PendingQueue] = defaultdict(lambda: PendingQueue(order, allows))
        self._asked: dict[int, Job] = {}  # by request id
        self._request_of: dict[int, int] = {}  # these two by job id
        self._grant_of: dict[int, int] = {}
        self._looking_ahead = False  # whether that is to go on in the next step
        self.prefetched: dict[int, Job] = {}  # these wait at an agent, and so in no queue
        self.suspended: dict[int, Job] = {}
        self.partial_frees = 0  # how often a job has given back only a part of what it held

    def hello(self, nodes: Iterable[NodeSpec], jobs: Iterable[Job]) -> None:
        running = [job for job in jobs if job.running]
        self.scheduler.hello(nodes, [self._grant(job, job.current.holding) for job in running])
        for job in running:
            if job.current.suspension:
                self.suspended[job.id] = job
                self.expect_end(job, 0.0)
            elif job.current.minimum:
                self.set_minimum(job)

    def enqueue(self, job: Job) -> None:
        """Queues a job or its growth, or requeues it after a change. A held job stays out."""
        pending = self.withdraw(job)
        is_wanted = job.priority or (job.state is DEPEND and job.urgency and start_at_of(job))
        if is_wanted and job.id not in self.prefetched and job.id not in self.suspended:
            pending.add(job)

    def enqueue_new(self, job: Job) -> None:
        if job.priority:
            self.pending_of(job).add(job)

    def withdraw(self, job: Job) -> PendingQueue:
        (pending := self.pending_of(job)).discard(job)
        if request_id := self._request_of.pop(job.id, 0):
            del self._asked[request_id]
            self.scheduler.cancel(request_id)
            if self._limits:
                self._limits.note_promise(job, {})
        return pending

    def withdraw_stopped(self) -> None:
        for job in list(self._asked.values()):
            if self._queues.stopper_of(self._queues.of(job)) is not None:
                self.enqueue(job)

    def nodes_changed(self) -> None:
        for pending in self._pending.values():
            pending.take_back_deferred()

    def compact(self) -> None:
        for pending in self._pending.values():
            pending.compact()

    def best(self) -> Job | None:
        """The job at the head of all the queues."""
        heads = filter(None, map(PendingQueue.head, self._pending.values()))
        return min(heads, key=self._key, default=None)

    def queue_heads(self) -> list[Job]:
        """The first job of each started queue, best first, leaving out those with a --start-at."""
        heads = (
            pending.head()
            for name, pending in self._pending.items()
            if not name.startswith(_TIMED)
            and self._queues.stopper_of(self._queues.rules.get(name) or QueueRules()) is None
        )
        return sorted(filter(None, heads), key=self._key)

    def timed(self) -> list[Job]:
        """The jobs in line that have a --start-at, in no order."""
        timed = (pending for name, pending in self._pending.items() if name.startswith(_TIMED))
        return [job for each in timed for job in each.in_line()]

    def next_start_at(self) -> float:
        return min(map(start_at_of, self.timed()), default=math.inf)

    def timed_reservations(self) -> list[tuple[Job, float, Claim]]:
        """When and where those jobs will start, if that is known."""
        return [(self._asked[h.id], h.start, h.claim) for h in self.scheduler.timed_reservations()]

    def reserved_start(self, job: Job) -> float | None:
        """Infinity if it depends on jobs without a limit."""
        return self.scheduler.reserved_start(self._request_of.get(job.id, 0))

    def is_asked(self, job: Job) -> bool:
        return job.id in self._request_of

    def reserved_before(self, time: float, places: Set[Place]) -> list[Job]:
        return [self._asked[key] for key in self.scheduler.reserved_before(time, places)]

    def eligible(self) -> Iterator[Job]:
        """Every queued job that only lacks resources, in no order."""
        jobs = self._in_started_queues()
        return self._limits.within(jobs) if self._limits else jobs

    def _in_started_queues(self) -> Iterator[Job]:
        for name, pending in self._pending.items():
            if self._queues.stopper_of(self._queues.rules.get(name) or QueueRules()) is None:
                for jobs in (pending.asked, pending.deferred, *(e.jobs for e in pending.lanes())):
                    yield from jobs.values()

    def pending_queues(self) -> list[PendingQueue]:
        return list(self._pending.values())

    def outranks(self, job: Job) -> bool:
        best = self.best()
        return best is not None and self.precedes(best, job)

    def precedes(self, job: Job, other: Job) -> bool:
        return self._key(job) < self._key(other)

    def estimate(self, job: Job, now: float) -> float | None:
        request_id = self._request_of.get(job.id)
        return self.scheduler.estimate(request_id, now) if request_id else None

    @property
    def has_news(self) -> bool:
        """Whether asking for answers again might give some."""
        if self._limits and (self._limits.gained or self._limits.released):
            return True
        news = self.scheduler.dirty or self._looking_ahead
        return news and bool(self._asked) and not self.scheduler.fault

    def is_awaited(self, job: Job) -> bool:
        """Whether it only waits for malleable jobs to give back what has been promised to it."""
        return self.scheduler.is_awaiting_loans(self._request_of.get(job.id, 0))

    def awaited(self) -> list[tuple[Job, Claim]]:
        """Those jobs, each with what it has been promised."""
        return [(self._asked[key], claim) for key, claim in self.scheduler.awaited_claims().items()]

    def heads(self, now: float) -> list[Job]:
        jobs = (self._asked[request_id] for request_id in self.scheduler.heads(now))
        return [job for job in jobs if not job.running]

    def would_fit(self, job: Job, freed: list[Claim], now: float) -> bool:
        return job.id not in self._request_of or self.scheduler.would_fit(
            self._request_of[job.id], freed, now
        )

    def assume(self, job: Job, resources: ResourceSet) -> None:
        """The job holds these, though the scheduler was never asked."""
        self.scheduler.assume(self._grant(job, resources))

    def pass_on(self, job: Job, heir: Job) -> None:
        """The job's grant is now the heir's, which the scheduler need not know."""
        self._grant_of[heir.id] = self._grant_of.pop(job.id)

    def has_grant(self, job: Job) -> bool:
        return job.id in self._grant_of

    def free(self, job: Job, part: ResourceSet, final: bool) -> None:
        if job.id not in self._grant_of:  # it was passed on
            return
        if job.id in self.suspended:
            part = part._replace(nodes=without_cores(part.nodes))
            if final:
                del self.suspended[job.id]
        self.scheduler.free(self._grant_id(job), part, final)
        self._note_loan(job)
        self.partial_frees += not final
        if final:
            del self._grant_of[job.id]

    def pause(self, job: Job, part: ResourceSet) -> None:
        """Frees this part. The job keeps the rest for nobody knows how long, loans included."""
        if job.current.minimum:
            self.set_minimum(job, job.current.holding.claim)
        self.scheduler.free(self._grant_id(job), part, final=False)
        self.expect_end(job, 0.0)

    def unpause(self, job: Job, part: ResourceSet) -> None:
        self.scheduler.pauses.regain(self._grant_id(job), part)
        self.set_expiration(job, job.current.limit.expiration)
        if job.current.minimum:
            self.set_minimum(job)

    def start_now(self, job: Job, now: float) -> Grant | None:
        """For one of the `heads`."""
        for answer in self.scheduler.start_now(self._request_of[job.id], now):
            self._accept(answer)
            if self._limits:
                self._follow_limits(self._limits)
            return answer if isinstance(answer, Grant) else None
        return None

    def set_expiration(self, job: Job, expiration: float) -> None:
        self.expect_end(job, expiration if job.duration and not job.current.suspension else 0.0)

    def expect_end(self, job: Job, time: float) -> None:
        self.scheduler.set_expiration(self._grant_id(job), time)

    def expected_end(self, job: Job) -> float:
        return self.scheduler.expected_end(self._grant_id(job))

    def lend(
        self, job: Job, shape: Shape, spare: FreeResources, nodes: int, until: float, now: float
    ) -> ResourceSet | None:
        if self._limits and not self._limits.allows_loan(job, shape):
            return None
        nodes &= self.nodes_to_lend(shape, until, now)
        loan = self.scheduler.lend(self._grant_id(job), shape, spare, nodes)
        if loan and self._limits:
            self._limits.grant(job, loan)
            self._note_loan(job)
        return loan

    def nodes_to_lend(self, shape: Shape, until: float, now: float) -> int:
        nodes = self.scheduler.nodes_usable(shape, now, max(until - now, 0))
        for other in self.suspended.values():  # a loan of its cores could not be called in by id
            nodes &= ~sum(1 << rank for rank in other.current.on_rank)
        return nodes

    def headroom(self) -> Headroom:
        return Headroom(self._limits, self._queues)

    def keep(self, job: Job, claim: Claim) -> None:
        self.scheduler.keep(self._grant_id(job), claim)

    def loan_of(self, job: Job) -> Claim:
        return self.scheduler.loan_of(self._grant_id(job))

    def minimum_of(self, job: Job) -> Claim:
        return self.scheduler.minimum_of(self._grant_of.get(job.id, 0))

    def set_minimum(self, job: Job, minimum: Claim | None = None) -> None:
        """What the job cannot be made to give back. By default, what it was started with."""
        own: Claim = {rank: amount_of(*n) for rank, *n in job.current.minimum or ()}
        self.scheduler.set_minimum(self._grant_id(job), minimum or own)
        self._note_loan(job)

    def _note_loan(self, job: Job) -> None:
        if self._limits and job.template.elasticity.malleable:
            self._limits.note_loan(job, self.loan_of(job))

    def answers(self, now: float, least_priority: int = 0) -> Iterator[tuple[Job, Grant | str]]:
        """Jobs with their grants, or with the reason why they will never get one."""
        if least_priority:
            for job in [job for job in self._asked.values() if _is_below(job, least_priority)]:
                self.enqueue(job)
        if self._shares and self._shares.is_ranking_due:
            self.scheduler.unreserve_overtaken()
            if self._shares.rank():
                self._reorder()
        run = 1  # how many of a lane to offer at once; it doubles for as long as they start
        while True:
            if not (answers := self._decide(now, least_priority)):
                self._offer(now, least_priority, run)
                if not (self._asked and (answers := self.scheduler.schedule(now))):
                    return
                run = min(2 * run, self._depth)
            for answer in answers:
                job = self._accept(answer)
                if isinstance(answer, Grant | Denial):
                    yield job, answer if isinstance(answer, Grant) else answer.reason
            self._look_again()

    def _reorder(self) -> None:
        for pending in self._pending.values():
            pending.reorder()
        self.scheduler.reorder({key: self._key(job) for key, job in self._asked.items()})

    def _follow_limits(self, limits: UserLimits) -> None:
        """Asks no longer for what a user may not have now, and again for what one may."""
        if limits.gained:
            for job in [job for job in self._asked.values() if job.userid in limits.gained]:
                if not limits.allows(job) or (limits.is_cut(job) and not self.is_awaited(job)):
                    self.enqueue(job)
        if limits.released and self.scheduler.awaited_places():
            self.scheduler.mark_dirty()
        for userid in limits.released:
            for pending in self._pending.values():
                pending.unpark(userid)
        limits.gained.clear()
        limits.released.clear()

    def _decide(self, now: float, least_priority: int) -> list[Answer]:
        scheduler = self.scheduler
        if self._limits:
            self._follow_limits(self._limits)
        if scheduler.dirty:
            for pending in self._pending.values():
                if pending.offered:
                    self._retract(pending)
        self._ask(now, least_priority)
        if not (self._asked and scheduler.dirty):
            return []
        if scheduler.reorders:  # it may prefer these to the first ones, so it gets them together
            self._look_again()
            self._offer(now, least_priority, 1)
        self._look_again()
        return scheduler.schedule(now)

    def _look_again(self) -> None:
        for pending in self._pending.values():
            pending.unseen = len(pending.likenesses)

    def _offer(self, now: float, least_priority: int, run: int) -> None:
        """Asks for jobs beyond the queue depth that could start now, up to that depth again."""
        scheduler, self._looking_ahead = self.scheduler, False
        free_cores = scheduler.free_cores() if scheduler.backfills else 0
        for name, pending in self._pending.items():
            if not (pending.unseen and pending.asked and (free_cores or pending.coreless)):
                continue
            rules = self._queues.rules.get(name) or QueueRules()
            self._retract(pending)
            could_start = self._start_test(rules, now)
            users = self._depth if scheduler.reorders else 1
            for first in startable(pending, could_start, free_cores, users):
                job, lane = first, pending.behind[first.id]
                for _ in range(min(run, self._depth - len(pending.offered))):
                    if job.duration != first.duration or _is_below(job, least_priority):
                        break
                    pending.offer(job)
                    self._request(job, rules, now)
                    if not lane.jobs:
                        break
                    job = lane.head if lane.head.duration == first.duration else lane.shortest()
            self._looking_ahead |= pending.unseen > 0

    def _retract(self, pending: PendingQueue) -> None:
        unseen = pending.unseen
        for job in list(pending.offered.values()):
            if not self.is_awaited(job):
                self.enqueue(job)
        pending.unseen = unseen

    def _start_test(self, rules: QueueRules, now: float) -> CouldStart:
        test = self.scheduler.start_test(now)
        return lambda job, seconds: test(self._request_for(job, seconds, rules, now))

    def _accept(self, answer: Answer) -> Job:
        job = self._asked[answer.id]
        if self._limits:
            self._limits.note_promise(job, answer.claim if isinstance(answer, Promise) else {})
        if isinstance(answer, Promise):
            return job
        del self._asked[answer.id]
        self.pending_of(job).discard(job)
        del self._request_of[job.id]
        if self._limits and isinstance(answer, Grant):
            self._limits.grant(job, answer.resources)
        if isinstance(answer, Deferral):
            self.pending_of(job).deferred[job.id] = job
        elif isinstance(answer, Grant) and not job.running:
            self._grant_of[job.id] = answer.id
        elif isinstance(answer, Grant):
            self.scheduler.merge(self._grant_id(job), answer)
            if job.current.minimum:
                self.set_minimum(job)
        return job

    def _ask(self, now: float, least_priority: int) -> None:
        """Brings the best jobs of each queue before the scheduler."""
        # With no core free, those behind the head would most likely be prefetched unanswered.
        most = 1 if self.prefetched and not self.scheduler.free_cores() else self._depth
        for name, pending in self._pending.items():
            rules = self._queues.rules.get(name.removeprefix(_TIMED)) or QueueRules()
            if self._queues.stopper_of(rules) is not None:
                continue
            depth = math.inf if name.startswith(_TIMED) else most
            while job := pending.best_behind():
                worst = None
                if least_priority and _is_below(job, least_priority):
                    break
                full = len(pending.asked) - len(pending.offered) >= depth
                if full and not (worst := pending.outranked()):
                    break
                pending.promote(job)
                if worst:
                    self.enqueue(worst)
                self._request(job, rules, now)

    def _request(self, job: Job, rules: QueueRules, now: float) -> None:
        request = self._request_for(job, job.duration, rules, now)
        self._asked[request.id], self._request_of[job.id] = job, request.id
        self.scheduler.alloc(request)

    def _request_for(
        self, job: Job, seconds: float, rules: QueueRules, now: float
    ) -> ResourceRequest:
        shapes = job.shapes
        if job.running:
            seconds = seconds and max(job.current.limit.expiration - now, 1.0)
            shapes = (wanted_growth(job),)
        elif job.template.elasticity.malleable:
            shapes = (shapes[0].seed,)
        elif job.attempt:
            shapes = tuple(
                s.grouped(rejoins=True) if s.grouping.is_split_at_will else s for s in shapes
            )
        first, *others = (self._queues.shape_in(shape, rules.name) for shape in shapes)
        if self._limits:
            first, *others = (self._limits.cut(job, shape) for shape in (first, *others))
        return ResourceRequest(
            *(job.id, job.userid, job.priority or 0, job.t_submit, seconds),
            rules.parent or rules.name,
            next(self._request_ids),
            first,
            self._key(job),
            tuple(others),
            start_at_of(job),
            job.state is DEPEND,
        )

    def _grant_id(self, job: Job) -> int:
        return self._grant_of[job.id]

    def _grant(self, job: Job, resources: ResourceSet) -> Grant:
        self._grant_of[job.id] = grant_id = next(self._request_ids)
        return Grant(grant_id, resources if job.duration else resources._replace(expiration=0.0))

    def pending_of(self, job: Job) -> PendingQueue:
        name = self._queues.of(job).name if self._queues.named else ""
        return self._pending[_TIMED + name if start_at_of(job) else name]


def _is_below(job: Job, priority: int) -> bool:
    return (job.priority or 0) < priority and not start_at_of(job)
