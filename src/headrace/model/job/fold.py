"""The fold from events to a job's state (RFC 21).

This is the only code that changes a job's state. The manager calls `fold` with each typed event as
it posts it. A restart and `replay` call `apply` with the entries of an eventlog, which reads each
into the same typed event and folds that. So a replay always gives the state that the live job had.
"""

from collections.abc import Callable
from typing import Any

from headrace.formats.tree import Tree, merged
from headrace.model.job import events
from headrace.model.job.attempt import Attempt
from headrace.model.job.eventlog import Event
from headrace.model.job.exec_events import ExecEvent, ShardEvent, TasksDone, TasksLost
from headrace.model.job.ordinary_run import EXEC_EVENTS, OrdinaryRun
from headrace.model.job.outcome import JobException
from headrace.model.job.states import (
    CLEANUP,
    DEPEND,
    INACTIVE,
    NEW,
    PRIORITY,
    RUN,
    SCHED,
    Result,
    State,
)

_RESULT_OF_EXCEPTION = {
    "cancel": Result.CANCELED,
    "timeout": Result.TIMEOUT,
    "timelimit": Result.TIMEOUT,
}
_NONE: dict[str, None] = {}  # shared, and so never changed
_COMPLETED, _FAILED = Result.COMPLETED, Result.FAILED


class JobFold:
    __slots__ = (
        "attempt",
        "bindings",
        "cause",
        "dependencies",
        "emitted",
        "exception",
        "exec_events",
        "flags",
        "memo",
        "priority",
        "promised",
        "sized",
        "state",
        "t_cleanup",
        "t_depend",
        "t_inactive",
        "t_latest",
        "t_priority",
        "t_run",
        "t_sched",
        "t_submit",
        "updates",
        "urgency",
        "userid",
    )

    def __init__(self) -> None:
        self.state: State = NEW
        self.userid = self.urgency = self.flags = self.exec_events = 0
        self.priority: int | None = None
        self.t_submit = self.t_latest = 0.0
        self.t_depend: float | None = None
        self.t_priority: float | None = None
        self.t_sched: float | None = None
        self.t_run: float | None = None
        self.t_cleanup: float | None = None
        self.t_inactive: float | None = None
        self.bindings: Tree | None = None  # what `submit` has beyond RFC 21's keys
        self.dependencies: dict[str, None] = _NONE  # an ordered set
        self.emitted: tuple[str, ...] = ()
        self.promised: tuple[str, ...] = ()
        self.cause: Tree | None = None  # the job that took this one down
        self.exception: JobException | None = None  # the first of the most severe
        self.memo: Tree | None = None
        self.updates: Tree | None = None  # jobspec paths to their new values
        self.sized: events.Sized | None = None  # the latest; `updates` go on top of it
        self.attempt: Attempt | None = None

    def apply(self, entry: Event) -> None:
        """Folds in an entry of the main eventlog. Entries of unknown names change nothing."""
        timestamp, name, context = entry
        kind = _MAIN_KINDS.get(name) if self.state is not INACTIVE else None
        self.fold((kind or events.MainEvent).read(timestamp, context or {}))

    def apply_exec(self, entry: Event) -> None:
        timestamp, name, context = entry
        self.fold_exec(_EXEC_KINDS.get(name, ExecEvent).read(timestamp, context or {}))

    def fold(self, event: events.MainEvent) -> None:
        if self.state is not INACTIVE:
            if handler := _OF_JOB.get(type(event)):
                handler(self, event)
            elif self.attempt and (of_attempt := _OF_ATTEMPT.get(type(event))):
                of_attempt(self.attempt, event)
        if event.timestamp > self.t_latest:
            self.t_latest = event.timestamp

    def fold_exec(self, event: ExecEvent) -> None:
        """The exec eventlog never changes the job's state (RFC 50)."""
        self.exec_events += 1
        if event.timestamp > self.t_latest:
            self.t_latest = event.timestamp
        if isinstance(event, ShardEvent) and (attempt := self.attempt):
            if isinstance(event, TasksDone):
                attempt.usage.add_tasks(event)
            elif isinstance(event, TasksLost):
                attempt.usage.add_lost(event)
            if event.attempt == attempt.number:
                attempt.on_shard_event(event)

    def request_changed(self) -> None:
        """A fold that knows the job's jobspec works out what it now asks for."""

    @property
    def started(self) -> bool:
        return self.attempt is not None and self.attempt.started

    @property
    def running(self) -> bool:
        """Whether it has resources, as opposed to waiting for its first or next attempt."""
        return self.attempt is not None and not self.attempt.outcome.requeued

    @property
    def fatal(self) -> JobException | None:
        exception = self.exception
        return exception if exception and exception.severity == 0 else None

    @property
    def stop_reason(self) -> JobException | None:
        """Why the attempt's tasks must end: the job's fatal exception, or the attempt's failure."""
        return self.fatal or (self.attempt.outcome.failure if self.attempt else None)

    @property
    def waitstatus(self) -> int | None:
        attempt = self.attempt
        return attempt.outcome.waitstatus if attempt and attempt.outcome.finished else None

    @property
    def result(self) -> Result | None:
        if self.state is not INACTIVE:
            return None
        if fatal := self.fatal:
            return _RESULT_OF_EXCEPTION.get(fatal.type, _FAILED)
        return _COMPLETED if self.waitstatus == 0 else _FAILED

    def _submit(self, event: events.Submit) -> None:
        self.t_submit, self.bindings = event.timestamp, event.bindings
        self.userid, self.urgency, self.flags = event.userid, event.urgency, event.flags

    def _validate(self, event: events.Validate) -> None:
        if self.state is NEW:
            self.state, self.t_depend = DEPEND, event.timestamp

    def _dependency_add(self, event: events.DependencyAdd) -> None:
        if self.dependencies is _NONE:
            self.dependencies = {}
        self.dependencies[event.description] = None

    def _dependency_remove(self, event: events.DependencyRemove) -> None:
        self.dependencies.pop(event.description, None)
        if not self.dependencies:
            self.dependencies = _NONE

    def _emit(self, event: events.Emit) -> None:
        self.emitted += (event.symbol,)

    def _promise(self, event: events.Promise) -> None:
        self.promised += (event.symbol,)

    def _depend(self, event: events.Depend) -> None:
        # Logs from before RFC 21 had `validate` go straight here.
        if self.state is DEPEND or self.state is NEW:
            self.state, self.t_priority = PRIORITY, self.t_priority or event.timestamp

    def _priority(self, event: events.Priority) -> None:
        self.priority = event.priority
        if self.state is PRIORITY:
            self.state, self.t_sched = SCHED, self.t_sched or event.timestamp

    def _reprioritize(self, event: events.MainEvent) -> None:
        if self.state is SCHED:
            self.state = PRIORITY

    def _urgency(self, event: events.Urgency) -> None:
        self.urgency = event.urgency
        self._reprioritize(event)

    def _jobspec_update(self, event: events.JobspecUpdate) -> None:
        # Never changed in place, so all the jobs of a submit can share their queue's defaults.
        self.updates = {**self.updates, **event.values} if self.updates else event.values
        self.request_changed()
        self._reprioritize(event)

    def _size(self, event: events.Sized) -> None:
        self.sized = event
        self.request_changed()

    def _alloc(self, event: events.Alloc) -> None:
        self.attempt = Attempt(event, self.attempt)
        if self.state is not CLEANUP:
            self.state, self.t_run = RUN, event.timestamp

    def _requeue(self, event: events.Requeue) -> None:
        if self.attempt and self.state is RUN:
            self.state = SCHED
            self.attempt.on_requeue(event)

    def _finish(self, event: events.Finish) -> None:
        if attempt := self.attempt:
            attempt.outcome.finished, attempt.outcome.waitstatus = True, int(event.status)
        if self.state is RUN:
            self.state, self.t_cleanup = CLEANUP, event.timestamp

    def _clean(self, event: events.Clean) -> None:
        self.state, self.t_inactive = INACTIVE, event.timestamp

    def _exception(self, event: events.ExceptionRaised) -> None:
        raised = JobException(str(event.type), int(event.severity), str(event.note))
        if self.exception is None or raised.severity < self.exception.severity:
            self.exception = raised
        if raised.severity == 0 and self.state is not CLEANUP:
            self.cause = event.cause
            self.state, self.t_cleanup = CLEANUP, event.timestamp

    def _memo(self, event: events.Memo) -> None:
        self.memo = merged(self.memo or {}, event.values)

    def _ordinary_run(self, run: OrdinaryRun) -> None:
        self.attempt, self.state, self.t_run = DeferredAttempt(run), INACTIVE, run.began
        self.t_cleanup = self.t_inactive = run.timestamp
        self.exec_events += EXEC_EVENTS


class DeferredAttempt(Attempt):
    """That of an `OrdinaryRun`. Few are ever looked at, so the first look folds its events."""

    def __init__(self, run: OrdinaryRun) -> None:
        self.run = run

    def __getattr__(self, name: str) -> Any:
        job = JobFold()
        for event in self.run.main_events:
            job.fold(event)
        for exec_event in self.run.exec_events:
            job.fold_exec(exec_event)
        self.__dict__, self.__class__ = vars(job.attempt), Attempt  # type: ignore[assignment]
        return getattr(self, name)


_OF_JOB: dict[type[events.MainEvent], Callable[[JobFold, Any], None]] = {
    events.Submit: JobFold._submit,
    events.Validate: JobFold._validate,
    events.DependencyAdd: JobFold._dependency_add,
    events.DependencyRemove: JobFold._dependency_remove,
    events.Depend: JobFold._depend,
    events.Priority: JobFold._priority,
    events.Urgency: JobFold._urgency,
    events.FluxRestart: JobFold._reprioritize,
    events.JobspecUpdate: JobFold._jobspec_update,
    events.Sized: JobFold._size,
    events.Alloc: JobFold._alloc,
    events.Realloc: JobFold._alloc,
    events.Requeue: JobFold._requeue,
    events.Emit: JobFold._emit,
    events.Promise: JobFold._promise,
    events.Finish: JobFold._finish,
    events.Clean: JobFold._clean,
    events.ExceptionRaised: JobFold._exception,
    events.Memo: JobFold._memo,
    OrdinaryRun: JobFold._ordinary_run,
}
_OF_ATTEMPT: dict[type[events.MainEvent], Callable[[Attempt, Any], None]] = {
    events.PrologStart: Attempt.on_prolog,
    events.PrologFinish: Attempt.on_prolog,
    events.EpilogStart: Attempt.on_epilog,
    events.EpilogFinish: Attempt.on_epilog,
    events.Start: Attempt.on_start,
    events.Metric: Attempt.on_metric,
    events.ResourceUpdate: Attempt.on_resource_update,
    events.GrowRequest: Attempt.on_grow_request,
    events.ShrinkRequest: Attempt.on_shrink_request,
    events.ShrinkConfirm: Attempt.on_shrink_confirm,
    events.ResizeLapse: Attempt.on_resize_lapse,
    events.Grow: Attempt.on_grow,
    events.Shrink: Attempt.on_shrink,
    events.Suspend: Attempt.on_suspend,
    events.ResumeRequest: Attempt.on_resume_request,
    events.Resume: Attempt.on_resume,
    events.Abort: Attempt.on_abort,
    events.Release: Attempt.on_release,
    events.Free: Attempt.on_free,
}
# Only the events that change something are read, so no other can make a replay fail.
_MAIN_KINDS = {kind.name: kind for kind in (*_OF_JOB, *_OF_ATTEMPT) if kind.name}
_EXEC_KINDS = {kind.name: kind for kind in ShardEvent.__subclasses__()}
