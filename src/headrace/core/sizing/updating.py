"""A user's changes to an active job. Each is an event on top of the submitted jobspec.

A waiting job leaves its queue for the change, and comes back to the same place, since that follows
from its id and priority. Its dependents know it by its id alone.
"""

from headrace.core.execution.attempts import Execution
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.order import start_at_of
from headrace.core.queue.queues import Queues, least_limit
from headrace.core.sizing.auto import AutoSizing
from headrace.core.workflow.workflows import Workflows
from headrace.errors import RefusedError
from headrace.formats import duration
from headrace.formats.tree import Tree
from headrace.model.job import events
from headrace.model.job.states import CLEANUP, RUN, SCHED
from headrace.model.jobspec.check import check_duration, check_os_text
from headrace.model.jobspec.updates import (
    BANK_PATH,
    DURATION_PATH,
    NAME_PATH,
    PROJECT_PATH,
    QUEUE_PATH,
    RETRIES_PATH,
    SLOT_PATHS,
    THROTTLE_PATH,
    check_amount,
    key_of,
    limit_path,
)

_LABELS = (NAME_PATH, QUEUE_PATH, PROJECT_PATH, BANK_PATH)
_AMOUNTS = (*SLOT_PATHS, RETRIES_PATH, THROTTLE_PATH)
_UPDATABLE = (DURATION_PATH, *_LABELS, *_AMOUNTS)
_WITH_LIMITS = frozenset((DURATION_PATH, QUEUE_PATH, *SLOT_PATHS))


def check_values(updates: Tree) -> None:
    """Refuses what no job would take."""
    if not updates:
        raise RefusedError("there is nothing to update")
    for path, value in updates.items():
        if path == DURATION_PATH:
            check_duration(value, path)
        elif path in _LABELS:
            check_os_text(value, path)
        elif path in _AMOUNTS:
            check_amount(path, value)
        else:
            known = ", ".join(map(key_of, _UPDATABLE))
            raise RefusedError(f"{key_of(path)} cannot be updated; these can: {known}")


class Updating:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        execution: Execution,
        allocation: Allocation,
        queues: Queues,
        workflows: Workflows,
        auto: AutoSizing,
    ) -> None:
        self._ledger, self._lifecycle, self._execution = ledger, lifecycle, execution
        self._allocation, self._queues = allocation, queues
        self._workflows, self._auto = workflows, auto

    def check(self, job: Job, updates: Tree) -> None:
        if job.state is CLEANUP:
            raise RefusedError("the job is ending and cannot be updated")
        check_values(updates)
        if job.state is RUN:
            self._check_running(job, updates)
        if job.id in self._allocation.prefetched:
            raise RefusedError("the job is about to start; try again")
        if THROTTLE_PATH in updates and not job.binding("throttle"):
            raise RefusedError("the job was submitted without --throttle, so it has none to change")
        if not _WITH_LIMITS.isdisjoint(updates):
            self._check_limits(job, updates)
        if NAME_PATH in updates:
            self._workflows.singletons.check_rename(job, updates[NAME_PATH] or job.program)

    def apply(self, job: Job, updates: Tree) -> None:
        """Applies all the updates or none. For a throttle, no job may be prefetched."""
        self.check(job, updates)
        if THROTTLE_PATH in updates:
            updates = dict(updates)
            self._workflows.set_throttle(job, updates.pop(THROTTLE_PATH))
            if not updates:
                return
        if was_queued := job.state is SCHED or bool(start_at_of(job)):
            self._allocation.withdraw(job)  # before the update, which may change its queue
        if job.running and job.shape.limit is not None:  # only the duration can be among them
            updates = {limit_path(job.current.shape): updates[DURATION_PATH]}
        self._ledger.post(job, events.JobspecUpdate(updates))
        if job.template.auto:
            self._auto.propose(job)
        if NAME_PATH in updates:
            self._workflows.singletons.renamed(job)
        if job.state is RUN:
            self._execution.apply_duration(job)
        elif was_queued:
            self._lifecycle.advance(job)

    def _check_running(self, job: Job, updates: Tree) -> None:
        if updates.keys() - {DURATION_PATH, THROTTLE_PATH}:
            raise RefusedError("only the duration of a running job can be updated")
        elapsed = job.time_run(self._ledger.now)
        if 0 < updates.get(DURATION_PATH, 0) <= elapsed:
            raise RefusedError(
                f"the job has already run for {duration.encode(elapsed)}, which is past that limit"
            )

    def _check_limits(self, job: Job, updates: Tree) -> None:
        moving, seconds = QUEUE_PATH in updates, updates.get(DURATION_PATH, job.duration)
        rules = self._queues.find(updates[QUEUE_PATH]) if moving else self._queues.of(job)
        if not job.running:
            if job.proposal and DURATION_PATH in job.auto and DURATION_PATH not in updates:
                seconds = least_limit(rules)
            shapes = job.shapes_in(job.template_with(updates))
            self._queues.check_all(shapes, rules, seconds, entering=moving)
            return
        self._queues.check(job.shape, rules, seconds, entering=moving)
        start = job.current.limit.began
        end = self._allocation.scheduler.end_of(job.current.on_rank)
        if 0 < end < start + seconds:
            raise RefusedError(
                f"its allocation ends {duration.encode(end - start)} after its start"
            )
