"""What the `learned` policy knows: how long users' jobs have run, and so how long others will.

Nothing is stored for it. The latest jobs of a user and name are read from the history when that
pair first comes up, so a restart forgets nothing, and jobs that ran under another policy count.
"""

import math
from collections import deque
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import NamedTuple, Protocol

from headrace.core.job import Job
from headrace.core.ledger import Ledger, PastJobs
from headrace.core.queue.order import standing_in
from headrace.core.queue.widths import Widths
from headrace.model.job.states import Result
from headrace.model.resources.amount import Claim
from headrace.sched.interface import ResourceRequest
from headrace.sched.learned import Outlook
from headrace.sched.scheduler import Scheduler

_RUNS_AVERAGED = 2
_RUNS_KEPT = 30  # for each user and name
_NAMES_KEPT = 10_000
_LEAST_PATIENCE, _MOST_PATIENCE = 3600.0, 2 * 86400.0
_RUNS_AN_ERA = 1000
_RUNNING_JOBS_A_SECOND = 1000  # that may be visited to predict the start of one job


class Machine(Protocol):
    def widths(self) -> Widths: ...
    def holdings(self) -> list[tuple[Job, Claim]]: ...


class Prediction(NamedTuple):
    seconds: float
    runs: int  # how many it rests on; with 0, `seconds` is the limit, or infinity


class _Run(NamedTuple):
    limit: float
    cores: int
    seconds: float


class _Runs:
    """The latest of one user and name, the newest first."""

    def __init__(self) -> None:
        self._runs: deque[_Run] = deque(maxlen=_RUNS_KEPT)
        self._predicted: dict[tuple[float, int], Prediction] = {}

    def add(self, run: _Run) -> None:
        self._runs.appendleft(run)
        self._predicted.clear()

    def predict(self, limit: float, cores: int) -> Prediction:
        if (prediction := self._predicted.get((limit, cores))) is None:
            # Another limit is its user's word that this is another kind of job.
            like = [run for run in self._runs if run.limit == limit]
            like = [run for run in like if run.cores == cores] or like
            latest = list(islice(like if like or limit else self._runs, _RUNS_AVERAGED))
            mean = sum(run.seconds for run in latest) / len(latest) if latest else math.inf
            prediction = Prediction(min(mean, limit or math.inf), len(latest))
            self._predicted[limit, cores] = prediction
        return prediction


class Predictions:
    def __init__(
        self, ledger: Ledger, scheduler: Scheduler, past_jobs: PastJobs, machine: Machine
    ) -> None:
        self._ledger = ledger
        self._scheduler = scheduler
        self._past_jobs = past_jobs
        self._machine = machine
        self._widths: tuple[int, Widths] | None = None  # with the nodes that were up
        self._runs_of = lru_cache(_NAMES_KEPT)(self._recall)
        self._runs_seen = 0
        self._longest = self._longest_before = 0.0  # in this era, and in the last
        self._patience = _LEAST_PATIENCE
        self._start: tuple[int, float, float | None] = 0, 0.0, None  # a request's, kept until
        self._waking_at = 0.0

    def learn(self, job: Job) -> None:
        """From a job that has just ended. One that was canceled might have run for any time."""
        if job.t_run and job.result is not Result.CANCELED:
            self._add(self._runs_of(job.userid, job.name), job)

    def of(self, job: Job) -> Prediction:
        runs = self._runs_of(job.userid, job.name)
        return runs.predict(job.duration, job.shape.least.cores)

    def outlook(self, job_id: int, order: int) -> Outlook:
        job = self._ledger.jobs[job_id]
        tier = job.priority or 0, standing_in(order)
        if job.running:  # a growth, which keeps its job's place
            return Outlook(tier, math.inf, math.inf, 0.0)
        seconds = self.of(job).seconds
        area = seconds * max(self._width(job), 1)
        return Outlook(tier, seconds, area, self.overdue_at(job))

    def overdue_at(self, job: Job) -> float:
        return (job.t_sched or 0.0) + self._patience

    def predicted_start(self, request: ResourceRequest) -> float | None:
        now, (request_id, until, start) = self._ledger.now, self._start
        if request_id != request.id or now >= until:
            ends = [(self._predicted_end(job), claim) for job, claim in self._machine.holdings()]
            ends.sort(key=itemgetter(0))
            needed = self._scheduler.frees_needed
            counts = (needed(shape, map(itemgetter(1), ends)) for shape in request.shapes)
            count = min((count for count in counts if count is not None), default=None)
            start = ends[count - 1][0] if count else None
            self._start = request.id, now + len(ends) // _RUNNING_JOBS_A_SECOND, start
        return start

    def fits_now(self, request: ResourceRequest) -> bool:
        fits, now = self._scheduler.fits_now, self._ledger.now
        return any(fits(shape, now, seconds) for shape, seconds in request.choices)

    def wake_at(self, time: float) -> None:
        if not self._ledger.now < self._waking_at <= time:
            self._waking_at = time
            self._ledger.timers.at(time, self._scheduler.mark_dirty)

    def _width(self, job: Job) -> float:
        up = self._scheduler.nodes_up()
        if not self._widths or self._widths[0] != up:
            self._widths = up, self._machine.widths()
        return self._widths[1].of(job.template.shape)

    def _predicted_end(self, job: Job) -> float:
        """A job that has outlived its prediction can only be judged by its limit."""
        now = self._ledger.now
        left = self.of(job).seconds - job.time_run(now)
        return now + left if left > 0 else job.current.limit.expiration or math.inf

    def _recall(self, userid: int, name: str) -> _Runs:
        runs = _Runs()
        for job in reversed(self._past_jobs(userid, name, _RUNS_KEPT)):
            self._add(runs, job)
        return runs

    def _add(self, runs: _Runs, job: Job) -> None:
        if not (job.running and job.t_cleanup):
            return
        seconds = job.time_run(job.t_cleanup)
        runs.add(_Run(job.duration, job.shape.least.cores, seconds))
        self._runs_seen += 1
        if self._runs_seen % _RUNS_AN_ERA == 0:
            self._longest_before, self._longest = self._longest, 0.0
        self._longest = max(self._longest, seconds)
        # Under any policy, a job that arrives beside the longest one may wait for half of its run.
        usual_wait = max(self._longest, self._longest_before) / 2
        self._patience = min(max(usual_wait, _LEAST_PATIENCE), _MOST_PATIENCE)
