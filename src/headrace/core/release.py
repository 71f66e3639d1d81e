"""The end of an attempt. Each node goes back as soon as its own tasks and epilog are done."""

from signal import SIGKILL

from headrace.core.allocation import Allocation
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.orders import DECLINED
from headrace.formats.rset import ResourceSet
from headrace.formats.tree import Tree

# What a lost node's tasks come to, if no other node has a status: its next agent kills them.
_LOST_STATUS = (128 + SIGKILL) << 8
# Failures that say nothing of the program, and one that asked for a retry.
_ALWAYS_RETRIED = ("prolog", "output")
# Attempts that end so are repeated at no retry's cost.
FREE_REPEATS = (DECLINED,)


class Release:
    def __init__(self, ledger: Ledger, allocation: Allocation) -> None:
        self._ledger = ledger
        self._allocation = allocation

    def tasks_gone(self, job: Job, epilog: bool, at: float | None) -> None:
        """Call when the tasks of one more node have ended. `epilog` is whether one follows."""
        attempt = job.current
        if len(attempt.ended) < len(attempt.resources.nodes):
            return
        if attempt.in_prolog:
            self._ledger.post(job, "prolog-finish", script_context("prolog", job), at)
        if not _deserves_retry(job):
            self._finish(job, _status(job), at)
            if epilog or len(attempt.held) > 1:
                self._ledger.post(job, "epilog-start", {"description": "epilog"}, at)

    def give_back(self, job: Job, rank: int, at: float | None, epilog_seconds: float = 0.0) -> None:
        attempt = job.current
        final, share = len(attempt.held) == 1, attempt.share_of(rank)
        part = ResourceSet((share,), pools=attempt.resources.pools if final else ())
        self._allocation.free(job, part, final)
        charge = round(epilog_seconds * len(share.cores), 6)
        context: Tree = {"epilog_seconds": charge} if charge else {}
        if not final:
            self._ledger.post(job, "release", {"ranks": str(rank), "final": False} | context, at)
        elif not attempt.finished and _deserves_retry(job):
            context = {"attempt": attempt.number, "status": _status(job)} | context
            if attempt.failure and attempt.failure.type in FREE_REPEATS:
                context["free"] = True
            elif delay := job.template.retry.delay:
                context["not_before"] = round(self._ledger.now + delay, 6)
            self._ledger.post(job, "requeue", context, at)
        else:
            if not attempt.finished:  # it was canceled during an epilog, with a retry ahead
                self._finish(job, _status(job), at)
            self._free(job, "all" if len(attempt.resources.nodes) == 1 else str(rank), at, context)

    def close_out(self, job: Job) -> None:
        """For a job that ends between attempts, which to an RFC 21 reader is still running."""
        self._finish(job, job.current.waitstatus or 0, None)
        self._free(job, "all", None, {})

    def _finish(self, job: Job, status: int, at: float | None) -> None:
        ledger, outcome = self._ledger, {"status": status}
        if job.current.failure and not job.fatal:
            ledger.post(job, "exception", job.current.failure._asdict(), at)
        ledger.post_exec(job, "complete", outcome, at)
        ledger.post(job, "finish", outcome, at)

    def _free(self, job: Job, ranks: str, at: float | None, context: Tree) -> None:
        ledger = self._ledger
        if job.current.in_epilog:
            ledger.post(job, "epilog-finish", script_context("epilog", job), at)
        ledger.post_exec(job, "done", at=at)
        ledger.post(job, "release", {"ranks": ranks, "final": True} | context, at)
        ledger.post(job, "free", at=at)


def script_context(kind: str, job: Job) -> Tree:
    return {"description": kind, "status": job.current.script_status.get(kind, 0)}


def _status(job: Job) -> int:
    attempt = job.current
    leader = attempt.ended.get(attempt.resources.nodes[0].rank) if job.template.nests else None
    if attempt.fault or leader is not None:  # the other tasks only ended because that one did
        return attempt.fault or leader or 0
    known = (status for status in attempt.ended.values() if status is not None)
    return max(known, default=_LOST_STATUS)


def _deserves_retry(job: Job) -> bool:
    attempt, retry = job.current, job.template.retry
    if attempt.failure and attempt.failure.type in FREE_REPEATS:
        return not job.fatal
    if job.fatal or attempt.tries > retry.times or not (_status(job) or attempt.failure):
        return False
    lost = None in attempt.ended.values()
    always = attempt.failure is not None and attempt.failure.type in _ALWAYS_RETRIED
    return lost or always or retry.covers(_status(job) >> 8 or 1)
