"""The end of an attempt, or of a part of it.

A shard goes back as soon as its own tasks are done, and the last on a node after the epilog. Shards
that a shrink takes go back together.
"""

from collections.abc import Callable
from signal import SIGKILL

from headrace.core.execution.dispatch import Dispatch, about
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.formats.tree import Tree
from headrace.model.job.attempt import JobException
from headrace.model.orders import DECLINED, PREEMPT, RESIZE
from headrace.model.resources.rset import ResourceSet

# What a lost node's tasks come to, if no other node has a status: its next agent kills them.
LOST_STATUS = (128 + SIGKILL) << 8
# Failures that say nothing of the program, and one that asked for a retry.
_ALWAYS_RETRIED = ("prolog", "output")
# Attempts that end so are repeated at no retry's cost.
FREE_REPEATS = (DECLINED, PREEMPT, RESIZE)


class Release:
    def __init__(
        self,
        ledger: Ledger,
        allocation: Allocation,
        registry: NodeRegistry,
        dispatch: Dispatch,
        restart: Callable[[Job, int], None],
        check_prepared: Callable[[Job, float | None], None],
    ) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._registry = registry
        self._dispatch = dispatch
        self._restart = restart
        self._check_prepared = check_prepared

    def tasks_ended(self, job: Job, shard: int, at: float | None) -> None:
        attempt = job.current
        if attempt.tasks_gone and not _restarts(job):
            self._conclude(job, at)
        elif attempt.shards[shard].leaving or attempt.tasks_gone:
            self.advance_shrink(job, at)
        elif not job.template.keeps_nodes:
            self._retire(job, shard, at)

    def cleaned(self, job: Job, shard: int, at: float | None) -> None:
        if job.current.shards[shard].leaving and job.current.resize:
            self.advance_shrink(job, at)
        else:
            self._give_back(job, shard, at)

    def lost(self, job: Job, rank: int) -> None:
        attempt, ledger = job.current, self._ledger
        was_over, shards = attempt.tasks_gone, sorted(attempt.on_rank[rank])
        for shard in shards:
            if shard not in attempt.ended:
                cut_short = {"interrupted": True} if attempt.failure else {}
                ledger.post_exec(job, "shell.lost", about(attempt, shard) | cut_short)
            if self._dispatch.config.epilog or shard in attempt.cleaning or attempt.resizes:
                cut_off = shard in attempt.cleaning and shard not in attempt.cleaned
                status = {"status": LOST_STATUS} if cut_off else {}
                ledger.post_exec(job, "epilog.lost", about(attempt, shard) | status)
        # With no task left it ends instead, since the shrink might take all that it still holds.
        goes_on = not attempt.tasks_gone or _restarts(job)
        if attempt.resize and goes_on and all(attempt.shards[shard].leaving for shard in shards):
            self.advance_shrink(job, None)
        else:
            self.lapse(job, "it lost a node")
        if job.attempt is attempt and attempt.tasks_gone and not was_over and not _restarts(job):
            self._conclude(job, None)
        for shard in shards:
            if shard in attempt.held:  # whatever the shrink still waits for, this node is gone
                self._give_back(job, shard, None)
        if job.attempt is attempt and attempt.held and attempt.tasks_gone:
            self._conclude(job, None)

    def dismissed(self, job: Job) -> list[int]:
        """The leaving shards whose tasks are to end now."""
        resize = job.current.resize
        waits = resize and not (job.template.starts_tasks or resize.get("confirmed"))
        return [] if waits or job.template.elasticity.mode == "restart" else job.current.leaving

    def advance_shrink(self, job: Job, at: float | None) -> None:
        attempt = job.current
        leaving = attempt.leaving if attempt.resize else []
        restarting = job.template.elasticity.mode == "restart" and not _unneeded(job, leaving)
        allowed = (
            attempt.tasks_gone
            if restarting
            else bool(self.dismissed(job)) or _unneeded(job, leaving)
        )
        if leaving and allowed and all(shard in attempt.ended for shard in leaving):
            for shard in self._last_on_their_nodes(job, leaving):
                self._begin_epilog(job, shard, at)
            if attempt.cleaning.intersection(leaving) <= attempt.cleaned:
                self._shrink(job, leaving, at)
                if attempt.tasks_gone and attempt.held and not _restarts(job):
                    self._conclude(job, at)  # a node was lost while the shrink was under way
        if attempt.tasks_gone and _restarts(job) and not attempt.resize:
            self._restart(job, _status(job))

    def lapse(self, job: Job, cause: str) -> None:
        """Closes the request that is under way, if any, with nothing changed."""
        if resize := job.current.resize:
            self._allocation.withdraw(job)
            self._ledger.post(job, "resize-lapse", {"request": resize["request"], "note": cause})

    def close_out(self, job: Job) -> None:
        """For a job that ends between attempts, which to an RFC 21 reader is still running."""
        self._finish(job, job.current.waitstatus or 0, None)
        self._free(job, {"ranks": "all"}, None)

    def settle(self, job: Job) -> None:
        """Call when a job has failed, since it may be waiting for a restart with no task left."""
        if job.running and job.current.tasks_gone and job.current.held:
            self._conclude(job, None)

    def _conclude(self, job: Job, at: float | None) -> None:
        """No task is left, and none will come."""
        attempt, ledger = job.current, self._ledger
        self.lapse(job, "the job's tasks ended")
        if attempt.in_prolog:
            context = script_context("prolog", job)
            if attempt.without_prolog:
                context["status"] = context["status"] or LOST_STATUS  # one was cut off
            ledger.post(job, "prolog-finish", context, at)
        if not (attempt.finished or _deserves_retry(job)):
            self._finish(job, _status(job), at)
            if self._dispatch.config.epilog:
                ledger.post(job, "epilog-start", {"description": "epilog"}, at)
        for shard in sorted(attempt.held):
            if shard in attempt.cleaned:
                self._give_back(job, shard, at)
            elif shard not in attempt.cleaning:
                self._retire(job, shard, at)

    def _retire(self, job: Job, shard: int, at: float | None) -> None:
        attempt = job.current
        if self._dispatch.config.epilog and attempt.on_rank[attempt.rank_of(shard)] == {shard}:
            self._begin_epilog(job, shard, at)
        else:
            self._give_back(job, shard, at)

    def _last_on_their_nodes(self, job: Job, leaving: list[int]) -> list[int]:
        attempt, going = job.current, set(leaving)
        sets = (attempt.on_rank[rank] for rank in sorted({attempt.rank_of(c) for c in leaving}))
        done = attempt.cleaning | attempt.cleaned
        whole = (shards for shards in sets if shards <= going and shards.isdisjoint(done))
        return [max(shards) for shards in whole] if self._dispatch.config.epilog else []

    def _begin_epilog(self, job: Job, shard: int, at: float | None) -> None:
        self._ledger.post_exec(job, "epilog.start", about(job.current, shard), at)
        self._dispatch.run_script(job, shard, "epilog")

    def _shrink(self, job: Job, leaving: list[int], at: float | None) -> None:
        attempt = job.current
        assert attempt.resize
        part = ResourceSet(attempt.shares_of(leaving))
        self._allocation.free(job, part, final=False)
        context = {"request": attempt.resize["request"], "R": part.to_dict()}
        self._ledger.post(job, "shrink", context | _epilog_charge(job, leaving), at)
        ranks = [share.rank for share in part.nodes]
        self._vacate(job, ranks)
        self._dispatch.rebind(job, ranks)
        self._check_prepared(job, at)

    def _give_back(self, job: Job, shard: int, at: float | None) -> None:
        attempt = job.current
        final, share = len(attempt.held) == 1, attempt.shards[shard].share
        part = ResourceSet((share,), pools=attempt.resources.pools if final else ())
        self._allocation.free(job, part, final)
        charge, whole = _epilog_charge(job, [shard]), attempt.on_rank[share.rank] == {shard}
        context: Tree = {"ranks": str(share.rank) if whole else ""} | charge
        if not final:
            if shard < 0 or not whole:
                context |= {"cell": shard, "R": part.to_dict()}
            self._ledger.post(job, "release", context | {"final": False}, at)
        elif not attempt.finished and _deserves_retry(job):
            self._requeue(job, charge, at)
        else:
            if not attempt.finished:  # it was canceled during an epilog, with a retry ahead
                self._finish(job, _status(job), at)
            self._free(job, context | ({"ranks": "all"} if len(attempt.shards) == 1 else {}), at)
        self._vacate(job, [share.rank])

    def _vacate(self, job: Job, ranks: list[int]) -> None:
        for rank in ranks:
            if rank not in job.current.on_rank:
                del self._registry.holders[rank][job.id]
                self._registry.busy_at[rank] = self._ledger.now

    def _requeue(self, job: Job, charge: Tree, at: float | None) -> None:
        context = {"attempt": job.current.number, "status": _status(job)} | charge
        if (failure := _failure(job)) and failure.type in FREE_REPEATS:
            context["free"] = True
        elif delay := job.template.retry.delay:
            context["not_before"] = round(self._ledger.now + delay, 6)
        self._ledger.post(job, "requeue", context, at)

    def _finish(self, job: Job, status: int, at: float | None) -> None:
        ledger, outcome = self._ledger, {"status": status}
        if (failure := _failure(job)) and not job.fatal:
            ledger.post(job, "exception", failure._asdict(), at)
        ledger.post_exec(job, "complete", outcome, at)
        ledger.post(job, "finish", outcome, at)

    def _free(self, job: Job, context: Tree, at: float | None) -> None:
        ledger = self._ledger
        if job.current.in_epilog:
            ledger.post(job, "epilog-finish", script_context("epilog", job), at)
        ledger.post_exec(job, "done", at=at)
        ledger.post(job, "release", context | {"final": True}, at)
        ledger.post(job, "free", at=at)


def script_context(kind: str, job: Job) -> Tree:
    return {"description": kind, "status": job.current.script_status.get(kind, 0)}


def _unneeded(job: Job, leaving: list[int]) -> bool:
    """Whether these shards are all lost, so that there is nobody to wait for."""
    return job.current.cleaned.issuperset(leaving) and job.current.cleaning.isdisjoint(leaving)


def _epilog_charge(job: Job, shards: list[int]) -> Tree:
    attempt = job.current
    if not attempt.cleaning:
        return {}
    spans = ((job.t_latest - attempt.ended_at[c], c) for c in shards if c in attempt.cleaning)
    charge = sum(seconds * len(attempt.shards[shard].share.cores) for seconds, shard in spans)
    return {"epilog_seconds": round(charge, 6)} if charge else {}


def _failure(job: Job) -> JobException | None:
    """A job that ended by itself, just as it was to be stopped, is not run again for that."""
    attempt = job.current
    failure = attempt.failure
    in_vain = failure and failure.type in (PREEMPT, RESIZE) and not attempt.interrupted
    return None if in_vain else failure


def _restarts(job: Job) -> bool:
    attempt, failure = job.current, _failure(job)
    if failure is None or failure.type != RESIZE or job.fatal:
        return False
    if attempt.in_prolog:  # a restart runs none, and this one may have been cut off
        return False
    # With a part of it lost or released, it has to queue for a whole allocation.
    kept = (key for key, shard in attempt.shards.items() if not (shard.leaving and attempt.resize))
    return all(
        key in attempt.held and key not in attempt.cleaned | attempt.cleaning for key in kept
    )


def _status(job: Job) -> int:
    attempt = job.current
    leader = attempt.ended.get(attempt.first_shard) if job.template.nests else None
    if attempt.fault or leader is not None:  # the other tasks only ended because that one did
        return attempt.fault or leader or 0
    worst = -1
    for key, status in attempt.ended.items():
        shard = attempt.shards[key]
        # The exit of a task that a shrink sent away is no failure.
        if status is not None and shard.tasks and not (shard.leaving and job.template.starts_tasks):
            worst = max(worst, status)
    return LOST_STATUS if worst < 0 else worst


def _deserves_retry(job: Job) -> bool:
    attempt, retry, failure = job.current, job.template.retry, _failure(job)
    if failure and failure.type in FREE_REPEATS:
        return not job.fatal
    if job.fatal or attempt.tries > retry.times or not (_status(job) or failure):
        return False
    lost = None in attempt.ended.values()
    always = failure is not None and failure.type in _ALWAYS_RETRIED
    return lost or always or retry.covers(_status(job) >> 8 or 1)
