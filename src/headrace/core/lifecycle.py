"""Moves a job through the states of RFC 21 as far as it can go without waiting.

Call `advance` after any event that may let a job move on. It queues a job in SCHED, and ends one in
CLEANUP that holds nothing any more. `fail_attempt` stops one attempt, after which the job may be
retried; `raise_exception` with severity 0 stops the job for good.
"""

from headrace.core.execution.attempts import Execution
from headrace.core.execution.retries import FREE_REPEATS, is_chosen
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.queue.allocation import Allocation
from headrace.core.sizing.ceilings import Ceilings
from headrace.formats.tree import Tree
from headrace.model.job import events
from headrace.model.job.states import CLEANUP, DEPEND, NEW, PRIORITY, SCHED
from headrace.model.job.suggestions import OOM
from headrace.model.job.urgency import priority_of
from headrace.model.jobspec.updates import MEM_PATH
from headrace.model.orders import RESIZE


class Lifecycle:
    def __init__(
        self, ledger: Ledger, allocation: Allocation, execution: Execution, ceilings: Ceilings
    ) -> None:
        self._ceilings = ceilings
        self._ledger = ledger
        self._allocation = allocation
        self._execution = execution
        self._delayed: set[int] = set()  # jobs that wait out their retry's delay
        self.without_turn: set[int] = set()  # under their throttle; their priority stays 0

    def advance(self, job: Job, at: float | None = None) -> None:
        post = self._ledger.post
        if job.state is NEW:
            post(job, events.Validate())
        if job.state is DEPEND and not job.dependencies:
            post(job, events.Depend(), at)
        if job.state is PRIORITY:
            priority = 0 if job.id in self.without_turn else priority_of(job.urgency)
            post(job, events.Priority(priority), at)
        if job.state is SCHED:
            self._ledger.milestones.job_queueing(job)  # which may end it
        if job.state is SCHED:
            self.queue(job)
        elif job.state is DEPEND and job.template.timing.start_at:
            self.reserve(job)
        elif job.state is CLEANUP and not (job.attempt and job.attempt.holds_resources):
            self._allocation.withdraw(job)
            if job.attempt and job.attempt.outcome.requeued:
                self._execution.release.close_out(job)
            post(job, events.Clean(), at)
            self._let_go(job)

    def end_like(self, job: Job, pattern: list[events.MainEvent]) -> None:
        """For a job that has never run. `pattern` has just ended another such."""
        self._allocation.withdraw(job)
        self._ledger.post_again(job, pattern)
        self._let_go(job)

    def _let_go(self, job: Job) -> None:
        del self._ledger.jobs[job.id]
        self._ledger.milestones.job_ended(job)

    def fail_attempt(
        self, job: Job, kind: str, note: str, at: float | None = None, allocation: str | None = None
    ) -> None:
        """Ends the running attempt, and the job with it unless it has a retry left."""
        assert job.attempt
        if job.stop_reason or job.attempt.outcome.finished:
            return
        if not (kind == RESIZE and job.attempt.resizing.shrinking):
            self._execution.release.lapse(job, "the job's attempt ended")
        larger = self._ceilings.larger_request(job, kind)
        is_free = kind in FREE_REPEATS or is_chosen(job, larger)
        if job.attempt.tries > job.template.retry.times and not is_free:
            if kind == OOM and MEM_PATH not in job.auto:
                note += "; ask for more with --mem"
            self.raise_exception(job, kind, note, at=at)
        else:
            self._ledger.post(job, events.Abort(kind, note, allocation, larger), at)
            self._execution.terminate(job)

    def raise_exception(
        self,
        job: Job,
        kind: str,
        note: str,
        *,
        severity: int = 0,
        userid: int | None = None,
        at: float | None = None,
        cause: Tree | None = None,
    ) -> None:
        ending_already = job.fatal
        self._ledger.post(job, events.ExceptionRaised(kind, severity, note, userid, cause), at)
        if severity == 0 and not ending_already:
            if job.running:
                self._execution.release.lapse(job, "the job ended")
            self._execution.terminate(job)
            self._execution.release.settle(job)
            self.advance(job)

    def queue(self, job: Job) -> None:
        attempt = job.attempt
        if job.id in self._delayed:
            return
        if attempt is None or attempt.outcome.not_before <= self._ledger.now:
            self._allocation.enqueue(job)
        else:
            self._allocation.withdraw(job)  # it may be queued, if the clock has been set back
            self._delayed.add(job.id)
            # No longer than the delay itself, in case the clock was set back across a restart.
            until = min(attempt.outcome.not_before, self._ledger.now + job.template.retry.delay + 1)
            self._ledger.timers.span_until(until, lambda: self._end_delay(job))

    def reserve(self, job: Job) -> None:
        """A job that waits for its dependencies holds its --start-at until that has passed.

        No longer, since what it waits for may need the same resources.
        """
        if job.state is DEPEND and job.template.timing.start_at > self._ledger.now:
            self._allocation.enqueue(job)
        elif job.state is DEPEND:
            self._allocation.withdraw(job)

    def _end_delay(self, job: Job) -> None:
        self._delayed.remove(job.id)
        if job.state is SCHED:
            self._allocation.enqueue(job)
