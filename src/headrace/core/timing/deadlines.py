"""Ends a job that misses its --start-by, --finish-by, --kill-at or --start-at."""

import math

from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.template import Template
from headrace.errors import RefusedError
from headrace.formats import duration
from headrace.model.job.states import CLEANUP, INACTIVE
from headrace.model.jobspec.elasticity import UNTIMED
from headrace.model.resources.shape import Shape

LATE_SECONDS = 2.0  # past its --start-at, for a job to count as late


class Deadlines:
    def __init__(self, ledger: Ledger, lifecycle: Lifecycle) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle

    def check(self, template: Template, seconds: float, is_rerun: bool = False) -> None:
        """Refuses times that cannot be kept."""
        if (timing := template.timing) is UNTIMED:
            return
        begins = (float(o["value"]) for o in template.plan.others if o["scheme"] == "begin-time")
        earliest = max(self._ledger.now, timing.start_at, *begins)
        if 0 < timing.start_at < earliest - LATE_SECONDS and not is_rerun:
            raise RefusedError("--start-at is in the past, or before the job's --begin-time")
        seconds = _longest(template.shapes, seconds)
        if timing.finish_by and not seconds:
            raise RefusedError("--finish-by needs a time limit; give -t")
        latest = {
            "--start-by": timing.start_by,
            "--finish-by": timing.finish_by and timing.finish_by - seconds,
            "--kill-at": timing.kill_at,
        }
        for flag, time in latest.items():
            if 0 < time <= earliest or time < 0:
                short = duration.encode(earliest - time)
                raise RefusedError(f"{flag} is too soon by {short} for the job ever to meet it")

    def watch(self, job: Job) -> None:
        """Ends the job if it is late, or sets a timer. Call when the job queues or is updated."""
        if job.template.timing is not UNTIMED and job.state not in (CLEANUP, INACTIVE):
            time, kind, note = self._next(job)
            if time <= self._ledger.now:
                self._lifecycle.raise_exception(job, kind, note)
            elif time < math.inf:
                self._ledger.timers.at(time, lambda: self._expire(job, time))

    def _expire(self, job: Job, time: float) -> None:
        if self._next(job)[0] >= time:  # or else a timer for an earlier time replaced this
            self.watch(job)

    def _next(self, job: Job) -> tuple[float, str, str]:
        timing = job.template.timing
        due = [(timing.kill_at, "deadline", "it reached its --kill-at")]
        if not job.running:
            latest = timing.finish_by and max(
                timing.finish_by - _longest(job.shapes, job.duration), 1
            )
            due.append((latest, "deadline", "it could no longer end by its --finish-by"))
        else:  # its limit may have been raised
            due.append((timing.finish_by, "deadline", "it reached its --finish-by"))
        if job.attempt is None:
            due.append((timing.start_by, "deadline", "it had not started by its --start-by"))
            late = timing.start_at + LATE_SECONDS if timing.cancel_if_late else 0
            due.append((late, "cancel", "it could not start at its --start-at"))
        return min((entry for entry in due if entry[0]), default=(math.inf, "", ""))


def _longest(shapes: tuple[Shape, ...], seconds: float) -> float:
    """Of the limits of a job's equivalent requests, since it may get any. 0 if one has none."""
    limits = [shape.limit_or(seconds) for shape in shapes]
    return min(limits) and max(limits)
