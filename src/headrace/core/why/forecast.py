"""Rough estimates of when jobs will start and end, for `why`.

A job is expected to take as long as its user's latest jobs of that name did, and else its time
limit. With neither there is no estimate.
"""

import statistics

from headrace.core.job import Job
from headrace.core.queue.reasons import Reasons, queued_ahead_of
from headrace.core.why.inquiry import Inquiry
from headrace.core.workflow.waits import Obstacle
from headrace.model.job.states import DEPEND
from headrace.model.resources.rset import describe

_MOST_NAMES = 50
_MOST_JOBS_SEEN = 200_000  # in following a chain, so that a question never holds up the loop


class Forecast:
    """Seconds from now, or None. Make a new one for each question."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._history = inquiry.history
        self._core = inquiry.core
        self._now = inquiry.now
        self._jobs_seen = 0
        self._typical: dict[tuple[int, str], float | None] = {}

    def until_clear(self, obstacle: Obstacle) -> float | None:
        """Follows the chain of the latest blockers down to one that is queued or running."""
        total = 0.0
        while self._jobs_seen < _MOST_JOBS_SEEN:
            if obstacle.until is not None:
                return total + max(0.0, obstacle.until - self._now)
            blockers = list(obstacle.jobs)
            self._jobs_seen += len(blockers) + 50
            if not blockers:
                return None
            job = blockers[min(obstacle.how_many, len(blockers)) - 1]
            if (runtime := self._remaining(job)) is None:
                return None
            # Under a throttle, more have to end than are under way now.
            total += runtime + (self._runtime(job) or 0) * (
                (obstacle.how_many - 1) // len(blockers)
            )
            if job.state is not DEPEND:
                start = 0.0 if job.running else self.until_start(job)
                return None if start is None else total + start
            if (following := next(self._core.workflows.obstacles(job), None)) is None:
                return total
            obstacle = following
        return None

    def until_start(self, job: Job) -> float | None:
        if not Reasons(self._core, self._now).of(job).in_turn:
            return None
        nodes = self._core.nodes
        free_at = [0.0] * sum(len(nodes.known[rank].whole.cores) for rank in nodes.up)
        for other in self._core.running_jobs():
            remaining = self._remaining(other)
            free_at[: _cores(other)] = []
            free_at += [float("inf") if remaining is None else remaining] * _cores(other)
        work = 0.0
        for other in queued_ahead_of(self._core, job):
            if (runtime := self._runtime(other)) is None:
                return None
            work += runtime * _cores(other)
        if _cores(job) > len(free_at):
            return None
        free_at.sort()
        soonest = free_at[_cores(job) - 1]
        usable = [moment for moment in free_at if moment != float("inf")]
        if soonest == float("inf"):
            return None
        return max(soonest, (sum(usable) + work) / len(usable)) if work else soonest

    def _remaining(self, job: Job) -> float | None:
        runtime = self._runtime(job)
        if runtime is None or not (job.running and job.t_run):
            return runtime
        elapsed = self._now - job.t_run
        # A job that has run longer than is typical can only be judged by its limit.
        for expected in (runtime, job.duration):
            if expected + 1 > elapsed and expected:
                return max(0.0, expected - elapsed)
        return None

    def _runtime(self, job: Job) -> float | None:
        key = job.userid, job.name
        if key not in self._typical and len(self._typical) < _MOST_NAMES:
            runtimes = self._history.recent_runtimes(*key)
            self._typical[key] = statistics.median(runtimes) if runtimes else None
        known = [seconds for seconds in (self._typical.get(key), job.duration) if seconds]
        return min(known, default=None)


def _cores(job: Job) -> int:
    if job.running and job.attempt:
        return describe(job.attempt.resources.nodes).ncores
    return job.template.shape.least.cores
