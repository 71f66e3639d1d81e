"""The way into the core: its steps and jobs here, and a smaller face for each other concern.

A command refuses with a `RefusedError` before it changes anything. A query changes nothing.
Where a part's own method is the command, the face names it directly, which costs no call.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

from headrace.core.core import Core
from headrace.core.elastic.sizes import units_of
from headrace.core.face.nodes import NodesFace
from headrace.core.face.queues import QueuesFace
from headrace.core.face.users import UsersFace
from headrace.core.face.workflows import WorkflowsFace
from headrace.core.job import Job
from headrace.core.ledger import Step
from headrace.core.queue.order import start_at_of
from headrace.core.queue.reasons import Reasons
from headrace.core.why.explain import explain
from headrace.core.why.forecast import Forecasts
from headrace.core.why.inquiry import History, Inquiry
from headrace.core.why.reserved import Reserved
from headrace.core.why.wait_log import WaitLog
from headrace.model.job.explanation import Explanation
from headrace.model.job.urgency import priority_of


class CoreFace:
    def __init__(self, core: Core, logs_waits: bool = True) -> None:
        self._core = core
        self._waits = WaitLog(core) if logs_waits else None
        self._forecasts = Forecasts()
        self.controls = core.controls
        self.users = UsersFace(core)
        self.nodes = NodesFace(core)
        self.queues = QueuesFace(core)
        self.workflows = WorkflowsFace(core)

        self.jobs: Mapping[int, Job] = core.jobs  # the active ones
        self.prefetched: Mapping[int, Job] = core.prefetch.jobs  # an agent may start these any time
        self.bound_up_with = core.prefetch.bound_up_with
        self.running_jobs = core.running_jobs
        self.ended_in_this_step = core.ended_in_this_step
        self.find_job = core.workflows.by_id.find

        self.begin = core.begin
        self.submit = core.submit
        self.was_frozen = core.was_frozen
        self.call_at = core.timers.span_until

    def end(self, scheduling: bool = True, disk_full: bool = False) -> Step:
        """Ends the step. Without `scheduling`, or with a full disk, no job starts in it."""
        self._core.scheduling = scheduling and not disk_full
        self._core.queues.disk_full = disk_full
        step = self._core.end()
        if self._waits:
            self._waits.follow(step, self._core.now)
        return step

    def clock_stepped(self, seconds: float) -> None:
        self._core.timers.clock_stepped(seconds)
        self._core.suspensions.clock_stepped(seconds)

    @property
    def busy(self) -> bool:
        return self._core.busy

    @property
    def next_due(self) -> float | None:
        """The time by which the driver must step again, even with no input."""
        return self._core.timers.next_due

    def compact(self) -> None:
        """Frees memory after many jobs have ended."""
        self._forecasts.forget()
        self._core.compact()

    def outranked_by(self, urgency: int) -> Collection[int]:
        """The prefetched jobs that would have to make way for a new job of this urgency."""
        return self._core.prefetch.outranked_by(priority_of(urgency))

    def recall(self, ids: Collection[int]) -> None:
        """Asks for prefetched jobs back. Each leaves `prefetched` once it is returned or started.

        The rest of a chain comes back too.
        """
        self._core.prefetch.recall(ids)

    @contextmanager
    def prefetch_paused(self) -> Iterator[None]:
        """Meanwhile, a job that has come back is not sent again."""
        self._core.refill.pauses += 1
        try:
            yield
        finally:
            self._core.refill.pauses -= 1

    def cancel_everything(self, cause: str, userid: int) -> None:
        """For an instance that can never run again. Dependents go before what they depend on."""
        self.nodes.lose_all(cause)
        for job in reversed(list(self.jobs.values())):
            self.controls.raise_exception(job, "cancel", 0, cause, userid)

    def size_of(self, job: Job) -> int:
        """How many nodes or slots an elastic job has now."""
        return len(units_of(job))

    def reservation_warnings(self, ids: Iterable[int]) -> Collection[str]:
        """For jobs that have just been submitted."""
        timed = [job for job in filter(None, map(self.jobs.get, ids)) if start_at_of(job)]
        if not timed:
            return ()
        reserved = Reserved(self._core, self._core.now, around=start_at_of(timed[0]))
        return dict.fromkeys(filter(None, map(reserved.warning, timed)))

    def reasons(self, now: float, instance_runs: bool) -> Reasons:
        """Why queued jobs wait. It caches, so use it for one listing only."""
        return Reasons(self._core, now, instance_runs)

    def prepare_to_explain(self, job: Job, history: History, now: float) -> Iterator[None]:
        """The long part of `explain`, in slices. The driver may take steps between them."""
        return self._forecasts.lineups.prepare(Inquiry(self._core, history, now, True), job)

    def explain(
        self, job: Job, history: History, now: float, instance_runs: bool, to_owner: bool
    ) -> Explanation:
        inquiry = Inquiry(self._core, history, now, instance_runs)
        return explain(inquiry, self._forecasts, job, to_owner)
