"""How long a job is expected to run.

That is as long as its user's latest jobs of that name did, and else its time limit. With neither
there is no estimate.
"""

import statistics
from typing import NamedTuple

from headrace.core.job import Job
from headrace.core.why.inquiry import Inquiry, named

_LOOKUPS_A_QUESTION = 50


class Unknown(NamedTuple):
    reason: str = ""  # follows "since"


Estimate = float | Unknown  # in seconds


class Runtimes:
    def __init__(self, inquiry: Inquiry) -> None:
        self._history = inquiry.history
        self._now = inquiry.now
        self._typical: dict[tuple[int, str], float] = {}
        self.next_question()

    def next_question(self) -> None:
        self._lookups_left = _LOOKUPS_A_QUESTION

    def whole(self, job: Job) -> float:
        """0 if it is not known."""
        key = job.userid, job.name
        if key not in self._typical and self._lookups_left:
            self._lookups_left -= 1
            runtimes = self._history.recent_runtimes(*key)
            self._typical[key] = statistics.median(runtimes) if runtimes else 0.0
        return min(filter(None, (self._typical.get(key), job.duration)), default=0.0)

    def remaining(self, job: Job) -> Estimate:
        if job.running and job.current.suspension:
            return Unknown(f"{named(job)} is suspended")
        elapsed = job.time_run(self._now)
        # A job that has run longer than is typical can only be judged by its limit.
        for expected in (self.whole(job), job.duration):
            if expected and expected + 1 > elapsed:
                return max(0.0, expected - elapsed)
        return unknown_end(job)


def unknown_end(job: Job) -> Unknown:
    return Unknown(f"{named(job)} {'is past its' if job.duration else 'has no'} time limit")
