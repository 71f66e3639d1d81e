"""The invariants of the core, for tests and simulations to check after every step."""

import math
from collections import Counter
from operator import attrgetter

from headrace.core.core import Core
from headrace.core.elastic.sizes import units_of_term
from headrace.core.execution.suspension import cores_of
from headrace.core.job import Job
from headrace.core.ledger import Step
from headrace.model.job import events
from headrace.model.job.fold import JobFold
from headrace.model.job.states import CLEANUP, DEPEND, INACTIVE, RUN, SCHED
from headrace.model.job.suspension import BY_TURN
from headrace.model.orders import Launch, PrefetchedLaunch

_ONCE = {
    *(events.Submit, events.Validate, events.Depend, events.Alloc),
    *(events.Start, events.Finish, events.Free, events.Clean),
}
_JOB_FIELDS = attrgetter(*(name for name in JobFold.__slots__ if name != "attempt"))


class InvariantChecker:
    """Sees only committed steps, so one checker follows an instance through its restarts."""

    def __init__(self) -> None:
        self._replayed: dict[int, JobFold] = {}
        self._active: set[int] = set()
        self._seen: set[tuple[int, str]] = set()
        self._launched_by: dict[tuple[int, int, int], str] = {}

    def after_step(self, core: Core, step: Step) -> None:
        self._replay(step)
        for job in (core.jobs | step.jobs).values():
            assert _folded(job) == _folded(self._replayed[job.id]), "replay differs from the job"
        self._active.update(step.jobs)
        self._active -= {key for key in step.jobs if self._replayed[key].state is INACTIVE}
        assert self._active == set(core.jobs), "memory must hold the active jobs and no others"
        for job in core.jobs.values():
            _check_waits_for_something(job)
            _check_terms(core, job)
        self._check_launches(core, step)
        _check_prefetch(core)
        check_resources(core)
        _check_users(core, step)
        _check_suspensions(core, step)
        for job, event in step.events:
            if isinstance(event, (events.Alloc, events.Grow)) and job.running:
                _check_groups(core, job)

    def _replay(self, step: Step) -> None:
        latest: dict[int, float] = {}
        for job, event in step.events:
            fold = self._replayed.setdefault(job.id, JobFold())
            assert fold.state is not INACTIVE, f"{event.name} came after clean"
            assert event.timestamp >= latest.get(job.id, fold.t_latest), "time went backwards"
            assert (job.id, event.name) not in self._seen, f"{event.name} came twice"
            if type(event) in _ONCE:
                self._seen.add((job.id, event.name))
            latest[job.id] = event.timestamp
            fold.apply(event.to_entry())  # as a restart would read it
        for job, exec_event in step.exec_events:
            self._replayed[job.id].apply_exec(exec_event.to_entry())

    def _check_launches(self, core: Core, step: Step) -> None:
        for rank, order in step.orders:
            if isinstance(order, PrefetchedLaunch):
                assert order.job in step.prefetch[rank], "a job was sent ahead off the record"
            elif isinstance(order, Launch):
                assert order.job not in core.prefetch.jobs, "a prefetched job was launched too"
                incarnation = core.nodes.known[rank].incarnation
                first = self._launched_by.setdefault((order.job, order.attempt, rank), incarnation)
                assert first == incarnation, "a launch went to two incarnations"


def _folded(fold: JobFold) -> tuple[object, object]:
    return _JOB_FIELDS(fold), fold.attempt and (fold.attempt.number, vars(fold.attempt))


def _check_waits_for_something(job: Job) -> None:
    if job.state is DEPEND:
        assert job.dependencies, "a job rests in DEPEND with no dependency"
    elif job.state is not SCHED:
        assert job.state in (RUN, CLEANUP), f"a job rests in {job.state}"
        assert job.attempt and job.attempt.holds_resources, (
            f"a job rests in {job.state} with no node"
        )


def _check_terms(core: Core, job: Job) -> None:
    if job.state is not RUN or not job.current.terms:
        return
    attempt, timers = job.current, core.timers
    owed = sum((term.pools for term in attempt.terms.values()), Counter[str]())
    assert owed <= Counter(dict(attempt.pools)), "a job is to give back units that it lacks"
    if core.resizing.is_steady(job) and (timers.next_due or math.inf) > core.now:
        late = (key for key, term in attempt.terms.items() if term.until <= core.now)
        kept = (attempt.terms[key].pools or units_of_term(job, key) for key in late)
        assert not any(kept), "a growth has outlasted its term"


def _check_groups(core: Core, job: Job) -> None:
    """For a job that has just started or grown."""
    grouping, known = job.shape.grouping, core.registry.known
    nodes = [known[rank] for rank in job.current.on_rank if rank in known]
    providers = {node.provider for node in nodes} - {None}
    assert grouping.span or len(providers) < 2, "a job was split without --span"
    most = 1
    for level, count in grouping.tiers:
        most *= count
        names = {core.registry.groups.with_provider(node).get(level) for node in nodes}
        assert None not in names, f"a job has a node that is in no {level}"
        assert len(names) <= most, f"a job lies in more than {most} of the level {level}"


def _check_users(core: Core, step: Step) -> None:
    if core.users.shares:
        core.users.shares.check_rates()
    if core.users.limits:
        grants = (job for job, e in step.events if isinstance(e, (events.Alloc, events.Grow)))
        core.users.limits.check(core.jobs.values(), grants)
    for pending in core.allocation.pending_queues():
        pending.check()


def _check_suspensions(core: Core, step: Step) -> None:
    """That suspended jobs keep their memory and GPUs, and no core, is for `check_resources`."""
    suspended = {job.id: job for job in core.running_jobs() if job.current.suspension}
    assert suspended == core.suspensions.jobs, "the scheduler is wrong about a suspension"
    assert suspended.keys().isdisjoint(core.prefetch.holding), "a suspended job has a follower"
    for job, event in step.events:
        if isinstance(event, events.Suspend) and event.by == BY_TURN:
            assert core.turns.slice_of(job), "a job without a time slice gave up its turn"
    waiters = core.turns.waiters()
    for job, event in step.events:
        if isinstance(event, events.Alloc) and job.running and core.turns.slice_of(job):
            for unit in cores_of(job):
                before = [other for other in waiters.get(unit, ()) if _gave_turn(other)]
                assert len(before) < core.turns.depth, "too many jobs take turns on a core"


def _gave_turn(job: Job) -> bool:
    return job.current.suspension is not None and job.current.suspension.by == BY_TURN


def _check_prefetch(core: Core) -> None:
    prefetch = core.prefetch
    entries = {key: entry for node in prefetch.by_rank.values() for key, entry in node.items()}
    assert entries.keys() == prefetch.jobs.keys(), "a prefetched job is on no node"
    for job in prefetch.jobs.values():
        stream, recalled = entries[job.id].stream, entries[job.id].recall
        assert job.state in (DEPEND, SCHED) and job.urgency, "a prefetched job may not start"
        assert not core.allocation.pending_of(job).is_in_line(job.id), "it is queued as well"
        assert recalled or stream.holders or not stream.flow, "it has no job to follow"
    for job_id, stream in prefetch.holding.items():
        assert job_id in core.registry.holders[stream.rank], "a stream's holder holds nothing"


def check_resources(core: Core) -> None:
    attempts = [job.current for job in core.running_jobs()]
    for attempt in attempts:
        assert set(attempt.on_rank) == {share.rank for share in attempt.holding.nodes}
    usable = core.registry.up - core.registry.drains.keys()
    core.scheduler.check([attempt.holding for attempt in attempts], usable)
