"""What becomes of running jobs when a provider's allocation ends.

If the end is known, `watch` sets a timer, and a job that would outlast it is stopped its grace
ahead. The allocation then closes: it starts only jobs whose time limit fits. An end that was not
foreseen comes to `fail_attempt`, from an agent or with the removal of a node. Either way the
attempt is aborted as `ALLOCATION_END`, and `retries.py` says whether another follows.
"""

import math

from headrace.core.execution.retries import MOST_ALLOCATIONS
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.nodes.registry import NodeRegistry
from headrace.model.job.outcome import ALLOCATION_END
from headrace.model.job.states import RUN
from headrace.model.resources.rset import expiration_of

# The most of a job's time in the allocation that goes to its grace. Without these, a job in a
# short allocation could be stopped as soon as it had started.
_SHARE_FOR_GIVEN_GRACE, _SHARE_FOR_DEFAULT_GRACE = 0.5, 0.1


class AllocationEnds:
    def __init__(self, ledger: Ledger, lifecycle: Lifecycle, registry: NodeRegistry) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._registry = registry
        self._due = math.inf  # one timer serves all jobs, so that ended ones leave nothing behind

    def watch(self, job: Job) -> None:
        """Call when a job gets its nodes, and when its limit or their end has moved."""
        if self._registry.ends and (time := self._stop_time(job)) < self._due:
            self._due = time
            self._ledger.timers.at(time, lambda: self._stop_jobs(time))

    def fail_attempt(self, job: Job, kind: str, note: str, at: float | None = None) -> None:
        """As `Lifecycle` does, but a time limit that is the allocation's is not the job's fault."""
        if kind == ALLOCATION_END or (kind == "timeout" and self._cuts_short(job)):
            self.cut_off(job, at=at)
        else:
            self._lifecycle.fail_attempt(job, kind, note, at)

    def cut_off(self, job: Job, group: str = "", at: float | None = None) -> None:
        """`group` is the allocation that ends; by default, the first of the job's to do so."""
        group = group or self._first_to_end(job)[1]
        note = "its allocation ended"
        if not job.template.requeues:
            note += ", and it has --no-requeue"
        elif len({*job.current.cut_off_in, group}) >= MOST_ALLOCATIONS:
            note = (
                f"{MOST_ALLOCATIONS} allocations in a row ended before it did; "
                "it needs a longer one, or --retries if it saves its progress"
            )
        self._lifecycle.fail_attempt(job, ALLOCATION_END, note, at, allocation=group)

    def _stop_jobs(self, due: float) -> None:
        if due != self._due:  # an earlier timer has taken this one's place
            return
        self._due = math.inf
        holders = self._registry.holders.values()
        for job in {job.id: job for jobs in holders for job in jobs.values()}.values():
            if self._stop_time(job) > self._ledger.now:
                self.watch(job)
            else:
                self._registry.close(self._first_to_end(job)[1])
                self.cut_off(job)

    def _stop_time(self, job: Job) -> float:
        """A whole number of seconds before the end, so that many jobs share a timer."""
        if job.state is not RUN or job.stop_reason or not (end := self._cuts_short(job)):
            return math.inf
        template, span = job.template, end - job.current.limit.began
        share = _SHARE_FOR_GIVEN_GRACE if template.gives_grace else _SHARE_FOR_DEFAULT_GRACE
        return end - math.ceil(min(template.elasticity.grace, span * share))

    def _cuts_short(self, job: Job) -> float:
        """The end of the job's allocation if that comes before its own limit, or else 0."""
        end, own = self._first_to_end(job)[0], job.current.limit.ticks_since
        limit = 0.0 if job.current.suspension else expiration_of(own, job.duration)
        return end if end < (limit or math.inf) else 0.0

    def _first_to_end(self, job: Job) -> tuple[float, str]:
        nodes, ends = (
            map(self._registry.known.__getitem__, job.current.on_rank),
            self._registry.ends,
        )
        lent = ((ends.get(node.group) or math.inf, node.group) for node in nodes if node.is_lent)
        return min(lent, default=(math.inf, ""))
