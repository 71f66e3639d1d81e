"""The fold from events to a job's state (RFC 21).

This is the only code that changes a job's state. The manager, a restart and `replay` all use it,
so replaying an eventlog always gives the state that the live job had.
"""

from collections.abc import Callable
from functools import partial

from headrace.formats import idset
from headrace.formats.duration import to_microseconds
from headrace.formats.tree import Tree, merged
from headrace.model.job.attempt import Attempt, JobException
from headrace.model.job.eventlog import Event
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

CANCELED_BEFORE_START = -128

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
        self.cause: Tree | None = None  # the job that took this one down
        self.exception: JobException | None = None  # the first of the most severe
        self.memo: Tree | None = None
        self.updates: Tree | None = None  # jobspec paths to their new values
        self.attempt: Attempt | None = None

    def apply(self, event: Event) -> None:
        """Folds in an event of the main eventlog. Events of unknown names change nothing."""
        timestamp, name, context = event
        handler = _HANDLERS.get(name)
        if handler and self.state is not INACTIVE:
            handler(self, timestamp, context or {})
        if timestamp > self.t_latest:
            self.t_latest = timestamp

    def apply_exec(self, event: Event) -> None:
        """Folds in an event of the exec eventlog, which never changes the state (RFC 50)."""
        timestamp, name, context = event
        self.exec_events += 1
        if timestamp > self.t_latest:
            self.t_latest = timestamp
        attempt = self.attempt
        if attempt is None or context is None:
            return
        if name == "shell.done":
            attempt.max_rss = max(attempt.max_rss or 0, context["max_rss"])
            attempt.cpu_time = to_microseconds((attempt.cpu_time or 0) + context["cpu_time"])
        if context.get("attempt", 1) == attempt.number:
            attempt.note(timestamp, name, context)

    @property
    def started(self) -> bool:
        return self.attempt is not None and self.attempt.started

    @property
    def running(self) -> bool:
        """Whether it has resources, as opposed to waiting for its first or next attempt."""
        return self.attempt is not None and not self.attempt.requeued

    @property
    def fatal(self) -> JobException | None:
        exception = self.exception
        return exception if exception and exception.severity == 0 else None

    @property
    def waitstatus(self) -> int | None:
        return self.attempt.waitstatus if self.attempt and self.attempt.finished else None

    @property
    def result(self) -> Result | None:
        if self.state is not INACTIVE:
            return None
        if fatal := self.fatal:
            return _RESULT_OF_EXCEPTION.get(fatal.type, _FAILED)
        return _COMPLETED if self.waitstatus == 0 else _FAILED

    def _submit(self, timestamp: float, context: Tree) -> None:
        self.t_submit = timestamp
        self.userid, self.urgency = context["userid"], context["urgency"]
        self.flags = context.get("flags", 0)
        self.bindings = context if len(context) > 4 else None

    def _validate(self, timestamp: float, context: Tree) -> None:
        if self.state is NEW:
            self.state, self.t_depend = DEPEND, timestamp

    def _dependency_add(self, timestamp: float, context: Tree) -> None:
        if self.dependencies is _NONE:
            self.dependencies = {}
        self.dependencies[context["description"]] = None

    def _dependency_remove(self, timestamp: float, context: Tree) -> None:
        self.dependencies.pop(context["description"], None)
        if not self.dependencies:
            self.dependencies = _NONE

    def _emit(self, timestamp: float, context: Tree) -> None:
        self.emitted += (context["symbol"],)

    def _depend(self, timestamp: float, context: Tree) -> None:
        # Logs from before RFC 21 had `validate` go straight here.
        if self.state is DEPEND or self.state is NEW:
            self.state, self.t_priority = PRIORITY, self.t_priority or timestamp

    def _priority(self, timestamp: float, context: Tree) -> None:
        self.priority = context["priority"]
        if self.state is PRIORITY:
            self.state, self.t_sched = SCHED, self.t_sched or timestamp

    def _reprioritize(self, timestamp: float, context: Tree) -> None:
        if self.state is SCHED:
            self.state = PRIORITY

    def _urgency(self, timestamp: float, context: Tree) -> None:
        self.urgency = context["urgency"]
        self._reprioritize(timestamp, context)

    def _jobspec_update(self, timestamp: float, context: Tree) -> None:
        # Never changed in place, so all the jobs of a submit can share their queue's defaults.
        self.updates = {**self.updates, **context} if self.updates else context
        self._reprioritize(timestamp, context)

    def _alloc(self, timestamp: float, context: Tree) -> None:
        self.attempt = Attempt(context, self.attempt)
        if self.state is not CLEANUP:
            self.state, self.t_run = RUN, timestamp

    def _abort(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            self.attempt.failure = JobException(str(context["type"]), 0, str(context["note"]))

    def _requeue(self, timestamp: float, context: Tree) -> None:
        if self.attempt and self.state is RUN:
            attempt, self.state = self.attempt, SCHED
            attempt.requeued, attempt.waitstatus = True, int(context["status"])
            attempt.free_repeats += bool(context.get("free"))
            attempt.not_before = context.get("not_before", 0.0)
            attempt.release(timestamp)
            attempt.epilog_seconds += context.get("epilog_seconds", 0.0)

    def _resource_update(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            self.attempt.expiration = context["expiration"]

    def _start(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            self.attempt.started = True

    def _finish(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            self.attempt.finished, self.attempt.waitstatus = True, int(context["status"])
        if self.state is RUN:
            self.state, self.t_cleanup = CLEANUP, timestamp

    def _release(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            shards = [context["cell"]] if "cell" in context else None
            if not (shards or context["final"]):
                shards = idset.parse(context["ranks"])
            self.attempt.release(timestamp, shards)
            self.attempt.epilog_seconds += context.get("epilog_seconds", 0.0)

    def _resize_request(self, timestamp: float, context: Tree, kind: str) -> None:
        if self.attempt:
            self.attempt.request(timestamp, kind, context)

    def _grow(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            self.attempt.grow(timestamp, context)

    def _shrink(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            self.attempt.shrink(timestamp)
            self.attempt.epilog_seconds += context.get("epilog_seconds", 0.0)

    def _shrink_confirm(self, timestamp: float, context: Tree) -> None:
        if self.attempt and self.attempt.resize:
            self.attempt.resize["confirmed"] = True

    def _metric(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            self.attempt.metrics |= context

    def _mark(self, timestamp: float, context: Tree, flag: str, value: bool | None) -> None:
        if self.attempt:
            setattr(self.attempt, flag, value)

    def _free(self, timestamp: float, context: Tree) -> None:
        if self.attempt:
            self.attempt.freed = True

    def _clean(self, timestamp: float, context: Tree) -> None:
        self.state, self.t_inactive = INACTIVE, timestamp

    def _exception(self, timestamp: float, context: Tree) -> None:
        raised = JobException(
            str(context["type"]), int(context["severity"]), str(context.get("note", ""))
        )
        if self.exception is None or raised.severity < self.exception.severity:
            self.exception = raised
        if raised.severity == 0 and self.state is not CLEANUP:
            self.cause = context.get("cause")
            self.state, self.t_cleanup = CLEANUP, timestamp

    def _memo(self, timestamp: float, context: Tree) -> None:
        self.memo = merged(self.memo or {}, context)


_HANDLERS: dict[str, Callable[[JobFold, float, Tree], None]] = {
    "submit": JobFold._submit,
    "validate": JobFold._validate,
    "dependency-add": JobFold._dependency_add,
    "dependency-remove": JobFold._dependency_remove,
    "depend": JobFold._depend,
    "priority": JobFold._priority,
    "urgency": JobFold._urgency,
    "flux-restart": JobFold._reprioritize,
    "jobspec-update": JobFold._jobspec_update,
    "alloc": JobFold._alloc,
    "realloc": JobFold._alloc,
    "abort": JobFold._abort,
    "requeue": JobFold._requeue,
    "emit": JobFold._emit,
    "resource-update": JobFold._resource_update,
    "prolog-start": partial(JobFold._mark, flag="in_prolog", value=True),
    "prolog-finish": partial(JobFold._mark, flag="in_prolog", value=False),
    "epilog-start": partial(JobFold._mark, flag="in_epilog", value=True),
    "epilog-finish": partial(JobFold._mark, flag="in_epilog", value=False),
    "grow-request": partial(JobFold._resize_request, kind="grow"),
    "shrink-request": partial(JobFold._resize_request, kind="shrink"),
    "shrink-confirm": JobFold._shrink_confirm,
    "grow": JobFold._grow,
    "shrink": JobFold._shrink,
    "resize-lapse": partial(JobFold._mark, flag="resize", value=None),
    "metric": JobFold._metric,
    "start": JobFold._start,
    "finish": JobFold._finish,
    "release": JobFold._release,
    "free": JobFold._free,
    "clean": JobFold._clean,
    "exception": JobFold._exception,
    "memo": JobFold._memo,
}


def returncode_of(result: Result | None, waitstatus: int | None) -> int | None:
    """The exit code, or minus the signal. Only a job that completed has 0."""
    if result is None:
        return None
    if waitstatus:
        return -(waitstatus & 0x7F) or waitstatus >> 8
    if result is _COMPLETED:
        return 0
    return CANCELED_BEFORE_START if result is Result.CANCELED and waitstatus is None else 1


def exit_code_of(returncode: int) -> int:
    """The status with which a command that waited for the job exits."""
    if returncode >= 0:
        return returncode
    return 1 if returncode == CANCELED_BEFORE_START else 128 - returncode
