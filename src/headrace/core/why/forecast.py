"""Rough estimates of when jobs will start and end, for `why`."""

import math
from itertools import islice, takewhile

from headrace.core.job import Job
from headrace.core.queue.reasons import Reasons
from headrace.core.why.inquiry import Inquiry, named
from headrace.core.why.lineups import Ahead, Lineups
from headrace.core.why.predicted import ahead_by_prediction
from headrace.core.why.runtimes import Estimate, Runtimes, Unknown, unknown_end
from headrace.core.workflow.waits import Obstacle
from headrace.model.job.states import DEPEND
from headrace.model.resources.amount import Claim
from headrace.model.resources.rset import describe
from headrace.model.resources.shape import Shape

_MOST_STEPS = 200_000  # in following chains, so that a question never holds up the loop
_STEPS_A_JOB = 50  # against one for each job that is only counted
_FEW_STEPS = 5000  # are simply taken again for the next question
_STEPS_AN_EVENT = 500
_FRESH_SECONDS = 1.0


class Forecast:
    """Remembers what it works out, so that questions about many jobs share the work."""

    def __init__(self, inquiry: Inquiry, lineups: Lineups) -> None:
        self._inquiry = inquiry
        self._lineups = lineups
        self._core = inquiry.core
        self._runtimes = Runtimes(inquiry)
        self._made_at = inquiry.history.event_count()
        self._steps = self._steps_before = 0
        self._starts: dict[int, Estimate] = {}  # of jobs that wait for dependencies
        self._soonest: dict[Shape, Estimate] = {}
        self._ends: list[tuple[Estimate, Claim]] | None = None  # of running jobs, in order
        self._cores = 0  # those that are free or expected to be
        self._work_running = 0.0

    def serves(self, inquiry: Inquiry) -> bool:
        """Whether it cost enough, and is fresh enough, to answer this question too."""
        events = inquiry.history.event_count() - self._made_at
        return (
            self._steps > max(_FEW_STEPS, events * _STEPS_AN_EVENT)
            and 0 <= inquiry.now - self._inquiry.now < _FRESH_SECONDS
        )

    def next_question(self) -> None:
        self._steps_before = self._steps
        self._runtimes.next_question()

    def ahead_of(self, job: Job) -> Ahead:
        """What is queued before the job, with the prefetched jobs, which are no longer queued."""
        prefetched = self._core.prefetch.jobs
        before = takewhile(lambda other: other is not job, prefetched.values())
        sent = [other for other in before if other.state is not DEPEND]
        queued = Ahead(0, True, None, 0.0)
        if job.id not in prefetched:
            inquiry = self._inquiry
            queued = ahead_by_prediction(inquiry, job) or self._lineups.ahead_of(inquiry, job)
        if not sent:
            return queued
        work = queued.work
        for other in sent:
            runtime = self._runtimes.whole(other)
            cores = other.template.shape.least.cores
            work = _sum(runtime * cores if runtime else unknown_end(other), work)
        return Ahead(len(sent) + queued.jobs, queued.exact, sent[0], work)

    def until_clear(self, obstacle: Obstacle) -> Estimate:
        """Follows the chain of the latest blockers down to one that is queued or running."""
        chain: list[tuple[Job, Estimate]] = []  # each with how long it takes once it has started
        while isinstance(found := self._blocker(obstacle), Job):
            # Under a throttle, more have to end than are under way now.
            turns = (obstacle.how_many - 1) // len(obstacle.jobs)
            runtime = _sum(self._runtimes.remaining(found), self._runtimes.whole(found) * turns)
            chain.append((found, runtime))
            if isinstance(runtime, Unknown):
                return runtime
            following = self._start_or_obstacle(found)
            if not isinstance(following, Obstacle):
                found = following
                break
            obstacle = following
        for job, runtime in reversed(chain):
            self._starts[job.id] = found
            found = _sum(found, runtime)
        return found

    def until_start(self, job: Job, ahead: Ahead) -> Estimate:
        """For a job that only has to wait for other jobs."""
        soonest = self._until_it_fits(job)
        if ahead.first and (soonest == 0 or self._core.policy.name == "fcfs"):
            soonest = latest([soonest, self._until_it_fits(ahead.first)])
        if isinstance(soonest, Unknown) or not ahead.work:
            return soonest
        if isinstance(ahead.work, Unknown):
            return ahead.work
        return max(soonest, (self._work_running + ahead.work) / max(self._cores, 1))

    def _blocker(self, obstacle: Obstacle) -> Job | Estimate:
        """The job whose end clears the obstacle, if it takes one."""
        if obstacle.until is not None:
            return max(0.0, obstacle.until - self._inquiry.now)
        if self._steps - self._steps_before > _MOST_STEPS:
            return Unknown("too many jobs have to end first")
        self._steps += len(obstacle.jobs) + _STEPS_A_JOB
        last = max(min(obstacle.how_many, len(obstacle.jobs)) - 1, 0)
        return next(islice(obstacle.jobs, last, None), Unknown())

    def _start_or_obstacle(self, job: Job) -> Estimate | Obstacle:
        if job.id in self._starts:
            return self._starts[job.id]
        if job.state is DEPEND:
            return next(self._core.workflows.obstacles(job), 0.0)
        if job.running:
            return 0.0
        reason = Reasons(self._core, self._inquiry.now).of(job)
        if not reason.in_turn:
            return Unknown(f"{named(job)} {reason.text}")
        return self.until_start(job, self.ahead_of(job))

    def _until_it_fits(self, job: Job) -> Estimate:
        """When enough running jobs have ended, whatever is queued."""
        return min(map(self._until_free, self._core.queues.shapes_of(job)), key=_in_order)

    def _until_free(self, shape: Shape) -> Estimate:
        if shape not in self._soonest:
            ends = self._running_ends()
            count = self._core.scheduler.frees_needed(shape, (claim for _, claim in ends))
            soonest = Unknown() if count is None else ends[count - 1][0] if count else 0.0
            self._soonest[shape] = soonest
        return self._soonest[shape]

    def _running_ends(self) -> list[tuple[Estimate, Claim]]:
        if self._ends is None:
            self._ends, self._cores = [], self._core.widths().cores
            for job in self._core.running_jobs():
                remaining = self._runtimes.remaining(job)
                cores = describe(job.current.holding.nodes).ncores
                self._ends.append((remaining, self._core.allocation.minimum_of(job)))
                if isinstance(remaining, Unknown):
                    self._cores -= cores
                else:
                    self._work_running += remaining * cores
            self._ends.sort(key=lambda end: _in_order(end[0]))
            self._steps += len(self._ends) * _STEPS_A_JOB
        return self._ends


def latest(estimates: list[Estimate]) -> Estimate:
    return max(estimates, key=_in_order)


def _sum(one: Estimate, other: Estimate) -> Estimate:
    if isinstance(one, Unknown):
        return one
    return other if isinstance(other, Unknown) else one + other


def _in_order(estimate: Estimate) -> float:
    return math.inf if isinstance(estimate, Unknown) else estimate


class Forecasts:
    """What outlives one question."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lineups = Lineups()
        self._latest: Forecast | None = None

    def for_question(self, inquiry: Inquiry) -> Forecast:
        if not (self._latest and self._latest.serves(inquiry)):
            self._latest = Forecast(inquiry, self.lineups)
        self._latest.next_question()
        return self._latest
