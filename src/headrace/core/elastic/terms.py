"""Ends growths at their times: gives back one that was for a while, and withdraws one that waits.

It runs after the scheduler in each step, so a request with no time to wait still has its chance.
The times are in the job's events, and nothing else is stored.
"""

import math

from headrace.core.elastic.resizing import TERM, Resizing
from headrace.core.elastic.sizes import units_of_term
from headrace.core.execution.release import Release
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.formats import duration
from headrace.model.job.states import RUN


class TermKeeper:
    def __init__(self, ledger: Ledger, resizing: Resizing, release: Release) -> None:
        self._ledger = ledger
        self._resizing = resizing
        self._release = release
        self._to_review = resizing.timed

    def review(self) -> None:
        """A job that cannot give back yet, as during a shrink, is looked at in every step."""
        for job in list(self._to_review.values()):
            del self._to_review[job.id]
            if job.state is RUN:
                self._withdraw_late(job)
                self._give_back_due(job)
                self._watch(job)

    def _withdraw_late(self, job: Job) -> None:
        if _gives_up_at(job) <= self._ledger.now and (request := job.current.resizing.wanted):
            timeout = duration.encode(request.timeout or 0)
            self._release.withdraw_growth(job, f"it was not granted within {timeout}")

    def _give_back_due(self, job: Job) -> None:
        attempt, resizing = job.current, self._resizing
        for request, term in list(attempt.terms.items()):
            if term.until > self._ledger.now or attempt.suspension or job.current is not attempt:
                continue
            if resizing.is_steady(job) and (units := units_of_term(job, request)):
                resizing.take_back(job, units, TERM, confirmed=True, growth=request)
            # Units of a pool stay until the tasks that came with them have gone.
            if term.pools and job.state is RUN and (term.only_pools or resizing.is_steady(job)):
                resizing.return_pools(job, term.pools, TERM, request)

    def _watch(self, job: Job) -> None:
        def look() -> None:
            self._to_review[job.id] = job

        now, owed = self._ledger.now, job.current.terms.items()
        times = [term.until for key, term in owed if term.pools or units_of_term(job, key)]
        times.append(_gives_up_at(job))
        coming = min((time for time in times if time > now), default=math.inf)
        if min(times) <= now:
            look()
            if coming < math.inf:
                self._ledger.timers.wake_by(coming, now)
        elif coming < math.inf:
            self._ledger.timers.at(coming, look)


def _gives_up_at(job: Job) -> float:
    request = job.current.resizing.wanted
    return request.gives_up_at if request else math.inf
