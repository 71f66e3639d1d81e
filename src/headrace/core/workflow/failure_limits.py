"""`--max-fails`: cancels the rest of a sweep or of a DAG once so many of its jobs have failed.

The count is stored in the commit of each failure, and outlasts the group's active jobs. So jobs
that join a stopped group, as the later batches of a submit do, are canceled too. The list of jobs
still to cancel is not stored: after a restart, it is all that the group has left.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from headrace.core.job import Job
from headrace.core.lifecycle import Lifecycle
from headrace.core.workflow.dags import Dags
from headrace.core.workflow.records import FailureCount, Records
from headrace.formats.jobid import JobID
from headrace.formats.text import listed
from headrace.model.job.fates import FAILED, fate_of
from headrace.model.job.outcome import MAX_FAILS, describe_end
from headrace.model.job.states import CLEANUP
from headrace.model.jobspec.dependencies import OnJob, SymbolUse

if TYPE_CHECKING:
    from headrace.core.execution.prefetch import Prefetch

_CANCELS_PER_STEP = 1000
_FAILURES_NAMED = 3


class _Group:
    def __init__(self, count: FailureCount) -> None:
        self.count = count
        self.members: dict[int, Job] = {}  # the active ones, oldest first


class FailureLimits:
    def __init__(self, lifecycle: Lifecycle, records: Records, dags: Dags) -> None:
        self._lifecycle = lifecycle
        self._records = records
        self._dags = dags
        self._live: dict[str, _Group] = {}
        self._doomed: list[tuple[Job, str]] = []  # each with its note; the last goes first
        self._recalled: list[tuple[Job, str]] = []  # the same, until their agents have answered
        self._reruns = 0
        self._resumed: set[str] = set()  # by the reruns that are under way

    @property
    def busy(self) -> bool:
        """Meanwhile no job may start, or it could be one of those that are to be canceled."""
        return bool(self._doomed)

    def covers(self, job: Job) -> bool:
        return bool(self._live) and _group_of(job) in self._live

    def stop_note(self, job: Job) -> str | None:
        """Why the active job's group has been stopped, if it has."""
        group = self._live.get(_group_of(job))
        return _note(group.count) if group and group.count.is_reached else None

    def set_limit(self, job: Job) -> None:
        """For a new job that gives a limit, before it joins. In a DAG, the latest one holds."""
        name, limit = _group_of(job), job.binding("max_fails")[1]
        if not (group := self._hold(name)):
            group = self._live[name] = _Group(FailureCount(name, 0))
            if job.dag:
                dag = self._dags.get(job.dag)
                group.count.failures = dag.record.counts.get(FAILED, 0)
                group.members.update(dag.members)
        if group.count.limit != limit or not group.members:  # or a purge could take the count
            was_reached = group.count.is_reached
            group.count.limit = limit
            self._changed(group, was_reached)

    def join(self, job: Job) -> None:
        if group := self._hold(_group_of(job)):
            group.members[job.id] = job
            if group.count.is_reached and not _handles_failure(job):
                self._doomed.append((job, _note(group.count)))

    def ended(self, job: Job) -> None:
        if not (group := self._live.get(name := _group_of(job))):
            return
        del group.members[job.id]
        count = group.count
        if _has_failed(job) and not count.is_reached:
            count.failures += 1
            count.latest = [*count.latest, job.id][-_FAILURES_NAMED:]
            count.latest_end = describe_end(job.fatal, job.waitstatus)[:100]
            self._changed(group, was_reached=False)
        if not group.members:
            del self._live[name]
            self._records.save_failure_count(count, None if job.dag else job.id)

    @contextmanager
    def rerunning(self) -> Iterator[None]:
        """Meanwhile a group is resumed only once, so the first reruns can stop it for the rest."""
        self._reruns += 1
        try:
            yield
        finally:
            self._reruns -= 1
            if not self._reruns:
                self._resumed.clear()

    def withdraw(self, original: Job, rerun_id: int) -> None:
        """A failure that is rerun no longer counts, and a stopped group begins its count anew."""
        name = _group_of(original)
        if not (group := self._hold(name)):
            if not (binding := original.binding("max_fails")):
                return
            group = self._live[name] = _Group(FailureCount(name, binding[1]))  # it was purged
        count = group.count
        if count.is_reached:
            if name not in self._resumed:
                count.failures, count.latest, count.first_job = 0, [], rerun_id
        elif _has_failed(original) and original.id >= count.first_job:
            count.failures = max(count.failures - 1, 0)
            count.latest = [job_id for job_id in count.latest if job_id != original.id]
        self._resumed.add(name)
        self._records.save_failure_count(count, None)

    def cancel_some(self, prefetch: "Prefetch", verdicts_pending: bool) -> None:
        """The newest first, so that a job ends as canceled and not as failed by its dependency.

        The failures take their own dependents down before that.
        """
        due, self._recalled = self._recalled, []
        if self._doomed and not verdicts_pending:
            due += reversed(self._doomed[-_CANCELS_PER_STEP:])
            del self._doomed[-_CANCELS_PER_STEP:]
        for job, note in due:
            if job.t_inactive is not None or job.state is CLEANUP:
                continue
            if sent_ahead := prefetch.bound_up_with([job.id]):
                prefetch.recall(sent_ahead)
                self._recalled.append((job, note))
            else:
                self._lifecycle.raise_exception(job, "cancel", note, userid=job.userid)

    def _hold(self, name: str) -> _Group | None:
        if name and name not in self._live and (count := self._records.failure_count(name)):
            self._live[name] = _Group(count)
        return self._live.get(name)

    def _changed(self, group: _Group, was_reached: bool) -> None:
        self._records.save_failure_count(group.count, None)
        if group.count.is_reached and not was_reached:
            note = _note(group.count)
            members = group.members.values()
            self._doomed += ((job, note) for job in members if not _handles_failure(job))


def _group_of(job: Job) -> str:
    """Empty for a job that cannot be under a limit."""
    if job.dag:
        return f"dag {job.dag}"
    binding = job.binding("max_fails")
    return f"user {job.userid} {binding[0]}" if binding else ""


def _has_failed(job: Job) -> bool:
    return job.result is not None and fate_of(job.result, job.cause) == FAILED


def _handles_failure(job: Job) -> bool:
    """Whether it is there for the case that another job fails."""
    plan = job.template.plan
    waits: tuple[OnJob | SymbolUse, ...] = (*plan.on_jobs, *plan.symbols)
    return any(wait.condition.when in ("notok", "except") for wait in waits)


def _note(count: FailureCount) -> str:
    opening = f"{MAX_FAILS}{count.limit} was reached"
    if not count.latest:
        return f"{opening} by the DAG's earlier failures"
    *earlier, last = map(JobID, count.latest)
    others = list(map(str, earlier))
    if unnamed := count.failures - len(count.latest):
        others.append(f"{unnamed} more")
    after = f", after {listed(others)} had failed" if others else ""
    return f"{opening} when {last} {count.latest_end}{after}"
