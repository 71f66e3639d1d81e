"""The end of an attempt, or of a part of it.

1. `tasks_ended` is called for each shard. `_retire` runs the epilog if the shard is the job's last
   on its node, and `cleaned` is called when that has ended.
2. `_give_back` returns the shard to the scheduler at once, without waiting for the others. Only the
   shards that a shrink takes go back together, in `advance_shrink`.
3. When no task is left, `_conclude` posts `finish`, unless the job `deserves_retry`.
4. With the last shard, `_give_back` posts `free`, or `requeue` for a retry.

`lost` takes the shards of a lost node through all of this at once.
"""

from collections.abc import Callable

from headrace.core.execution.dispatch import Dispatch, about
from headrace.core.execution.retries import (
    LOST_STATUS,
    deserves_retry,
    enlargement_of,
    failure_of,
    repeats_for_free,
    restarts_in_place,
    status_of,
)
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.model.job import events, exec_events
from headrace.model.job.shard import CLEANED, EPILOG
from headrace.model.resources.rset import ResourceSet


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
        if attempt.tasks_gone and not restarts_in_place(job):
            self._conclude(job, at)
        elif attempt.shards[shard].leaving or attempt.tasks_gone:
            self.advance_shrink(job, at)
        elif not job.template.keeps_nodes:
            self._retire(job, shard, at)

    def cleaned(self, job: Job, shard: int, at: float | None) -> None:
        if job.current.shards[shard].leaving and job.current.resizing.request:
            self.advance_shrink(job, at)
        else:
            self._give_back(job, shard, at)

    def lost(self, job: Job, rank: int) -> None:
        attempt, ledger = job.current, self._ledger
        was_over, shards = attempt.tasks_gone, sorted(attempt.on_rank[rank])
        for key in shards:
            shard, place = attempt.shards[key], about(attempt, key)
            if shard.is_live:
                lost = exec_events.TasksLost(*place, bool(attempt.outcome.failure))
                if last := shard.measured:
                    lost.peak_mem, lost.cpu_time = last.peak_mem, last.cpu_time
                ledger.post_exec(job, lost)
            if self._dispatch.config.epilog or shard.reached_epilog or attempt.resizing.count:
                status = LOST_STATUS if shard.phase is EPILOG else 0
                ledger.post_exec(job, exec_events.EpilogLost(*place, status))
        # A job with no task left ends instead of shrinking, which could leave it holding nothing.
        goes_on = not attempt.tasks_gone or restarts_in_place(job)
        all_leaving = all(attempt.shards[key].leaving for key in shards)
        if attempt.resizing.request and goes_on and all_leaving:
            self.advance_shrink(job, None)
        else:
            self.lapse(job, "it lost a node")
        ended_now = attempt.tasks_gone and not was_over
        if job.attempt is attempt and ended_now and not restarts_in_place(job):
            self._conclude(job, None)
        for key in shards:
            if key in attempt.on_rank.get(rank, ()):  # a shrink cannot wait for a lost node
                self._give_back(job, key, None)
        if job.attempt is attempt and attempt.holds_resources and attempt.tasks_gone:
            self._conclude(job, None)

    def dismissed(self, job: Job) -> list[int]:
        """The leaving shards whose tasks are to end now."""
        resizing = job.current.resizing
        confirmed = resizing.shrinking and resizing.shrinking.confirmed
        waits = resizing.request and not (job.template.starts_tasks or confirmed)
        return [] if waits or job.template.elasticity.mode == "restart" else job.current.leaving

    def advance_shrink(self, job: Job, at: float | None) -> None:
        attempt = job.current
        leaving = attempt.leaving if attempt.resizing.request else []
        restarting = job.template.elasticity.mode == "restart" and not _all_lost(job, leaving)
        allowed = (
            attempt.tasks_gone
            if restarting
            else bool(self.dismissed(job)) or _all_lost(job, leaving)
        )
        if leaving and allowed and not any(attempt.shards[key].is_live for key in leaving):
            for shard in self._last_on_their_nodes(job, leaving):
                self._begin_epilog(job, shard, at)
            if not any(attempt.shards[key].phase is EPILOG for key in leaving):
                self._shrink(job, leaving, at)
                if attempt.tasks_gone and attempt.holds_resources and not restarts_in_place(job):
                    self._conclude(job, at)  # a node was lost while the shrink was under way
        if attempt.tasks_gone and restarts_in_place(job) and not attempt.resizing.request:
            self._restart(job, status_of(job))

    def lapse(self, job: Job, cause: str) -> None:
        """Closes the requests that are open, if any, with nothing changed."""
        self.withdraw_growth(job, cause)
        if resize := job.current.resizing.shrinking:
            self._ledger.post(job, events.ResizeLapse(resize.request, cause))

    def withdraw_growth(self, job: Job, cause: str) -> None:
        if growth := job.current.resizing.wanted:
            self._allocation.withdraw(job)
            self._ledger.post(job, events.ResizeLapse(growth.request, cause))

    def close_out(self, job: Job) -> None:
        """Posts `finish` and `free` for a job that ends between attempts, as RFC 21 expects."""
        self._finish(job, job.current.outcome.waitstatus or 0, None)
        self._free(job, "all", None, None)

    def settle(self, job: Job) -> None:
        """Call when a job has failed, since it may be waiting for a restart with no task left."""
        if job.running and job.current.tasks_gone and job.current.holds_resources:
            self._conclude(job, None)

    def _conclude(self, job: Job, at: float | None) -> None:
        """No task is left, and none will come."""
        attempt, ledger = job.current, self._ledger
        self.lapse(job, "the job's tasks ended")
        if attempt.scripts.in_prolog:
            cut_off = LOST_STATUS if attempt.without_prolog else 0
            status = attempt.scripts.prolog_status or cut_off
            ledger.post(job, events.PrologFinish("prolog", status), at)
        if not (attempt.outcome.finished or deserves_retry(job)):
            self._finish(job, status_of(job), at)
            if self._dispatch.config.epilog:
                ledger.post(job, events.EpilogStart("epilog"), at)
        for shard in sorted(attempt.held):
            if (phase := attempt.shards[shard].phase) is CLEANED:
                self._give_back(job, shard, at)
            elif phase < EPILOG:
                self._retire(job, shard, at)

    def _retire(self, job: Job, shard: int, at: float | None) -> None:
        attempt = job.current
        # Jobs are prefetched only without an epilog, but a restart may have brought one.
        wants_epilog = self._dispatch.config.epilog and self._allocation.has_grant(job)
        if wants_epilog and attempt.on_rank[attempt.rank_of(shard)] == {shard}:
            self._begin_epilog(job, shard, at)
        else:
            self._give_back(job, shard, at)

    def _last_on_their_nodes(self, job: Job, leaving: list[int]) -> list[int]:
        """For each node that these shards leave altogether, the one that runs its epilog."""
        attempt = job.current
        going = {key for key in leaving if attempt.shards[key].phase < EPILOG}
        sets = (attempt.on_rank[rank] for rank in sorted({attempt.rank_of(c) for c in leaving}))
        whole = (shards for shards in sets if shards <= going)
        return [max(shards) for shards in whole] if self._dispatch.config.epilog else []

    def _begin_epilog(self, job: Job, shard: int, at: float | None) -> None:
        self._ledger.post_exec(job, exec_events.EpilogBegun(*about(job.current, shard)), at)
        self._dispatch.run_script(job, shard, "epilog")

    def _shrink(self, job: Job, leaving: list[int], at: float | None) -> None:
        attempt = job.current
        assert attempt.resizing.request
        part = ResourceSet(attempt.shares_of(leaving))
        self._allocation.free(job, part, final=False)
        shrink = events.Shrink(attempt.resizing.request.request, part, _epilog_charge(job, leaving))
        self._ledger.post(job, shrink, at)
        ranks = [share.rank for share in part.nodes]
        self._vacate(job, ranks)
        self._dispatch.rebind(job, ranks)
        self._check_prepared(job, at)
        if attempt.resizing.growing:
            self._allocation.enqueue(job)

    def _give_back(self, job: Job, shard: int, at: float | None) -> None:
        attempt = job.current
        final, share = attempt.held_count == 1, attempt.shards[shard].share
        part = ResourceSet((share,), pools=attempt.pools if final else ())
        self._allocation.free(job, part, final)
        charge, whole = _epilog_charge(job, [shard]), attempt.on_rank[share.rank] == {shard}
        ranks = str(share.rank)
        if not final:
            release = events.Release(ranks=ranks, epilog_seconds=charge, final=False)
            if not whole:
                release.resources = part
            self._ledger.post(job, release, at)
        elif not attempt.outcome.finished and deserves_retry(job):
            self._requeue(job, charge, at)
        else:
            if not attempt.outcome.finished:  # it was canceled during an epilog, with a retry ahead
                self._finish(job, status_of(job), at)
            self._free(job, "all" if len(attempt.shards) == 1 else ranks, charge, at)
        self._vacate(job, [share.rank])

    def _vacate(self, job: Job, ranks: list[int]) -> None:
        for rank in ranks:
            if rank not in job.current.on_rank:
                del self._registry.holders[rank][job.id]
                self._registry.busy_at[rank] = self._ledger.now

    def _requeue(self, job: Job, charge: float | None, at: float | None) -> None:
        requeue = events.Requeue(job.current.number, status_of(job), charge)
        if repeats_for_free(job):
            requeue.free = True
        elif delay := job.template.retry.delay:
            requeue.not_before = round(self._ledger.now + delay, 6)
        if enlargement := enlargement_of(job):
            self._ledger.post(job, enlargement, at)
        self._ledger.post(job, requeue, at)

    def _finish(self, job: Job, status: int, at: float | None) -> None:
        ledger = self._ledger
        if (failure := failure_of(job)) and not job.fatal:
            ledger.post(job, events.ExceptionRaised(*failure), at)
        ledger.post_exec(job, exec_events.Complete(status), at)
        ledger.post(job, events.Finish(status), at)

    def _free(self, job: Job, ranks: str, charge: float | None, at: float | None) -> None:
        ledger, scripts = self._ledger, job.current.scripts
        if scripts.in_epilog:
            ledger.post(job, events.EpilogFinish("epilog", scripts.epilog_status), at)
        ledger.post_exec(job, exec_events.Done(), at)
        ledger.post(job, events.Release(ranks=ranks, epilog_seconds=charge, final=True), at)
        ledger.post(job, events.Free(), at)


def _all_lost(job: Job, keys: list[int]) -> bool:
    """Whether these shards are all on lost nodes, so that there is nobody to wait for."""
    shards = (job.current.shards[key] for key in keys)
    return all(shard.phase is CLEANED and not shard.reached_epilog for shard in shards)


def _epilog_charge(job: Job, keys: list[int]) -> float | None:
    """The core-seconds that these shards have spent on epilogs."""
    charge = 0.0
    for key in () if job.current.suspension else keys:
        if (shard := job.current.shards[key]).epilog_began is not None:
            charge += (job.t_latest - shard.epilog_began) * len(shard.share.cores)
    return round(charge, 6) if charge else None
