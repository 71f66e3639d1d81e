"""Writes the scheduler's eventlog: each change in why a job waits, behind what, and until when.

To keep every job's log exact, each step would have to visit the whole queue. So only the front of
each queue and the latest arrivals are followed, and looks at them are rationed twice: by the clock,
to about one a second, and by their counted cost, to a small part of the work done meanwhile.
"""

from collections import deque
from itertools import islice
from typing import NamedTuple

from headrace.core.core import Core
from headrace.core.job import Job
from headrace.core.ledger import Step
from headrace.core.queue.pending import PendingQueue
from headrace.core.queue.reasons import Reason, Reasons, holders_of
from headrace.core.why.predicted import in_predicted_turn
from headrace.formats.tree import Tree
from headrace.model.job.eventlog import Event
from headrace.model.job.states import SCHED

_FRONT = 64  # of each queue
_ARRIVALS = 32  # from one look to the next
_FOLLOWED = 128  # others stay followed while there are fewer than this
# The pause that a look has to earn, and how much of that may be saved up.
_SECONDS_A_LOOK, _SECONDS_A_JOB, _SECONDS_A_NODE, _SECONDS_SAVED = 0.04, 0.01, 0.005, 2.0
# Costs and credit count visits to a job. A job earns a few in its life, and takes some 60 to run.
_VISITS_A_LOOK, _VISITS_A_NODE = 4, 0.5
_CREDIT_A_CHANGED_JOB, _CREDIT_A_SECOND = 1, 2
_MOST_CREDIT, _MOST_DEBT = 256, 120  # so no change waits for more than a minute
_EVERY_CHANGE = 16  # entries; after these, a moving queue gets one for each tenth of the wait


class _Logged(NamedTuple):
    """A job's latest entry."""

    reason: Reason
    behind: int | None
    time: float
    first_time: float
    entries: int


class WaitLog:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._arrivals: deque[int] = deque(maxlen=_ARRIVALS)
        self._followed: dict[int, _Logged] = {}
        self._conditions: tuple[object, ...] = ()
        self._stale = False
        self._looked_at = self._paused_until = 0.0
        self._credit: float = _MOST_CREDIT  # as of the last look, plus what jobs have earned since

    def follow(self, step: Step, now: float) -> None:
        """Adds its entries to a step that has ended."""
        core = self._core
        self._credit += _CREDIT_A_CHANGED_JOB * len(step.jobs)
        queued = (job.id for job in step.jobs.values() if job.state is SCHED)
        self._arrivals.extend(islice(queued, _ARRIVALS))
        queues = core.allocation.pending_queues()
        asked = sum(len(queue.asked) for queue in queues)
        if not (asked or self._arrivals or self._followed):
            return
        conditions = asked, core.scheduler.nodes_up(), core.scheduler.fault  # change with no event
        if step.jobs or step.nodes or step.metadata or conditions != self._conditions:
            self._stale, self._conditions = True, conditions
        if not self._stale or core.busy or not core.scheduling:
            return
        due = max(self._paused_until, self._looked_at - self._credit / _CREDIT_A_SECOND)
        if self._looked_at <= now < due:
            core.timers.wake_by(due, now)
            return
        cost = _VISITS_A_LOOK + _VISITS_A_NODE * len(core.nodes.known)
        cost += self._look(queues, step, now)
        credit = self._credit + _CREDIT_A_SECOND * max(now - self._looked_at, 0)
        self._credit = max(min(credit, _MOST_CREDIT) - cost, -_MOST_DEBT)
        pause = _SECONDS_A_JOB * len(self._followed) + _SECONDS_A_NODE * len(core.nodes.known)
        since = min(max(self._paused_until, now - _SECONDS_SAVED), now)
        self._stale, self._looked_at = False, now
        self._paused_until = since + _SECONDS_A_LOOK + pause

    def _look(self, queues: list[PendingQueue], step: Step, now: float) -> int:
        """Returns how many jobs it has visited."""
        core, before, self._followed = self._core, self._followed, {}
        fronts = [job_id for queue in queues for job_id in islice(queue.asked, _FRONT)]
        wanted = dict.fromkeys((*fronts, *self._arrivals))
        self._arrivals.clear()
        reasons, heads = Reasons(core, now), dict[PendingQueue, Job | None]()
        for job_id in (*wanted, *(job_id for job_id in before if job_id not in wanted)):
            job = core.jobs.get(job_id)
            if not job or job.state is not SCHED or job_id in core.prefetch.jobs:
                continue
            if job_id not in wanted and len(self._followed) >= _FOLLOWED:
                break
            reason, last = reasons.of(job), before.get(job_id)
            behind = self._behind(job, heads, now) if reason.in_turn else None
            if last is None or last.time < (job.t_run or 0.0):  # the wait is a new one
                last = _Logged(reason, behind, now, now, 1)
            elif _is_news(last, reason, behind, now):
                last = _Logged(reason, behind, now, last.first_time, last.entries + 1)
            if last is not before.get(job_id):
                step.sched_events.append((job_id, _entry(job, last)))
            self._followed[job_id] = last
        return max(len(wanted), len(self._followed))

    def _behind(self, job: Job, heads: dict[PendingQueue, Job | None], now: float) -> int | None:
        """The first job of its queue. For that one, a running job that has what it lacks."""
        core = self._core
        if (queue := core.allocation.pending_of(job)) not in heads:
            predicted = in_predicted_turn(core, queue, now)
            heads[queue] = predicted[0][0] if predicted else queue.head()
        if (head := heads[queue]) and head is not job:
            return head.id
        return min((other.id for other in holders_of(core, job)), default=None)


def _is_news(last: _Logged, reason: Reason, behind: int | None, now: float) -> bool:
    thinned = last.entries >= _EVERY_CHANGE and last.reason.in_turn and reason.in_turn
    if thinned and now - last.time < (now - last.first_time) / 10:
        return False
    if (reason.kind, behind) != (last.reason.kind, last.behind):
        return True
    old, new = last.reason.estimate, reason.estimate
    if old is None or new is None:
        return old != new
    return abs(new - old) > max(60.0, (old - now) / 10)


def _entry(job: Job, logged: _Logged) -> Event:
    context: Tree = {"reason": logged.reason.kind, "note": logged.reason.text}
    if logged.behind:
        context["behind"] = logged.behind
    if logged.reason.estimate:
        context["t_estimate"] = logged.reason.estimate
    if job.attempt:
        context["attempt"] = job.next_attempt
    return Event(logged.time, "wait", context)
