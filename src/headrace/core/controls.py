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
from headrace.core.sizing.updating import Updating
from headrace.core.timing.preemption import Preemption
from headrace.core.workflow.rule_sets import RuleSets
from headrace.core.workflow.workflows import Workflows
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.model.job import events
from headrace.model.job.states import CLEANUP, RUN
from headrace.model.job.urgency import parse_urgency
from headrace.model.jobspec.check import check_json
from headrace.model.jobspec.rules import BUILT_IN_METRICS

_EXCEPTION_TYPE = re.compile(r"[^\s=]+")
_MOST_METRICS = 100


class Controls:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        execution: Execution,
        prefetch: Prefetch,
        updating: Updating,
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
        self.update, self.check_update = updating.apply, updating.check
        self.requeue = preemption.requeue
        self.suspend, self.resume = suspensions.suspend_by_hand, suspensions.resume_by_hand
        self.fail_attempt = ends.fail_attempt
        self._rule_sets = rule_sets
        self._workflows = workflows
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
            if name in BUILT_IN_METRICS:
                raise RefusedError(f"{name!r} cannot be a metric's name; it is built in")
            if not re.fullmatch(r"[\w.-]{1,64}", name):
                allowed = "use up to 64 letters, digits, dots, dashes and underscores"
                raise RefusedError(f"{name!r} cannot be a metric's name; {allowed}")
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

    def _require_recalled(self, job: Job) -> None:
        if job.id in self._prefetch.jobs:
            raise RefusedError("the job is about to start; try again")
