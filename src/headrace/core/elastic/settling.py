"""Holds growth back while resources are still coming free, so that a job grows once for all.

Nodes come back one report at a time, even those of a single job.
"""

from collections.abc import Callable, Iterable
from itertools import zip_longest

from headrace.core.job import Job
from headrace.core.ledger import Ledger

_QUIET = 0.1  # of the resize interval


class Settling:
    def __init__(
        self, ledger: Ledger, running_jobs: Callable[[], Iterable[Job]], interval: float
    ) -> None:
        self._ledger = ledger
        self._running_jobs = running_jobs
        self._interval = interval
        self._counts: tuple[int, ...] = ()
        self._first_rise = self._last_rise = 0.0  # since it was last over

    def note(self, *counts: int) -> None:
        """A rise in any of these means that resources are coming free."""
        if any(new > old for new, old in zip_longest(counts, self._counts, fillvalue=0)):
            self._last_rise = self._ledger.now
            self._first_rise = self._first_rise or self._last_rise
        self._counts = counts

    def is_over(self) -> bool:
        """It lasts for one resize interval at most."""
        now, latest = self._ledger.now, self._first_rise + self._interval
        if self._last_rise <= now < latest:
            until = min(self._last_rise + _QUIET * self._interval, latest)
            if until > now or any(map(_is_giving_back, self._running_jobs())):
                self._ledger.timers.wake_by(until if until > now else latest, now)
                return False
        self._first_rise = 0.0
        return True

    def nodes_coming_free(self) -> set[int]:
        """Those of the jobs that have given back a part of what they held, and are ending."""
        attempts = (job.current for job in self._running_jobs() if job.stop_reason)
        return {
            rank for each in attempts if each.held_count < len(each.shards) for rank in each.on_rank
        }


def _is_giving_back(job: Job) -> bool:
    attempt = job.current
    return bool(job.stop_reason or attempt.tasks_gone or attempt.held_count < len(attempt.shards))
