"""Stops a job's processes and lets them go on. `timing/turns.py` decides when.

A suspended job keeps its shards, and all of them but their cores. `pause` and `unpause` tell only
the scheduler, so that it can try a request on a job's cores before anything is on record.
"""

from collections.abc import Callable

from headrace.core.elastic.resizing import Resizing
from headrace.core.execution.attempts import Execution
from headrace.core.execution.prefetch import Prefetch
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.queue.allocation import Allocation
from headrace.errors import RefusedError
from headrace.model.job import events
from headrace.model.job.states import RUN
from headrace.model.job.suspension import BY_PARENT, BY_USER
from headrace.model.resources.rset import NodeShare, ResourceSet
from headrace.sched.pauses import CoreId


class Suspensions:
    def __init__(
        self,
        ledger: Ledger,
        allocation: Allocation,
        execution: Execution,
        prefetch: Prefetch,
        resizing: Resizing,
        on_unpause: Callable[[Job], None],
    ) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._execution = execution
        self._prefetch = prefetch
        self._resizing = resizing
        self._on_unpause = on_unpause
        self.jobs = allocation.suspended
        self._clock_steps: dict[int, float] = {}  # by job id, their sum since it was suspended

    def clock_stepped(self, seconds: float) -> None:
        """Or else a time limit would be put off by that much too."""
        self._clock_steps = {key: self._clock_steps.get(key, 0) + seconds for key in self.jobs}

    # A user's commands

    def suspend_by_hand(self, job: Job, note: str) -> None:
        if job.state is not RUN or job.stop_reason or job.current.tasks_gone:
            raise RefusedError("only a running job can be suspended; to keep one queued, hold it")
        if suspension := job.current.suspension:
            if suspension.waits:
                self._ledger.post(job, events.Suspend(BY_USER, note))
        elif self.is_ready(job):
            self.pause(job)
            self.suspend(job, BY_USER, note)
        else:
            raise RefusedError("a start, a prolog or a resize is under way; try again after it")

    def resume_by_hand(self, job: Job) -> None:
        if not (job.state is RUN and (suspension := job.current.suspension)) or job.stop_reason:
            raise RefusedError("the job is not suspended")
        if not suspension.waits:
            self._ledger.post(job, events.ResumeRequest())

    # For the manager's own choices

    def is_ready(self, job: Job) -> bool:
        """Whether it can be suspended now."""
        if not self._resizing.is_steady(job) or self._prefetch.bound_up_with([job.id], True):
            return False
        if job.current.minimum and self._allocation.scheduler.awaited_places():
            return False  # it may have to give back a loan
        return all(shard.started for shard in job.current.shards.values() if shard.is_live)

    def waiting(self) -> list[Job]:
        """Those that are to go on when they have their cores, the longest suspended first."""
        found = (
            (suspension.since, job.id, job)
            for job in self.jobs.values()
            if (suspension := job.current.suspension) and suspension.waits
            if job.state is RUN and not job.stop_reason
        )
        return [job for *_, job in sorted(found)]

    def record_with_instance(self, job: Job, seconds: float) -> None:
        """It was stopped along with the manager, which learns of that only afterwards."""
        if job.state is RUN and job.current.started_count and not job.current.suspension:
            self._ledger.post(job, events.Suspend(BY_PARENT), self._ledger.now - seconds)
            self._ledger.post(job, events.Resume())

    def pause(self, job: Job) -> None:
        self._allocation.pause(job, yielded_by(job))

    def unpause(self, job: Job) -> None:
        """Its cores must be free."""
        self._allocation.unpause(job, yielded_by(job))
        self._on_unpause(job)

    def suspend(self, job: Job, by: str, note: str) -> None:
        """Call after `pause`."""
        self._ledger.post(job, events.Suspend(by, note))
        self.jobs[job.id] = job
        self._clock_steps.pop(job.id, None)
        self._prefetch.drop_holder(job)
        self._allocation.withdraw(job)  # a growth waits until it goes on
        self._execution.dispatch.pause_or_continue(job, job.current.live)
        self._ledger.milestones.job_limit_moved(job)

    def resume(self, job: Job) -> None:
        """Its cores must be free."""
        seconds = None
        if (step := self._clock_steps.pop(job.id, 0)) and (suspension := job.current.suspension):
            seconds = round(max(self._ledger.now - suspension.since - step, 0), 6)
        self._ledger.post(job, events.Resume(seconds))
        del self.jobs[job.id]
        self.unpause(job)
        self._execution.dispatch.pause_or_continue(job, job.current.live)
        self._execution.apply_duration(job)
        if job.current.resizing.growing:
            self._allocation.enqueue(job)


def cores_of(job: Job) -> set[CoreId]:
    """Those that it runs on, or would if it were not suspended."""
    shares = (job.current.shards[key].share for key in job.current.held)
    return {(share.rank, core) for share in shares for core in share.cores}


def yielded_by(job: Job) -> ResourceSet:
    shares = job.current.shares_of(job.current.held)
    return ResourceSet(tuple(NodeShare(share.rank, share.host, share.cores) for share in shares))
