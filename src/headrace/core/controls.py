"""What a user may do to an active job. A refusal comes before any change."""

import re
from collections.abc import Iterable
from signal import NSIG

from headrace.core.elastic.resizing import Resizing
from headrace.core.execution.attempts import Execution
from headrace.core.execution.prefetch import Prefetch
from headrace.core.execution.suspension import Suspensions
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.nodes.allocation_ends import AllocationEnds
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.order import start_at_of
from headrace.core.queue.queues import Queues
from headrace.core.timing.preemption import Preemption
from headrace.core.workflow.rule_sets import RuleSets
from headrace.core.workflow.workflows import Workflows
from headrace.errors import RefusedError
from headrace.formats import duration
from headrace.formats.tree import Tree
from headrace.model.job import events
from headrace.model.job.states import CLEANUP, RUN, SCHED
from headrace.model.job.urgency import parse_urgency
from headrace.model.jobspec.check import check_duration, check_json, check_os_text
from headrace.model.jobspec.rules import BUILT_IN_METRICS
from headrace.model.jobspec.updates import (
    BANK_PATH,
    DURATION_PATH,
    NAME_PATH,
    PROJECT_PATH,
    QUEUE_PATH,
    limit_path,
)

_EXCEPTION_TYPE = re.compile(r"[^\s=]+")
_MOST_METRICS = 100
_UPDATABLE = (DURATION_PATH, NAME_PATH, QUEUE_PATH, PROJECT_PATH, BANK_PATH)


class Controls:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        execution: Execution,
        prefetch: Prefetch,
        allocation: Allocation,
        queues: Queues,
        resizing: Resizing,
        preemption: Preemption,
        rule_sets: RuleSets,
        ends: AllocationEnds,
        workflows: Workflows,
        suspensions: Suspensions,
    ) -> None:
        self.grow, self.shrink = resizing.grow, resizing.shrink
        self.cancel_growth, self.shrink_pools = resizing.cancel_growth, resizing.shrink_pools
        self.confirm_shrink = resizing.confirm
        self.requeue = preemption.requeue
        self.suspend, self.resume = suspensions.suspend_by_hand, suspensions.resume_by_hand
        self.fail_attempt = ends.fail_attempt
        self._rule_sets = rule_sets
        self._workflows = workflows
        self._allocation = allocation
        self._queues = queues
        self._prefetch = prefetch
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._execution = execution

    def raise_exception(self, job: Job, kind: str, severity: int, note: str, userid: int) -> None:
        if not 0 <= severity <= 7:
            raise RefusedError(f"severity must be 0 (fatal) to 7, not {severity}")
        if not _EXCEPTION_TYPE.fullmatch(kind):
            raise RefusedError(f"an exception's type must be one word without '=', not {kind!r}")
        self._require_recalled(job)
        self._lifecycle.raise_exception(job, kind, note, severity=severity, userid=userid)

    def cancel_each(self, ids: Iterable[int], note: str, userid: int) -> None:
        """Passes over those that have ended or are ending. Those that never ran share events."""
        ledger, pattern = self._ledger, list[events.MainEvent]()
        for job_id in ids:
            if not (job := ledger.jobs.get(job_id)) or job.fatal:
                continue
            ends_at_once = not job.attempt and job.t_latest <= ledger.now
            if ends_at_once and pattern:
                self._require_recalled(job)
                self._lifecycle.end_like(job, pattern)
                continue
            start = len(ledger.step.posted)
            self.raise_exception(job, "cancel", 0, note, userid)
            if ends_at_once:
                pattern = [
                    event for _, event in ledger.step.posted[start : start + 2]
                ]  # to `clean`

    def set_urgency(self, job: Job, urgency: int, userid: int) -> None:
        if job.state in (RUN, CLEANUP):
            raise RefusedError("the job has its resources, so its urgency no longer matters")
        self._require_recalled(job)
        self._ledger.post(job, events.Urgency(userid, parse_urgency(urgency)))
        self._workflows.urgency_changed(job)
        self._lifecycle.advance(job)

    def add_memo(self, job: Job, memo: Tree) -> None:
        check_json(memo, "memo")
        self._ledger.post(job, events.Memo(memo))

    def add_metrics(self, job: Job, values: dict[str, float]) -> None:
        if not job.running:
            raise RefusedError("only a running job has metrics")
        for name in values:
            if not re.fullmatch(r"[\w.-]{1,64}", name) or name in BUILT_IN_METRICS:
                raise RefusedError(
                    f"{name!r} cannot be a metric's name; it is built in, or no word"
                )
        if len(job.current.metrics | values) > _MOST_METRICS:
            raise RefusedError(f"a job may have {_MOST_METRICS} metrics at most")
        self._ledger.post(job, events.Metric(values))
        self._rule_sets.on_metric(job, values)

    def signal(self, job: Job, number: int) -> None:
        if not 0 < number < NSIG:
            raise RefusedError(f"{number} is not a signal")
        if not (job.running and job.current.live) or (
            job.current.scripts.in_prolog and not job.current.started_count
        ):
            raise RefusedError("the job is not running; to end a pending job, cancel it")
        self._execution.dispatch.signal(job, number)

    def update(self, job: Job, updates: Tree) -> None:
        """Applies all the updates or none."""
        if job.state is CLEANUP:
            raise RefusedError("the job is ending and cannot be updated")
        if not updates:
            raise RefusedError("there is nothing to update")
        for path, value in updates.items():
            self._check_update(job, path, value)
        self._require_recalled(job)
        if QUEUE_PATH in updates or DURATION_PATH in updates:
            self._check_limits(job, updates)
        if NAME_PATH in updates:
            self._workflows.singletons.check_rename(job, updates[NAME_PATH] or job.program)
        if was_queued := job.state is SCHED or bool(start_at_of(job)):
            self._allocation.withdraw(job)  # before the update, which may change its queue
        if job.running and job.shape.limit is not None:  # only the duration can be among them
            updates = {limit_path(job.current.shape): updates[DURATION_PATH]}
        self._ledger.post(job, events.JobspecUpdate(updates))
        if NAME_PATH in updates:
            self._workflows.singletons.renamed(job)
        if job.state is RUN:
            self._execution.apply_duration(job)
        elif was_queued:
            self._lifecycle.advance(job)

    def warn_all(self, jobs: list[Job], number: int) -> None:
        """Signals that the instance's time is nearly over, to jobs that have no other warning."""
        for job in jobs:
            warns_itself = job.template.warning == number and not job.duration
            if not (warns_itself or job.current.scripts.in_prolog):
                self._execution.dispatch.signal(job, number)

    def end_for_shutdown(self, job: Job, userid: int, cause: tuple[str, str] | None) -> None:
        """Cancels the job. With a `cause` (a type and a note) it fails instead, and may retry."""
        if cause and job.current.live:
            self.fail_attempt(job, *cause)
        elif not (cause or job.fatal or job.current.outcome.finished):
            self.raise_exception(job, "cancel", 0, "instance shut down", userid)
        self._execution.hurry_epilogs(job)

    def _check_limits(self, job: Job, updates: Tree) -> None:
        moving, seconds = QUEUE_PATH in updates, updates.get(DURATION_PATH, job.duration)
        rules = self._queues.find(updates[QUEUE_PATH]) if moving else self._queues.of(job)
        if not job.running:
            self._queues.check_all(job.shapes, rules, seconds, entering=moving)
            return
        self._queues.check(job.shape, rules, seconds, entering=moving)
        start = job.current.limit.began
        end = self._allocation.scheduler.end_of(job.current.on_rank)
        if 0 < end < start + seconds:
            raise RefusedError(
                f"its allocation ends {duration.encode(end - start)} after its start"
            )

    def _require_recalled(self, job: Job) -> None:
        if job.id in self._prefetch.jobs:
            raise RefusedError("the job is about to start; try again")

    def _check_update(self, job: Job, path: str, value: object) -> None:
        if path not in _UPDATABLE:
            raise RefusedError(
                f"{path} cannot be updated; these can: duration, name, queue, project, bank"
            )
        if path != DURATION_PATH:
            check_os_text(value, path)
            if job.state is RUN:
                raise RefusedError("only the duration of a running job can be updated")
            return
        check_duration(value, path)
        assert isinstance(value, int | float)
        elapsed = job.time_run(self._ledger.now)
        if job.state is RUN and 0 < value <= elapsed:
            raise RefusedError(
                f"the job has already run for {duration.encode(elapsed)}, which is past that limit"
            )
