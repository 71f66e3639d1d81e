"""Decides who gets the cores that suspended jobs wait for, and has jobs take turns on them.

Before the scheduler runs, `set_cores_aside` keeps those cores from it. Afterwards `deal` gives them
to the jobs that wait, or to the heads of the queues where that is allowed. When a time slice has
ended, it also deals the cores of the jobs that ran in it. Slices end at multiples of their length,
so the jobs that stand in the way of a wide one all come to the end of their turn together.

A queued job starts on others' cores by trial (`_start_in_place_of`). The scheduler places it as it
does any job, so it starts only if its memory and GPUs fit beside those of the suspended jobs.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Set
from itertools import islice

from headrace.config.queue_rules import seconds_in
from headrace.config.settings import SchedulerConfig
from headrace.core.execution.suspension import Suspensions, cores_of
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.queues import Queues
from headrace.formats.jobid import JobID
from headrace.model.job.suspension import BY_PREEMPTION, BY_TURN
from headrace.model.resources.amount import CORES, Claim
from headrace.sched.interface import Grant
from headrace.sched.pauses import CoreId

_PAST_THE_END_SECONDS = 1e-5  # so that rounding cannot leave the step within the old slice

Waiters = dict[CoreId, list[Job]]


class Turns:
    def __init__(
        self,
        ledger: Ledger,
        allocation: Allocation,
        queues: Queues,
        registry: NodeRegistry,
        suspensions: Suspensions,
        config: SchedulerConfig,
        take_answers: Callable[[list[tuple[Job, Grant]]], None],
    ) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._pauses = allocation.scheduler.pauses
        self._queues = queues
        self._registry = registry
        self._suspensions = suspensions
        self._take_answers = take_answers
        self._usual_slice, self.depth = seconds_in(config.time_slice), config.slice_depth
        own = (rules.time_slice for rules in queues.rules.values())
        self._lengths = sorted({self._usual_slice if s is None else s for s in own} - {0.0})
        self._sliced: dict[int, Job] = {}  # those that have had resources
        self._dealt_in: list[float] = []  # which slice of each length
        self._waiters: Waiters = {}  # for one step
        self._still_offered: dict[int, Job] = {}
        self._timer_is_set = False
        self._moved = self.tried = False  # in this step: whether a job got cores, or had a trial

    def slice_of(self, job: Job) -> float:
        """0 if it takes no turns. One that has to keep a time could not if it did."""
        timing = job.template.timing
        if not self._lengths or timing.start_at or timing.finish_by or not job.shape.least.cores:
            return 0.0
        own = self._queues.of(job).time_slice
        return self._usual_slice if own is None else own

    def adopt(self, job: Job) -> None:
        if self._lengths and self.slice_of(job):
            self._sliced[job.id] = job

    def forget(self, job: Job) -> None:
        if self._sliced.pop(job.id, None):
            self._still_offered.pop(job.id, None)

    @property
    def in_use(self) -> bool:
        return bool(self._sliced or self._suspensions.jobs or self._pauses.aside)

    def set_cores_aside(self) -> None:
        self._waiters = self.waiters()
        self._set_aside(self._waiters)

    def end_step(self) -> bool:
        """Returns whether a job has got cores, after which others may."""
        moved, self._waiters = self._moved, {}
        self._moved = self.tried = False
        return moved

    def deal(self) -> None:
        now, waiting = self._ledger.now, self._suspensions.waiting()
        offered, self._still_offered = self._still_offered, {}
        if not (waiting or (self._sliced and self._allocation.best())):
            return
        offered = self._at_end_of_turn() or offered
        self._await_end_of_slice()
        if offered:
            # With room for more than two, a queued job must get in between the others' turns.
            due = [j for j in waiting if now - _since(j) > (self.depth - 1.5) * self.slice_of(j)]
            self._resume(due, offered)
        self._start_heads(offered, urgent_only=not offered)
        self._resume(waiting, offered)
        self._start_heads(offered)
        if self._moved:  # the scheduler sees only so many queued jobs, and more in the next step
            self._still_offered = offered

    def waiters(self) -> Waiters:
        by_core: Waiters = {}
        for job in self._suspensions.waiting():
            for core in cores_of(job):
                by_core.setdefault(core, []).append(job)
        return by_core

    def gives_turn_to(self, running: Job, suspended: Job) -> bool:
        suspension = suspended.current.suspension
        if suspension and suspension.by == BY_PREEMPTION and _outranks(running, suspended):
            return False
        return running.id in self._sliced and suspended.id in self._sliced

    def aside_for(self, head: Job) -> Claim:
        """What is set aside, and may go to this queued job all the same."""
        return _claim(self._open_to(head, self._pauses.aside, urgent_only=True))

    def make_way(self, head: Job, victims: Collection[Job]) -> None:
        """Suspends preemptible jobs if, and only as far as, a more urgent one then starts."""
        cores = self._open_to(head, _cores_of_all(victims) | self._pauses.aside, urgent_only=True)
        if self._allocation.would_fit(head, [_claim(cores)], self._ledger.now):
            note = f"it made way for the more urgent {JobID(head.id)}"
            self._start_in_place_of(head, victims, cores, BY_PREEMPTION, note)

    def _at_end_of_turn(self) -> dict[int, Job]:
        """Once in each slice, the jobs that have run since before it, the longest first."""
        now = self._ledger.now
        if (slices := [now // length for length in self._lengths]) == self._dealt_in:
            return {}
        self._dealt_in = slices
        over = (
            job
            for job in self._sliced.values()
            if self._suspensions.is_ready(job) and (length := self.slice_of(job))
            if job.current.running_since_resume // length != now // length
        )
        in_order = sorted(over, key=lambda job: (job.current.running_since_resume, job.id))
        return {job.id: job for job in in_order}

    def _await_end_of_slice(self) -> None:
        if self._sliced and not self._timer_is_set:
            now, self._timer_is_set = self._ledger.now, True
            end = min((now // length + 1) * length for length in self._lengths)
            self._ledger.timers.span_until(end + _PAST_THE_END_SECONDS, self._slice_ended)

    def _slice_ended(self) -> None:
        self._timer_is_set = False

    def _resume(self, jobs: Iterable[Job], offered: dict[int, Job]) -> None:
        """Each goes on if its cores are free, or in use by jobs whose turn is over."""
        suspensions, pauses = self._suspensions, self._pauses
        users = {core: job for job in offered.values() for core in cores_of(job)}
        left_over: set[CoreId] = set()
        for job in jobs:
            if not (job.current.suspension and self._registry.up >= job.current.on_rank.keys()):
                continue
            cores = cores_of(job)
            busy = cores - pauses.aside
            busy -= pauses.free_among(busy)
            in_the_way = {other.id: other for core in busy if (other := users.get(core))}
            if not (busy <= users.keys() and self._may_displace(job, in_the_way, offered)):
                continue
            for key in sorted(in_the_way):
                suspensions.pause(other := offered.pop(key))
                self._suspend(other, BY_TURN, f"it gave its turn to {JobID(job.id)}")
                left_over |= cores_of(other) - cores
            if not cores.isdisjoint(pauses.aside):
                pauses.set_aside(pauses.aside - cores)
            for core in cores:
                self._waiters[core].remove(job)
            suspensions.resume(job)
            self._moved = True
        if left_over:
            self._set_aside(left_over | pauses.aside)

    def _suspend(self, job: Job, by: str, note: str) -> None:
        self._suspensions.suspend(job, by, note)
        for core in cores_of(job):
            self._waiters.setdefault(core, []).append(job)

    def _may_displace(self, job: Job, others: dict[int, Job], offered: dict[int, Job]) -> bool:
        return all(
            key in offered and self._suspensions.is_ready(other) and self.gives_turn_to(other, job)
            for key, other in others.items()
        )

    def _start_heads(self, offered: dict[int, Job], urgent_only: bool = False) -> None:
        """No job goes ahead of a better one that could use the same nodes."""
        allocation, wanted, passed = self._allocation, 0, set[int]()
        while offered or self._pauses.aside:
            best = None
            for head in allocation.heads(self._ledger.now):
                if head.id not in passed and (best is None or allocation.precedes(head, best)):
                    best = head
            if best is None:
                return
            nodes = self._queues.nodes_for(best)
            if nodes & wanted or not self._start_head(best, offered, urgent_only):
                wanted |= nodes
                passed.add(best.id)

    def _start_head(self, head: Job, offered: dict[int, Job], urgent_only: bool) -> bool:
        """In the place of as few of the offered jobs, taken in order, as will do."""
        aside = self._open_to(head, self._pauses.aside, urgent_only)
        others = filter(self._suspensions.is_ready, offered.values() if self.slice_of(head) else ())
        gains = ((job, self._open_to(head, cores_of(job), urgent_only)) for job in others)
        useful = (pair for pair in gains if pair[1])
        seen: list[tuple[Job, set[CoreId]]] = []

        def cores_with(count: int) -> set[CoreId]:
            return aside.union(*(cores for _, cores in seen[:count]))

        def suffice(count: int) -> bool:
            claim = _claim(cores_with(count))
            return bool(claim) and self._allocation.would_fit(head, [claim], self._ledger.now)

        while not suffice(len(seen)):  # most jobs need one or two, however many there are
            if not (more := list(islice(useful, len(seen) + 1))):
                return False
            seen += more
        count = bisect_left(range(len(seen)), True, key=suffice)
        victims, note = [job for job, _ in seen[:count]], f"it gave its turn to {JobID(head.id)}"
        started = self._start_in_place_of(head, victims, cores_with(count), BY_TURN, note)
        for job in victims:
            if job.current.suspension:
                del offered[job.id]
        return started

    def _open_to(self, head: Job, cores: Iterable[CoreId], urgent_only: bool) -> set[CoreId]:
        """Those of these cores that the jobs which wait for them let a queued job have."""
        sliced, aside = bool(self.slice_of(head)), self._pauses.aside

        def is_open(core: CoreId) -> bool:
            jobs = self._waiters.get(core, ())
            takers = [job for job in jobs if sliced and job.id in self._sliced]
            if len(takers) + (core not in aside) >= self.depth:
                return False
            return all(_outranks(head, job) or (job in takers and not urgent_only) for job in jobs)

        return set(filter(is_open, cores))

    def _start_in_place_of(
        self, head: Job, victims: Collection[Job], cores: Set[CoreId], by: str, note: str
    ) -> bool:
        """It may have these cores, and any free ones. A victim that keeps all its own goes on."""
        suspensions, pauses, theirs = self._suspensions, self._pauses, _cores_of_all(victims)
        wanted = set(pauses.aside)
        for job in victims:
            suspensions.pause(job)
        self._set_aside((wanted | theirs) - cores)
        grant = self._allocation.start_now(head, self._ledger.now)
        pauses.set_aside(pauses.aside - theirs)
        for job in victims:
            if pauses.free_among(own := cores_of(job)) == own:
                suspensions.unpause(job)
            else:
                self._suspend(job, by, note)
                wanted |= own
        self._set_aside(wanted)
        if grant:
            self._take_answers([(head, grant)])
        started = bool(grant) or self._allocation.is_awaited(head)
        self._moved, self.tried = self._moved or started, True
        return started

    def _set_aside(self, cores: Iterable[CoreId]) -> None:
        up = self._allocation.scheduler.nodes_up()
        self._pauses.set_aside({core for core in cores if up >> core[0] & 1})


def _since(job: Job) -> float:
    return job.current.suspension.since if job.current.suspension else math.inf


def _outranks(job: Job, other: Job) -> bool:
    return (job.priority or 0) > (other.priority or 0)


def _cores_of_all(jobs: Iterable[Job]) -> set[CoreId]:
    return {core for job in jobs for core in cores_of(job)}


def _claim(cores: Iterable[CoreId]) -> Claim:
    counts = Counter(rank for rank, _ in cores)
    return {rank: CORES.one * count for rank, count in counts.items()}
