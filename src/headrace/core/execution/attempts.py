"""A job from its grant until its tasks have ended.

1. `launch` posts `alloc`, and `begin_shards` orders the prologs.
2. `script_ended` notes each prolog, and `check_prepared` launches the tasks after the last. No task
   starts until the prolog of every new node has succeeded.
3. `started` and `exited` note what each shard's agent reports. Then `release.py` takes over.

`repeat_orders` derives every outstanding order from the job's state, so no order is ever stored.
"""

from copy import copy

from headrace.config.settings import NodeConfig
from headrace.core.elastic.sizes import shard_plan
from headrace.core.execution.dispatch import Dispatch, about
from headrace.core.execution.release import Release
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.model.job import events, exec_events
from headrace.model.job.ordinary_run import annotations_of
from headrace.model.job.shard import EPILOG
from headrace.model.orders import Exited, ScriptEnded, split_token
from headrace.model.resources.rset import ResourceSet, describe, expiration_of


class Execution:
    def __init__(
        self, ledger: Ledger, allocation: Allocation, registry: NodeRegistry, config: NodeConfig
    ) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._holders = registry.holders
        self.dispatch = Dispatch(ledger, registry, config)
        self.release = Release(
            ledger, allocation, registry, self.dispatch, self._restart, self.check_prepared
        )

    @property
    def has_scripts(self) -> bool:
        return bool(self.dispatch.config.prolog or self.dispatch.config.epilog)

    def jobs_on(self, rank: int) -> list[Job]:
        return list(self._holders.get(rank, {}).values())

    def find_shard(self, rank: int, job_id: int, token: int) -> tuple[Job, int] | None:
        """The job and the shard that a message is about, unless that has been released."""
        job, (number, serial) = self._holders.get(rank, {}).get(job_id), split_token(token)
        shard = -serial or rank
        if job and job.current.number == number and shard in job.current.on_rank[rank]:
            return job, shard
        return None

    def adopt(self, job: Job) -> None:
        """Lists the job under each node that it holds."""
        for rank in job.current.on_rank:
            self._holders.setdefault(rank, {})[job.id] = job

    def launch(
        self,
        job: Job,
        resources: ResourceSet,
        shape: int = 0,
        minimum: list[list[int]] | None = None,
    ) -> None:
        self.record_launch(job, resources, None, shape, minimum)
        self.begin_shards(job)

    def record_launch(
        self,
        job: Job,
        resources: ResourceSet,
        at: float | None,
        shape: int = 0,
        minimum: list[list[int]] | None = None,
        began: float = 0.0,
    ) -> None:
        """Begins the job's next attempt in its eventlog, and gives no order."""
        ledger, template, first = self._ledger, job.template, job.attempt is None
        if job.proposal:
            ledger.post(job, copy(job.proposal), at)
        annotations = annotations_of(resources.nodes)
        kind = events.Alloc if first else events.Realloc
        alloc = kind(job.next_attempt, annotations, resources, began, minimum, shape)
        if template.starts_tasks:
            alloc.plan = shard_plan(job, *template.requests[shape], resources)
        ledger.post(job, alloc, at)
        if first:
            ledger.post_exec(job, exec_events.Init(), at)
        ledger.post_exec(job, exec_events.Starting(), at)
        self.adopt(job)
        ledger.milestones.job_allocated(job)

    def begin_shards(self, job: Job, new: list[int] | None = None) -> None:
        """Runs the prologs of these shards, or of all, and then their tasks."""
        if self.dispatch.config.prolog:
            shards = job.current.shards
            if opening := [key for key in new or shards if shards[key].opens_node]:
                self._ledger.post(job, events.PrologStart("prolog"))
            for shard in opening:
                self.dispatch.run_script(job, shard, "prolog")
        self.dispatch.launch_due(job)

    def repeat_orders(self, rank: int) -> None:
        """Brings an agent up to date that may have missed any order since the launch."""
        dispatch = self.dispatch
        for job in self.jobs_on(rank):
            attempt = job.current
            shards = sorted(attempt.on_rank[rank])
            live = [shard for shard in shards if attempt.shards[shard].is_live]
            for shard in shards:
                if attempt.shards[shard].phase is EPILOG:
                    dispatch.run_script(job, shard, "epilog")
            if job.stop_reason:
                dispatch.terminate(job, live)
            else:
                dispatch.terminate(
                    job, (shard for shard in self.release.dismissed(job) if shard in live)
                )
                for shard in set(attempt.awaiting_prolog).intersection(shards):
                    dispatch.run_script(job, shard, "prolog")
                dispatch.launch_due(job, rank)
                if attempt.was_ever_suspended:
                    dispatch.pause_or_continue(job, live)
            if attempt.resizing.count:
                dispatch.rebind(job, [rank])
            if job.updates or attempt.limit.expiration != attempt.first.expiration:
                dispatch.set_limit(job, live)

    def terminate(self, job: Job) -> None:
        if job.running:
            self.dispatch.terminate(job, job.current.live)

    def hurry_epilogs(self, job: Job) -> None:
        """Gives each running epilog only the grace, since the instance is shutting down."""
        shards = job.current.shards
        self.dispatch.terminate(job, (key for key in shards if shards[key].phase is EPILOG))

    def apply_duration(self, job: Job) -> None:
        """Sets the expiration to the end of its time limit, or of its nodes if that is sooner."""
        attempt = job.current
        own = expiration_of(attempt.limit.ticks_since, job.duration)
        end = self._allocation.scheduler.end_of(attempt.on_rank)
        expiration = min(own, end) if own and end else own or end
        if expiration != attempt.limit.expiration:
            self._ledger.post(job, events.ResourceUpdate(expiration))
            self._allocation.set_expiration(job, expiration)
            self.dispatch.set_limit(job, attempt.live)
            self._ledger.milestones.job_limit_moved(job)

    def script_ended(self, job: Job, shard: int, report: ScriptEnded) -> None:
        attempt, is_epilog = job.current, report.kind == "epilog"
        kind = exec_events.EpilogDone if is_epilog else exec_events.PrologDone
        done = kind(*about(attempt, shard), status=report.status)
        self._ledger.post_exec(job, done, report.timestamp)
        if is_epilog:
            self.release.cleaned(job, shard, report.timestamp)
        elif attempt.shards[shard].reached_epilog:
            # The agent ignored the order for the epilog, since the prolog was still running.
            self.dispatch.run_script(job, shard, "epilog")
        else:
            self.check_prepared(job, report.timestamp)

    def check_prepared(self, job: Job, at: float | None = None) -> None:
        attempt = job.current
        if attempt.scripts.in_prolog and not (attempt.awaiting_prolog or job.stop_reason):
            # An earlier growth's failure is over, since its node has been shed.
            failed = bool(attempt.ranks_with_failed_prolog)
            status = attempt.scripts.prolog_status if failed else 0
            self._ledger.post(job, events.PrologFinish("prolog", status), at)
            first, granted = about(attempt, attempt.first_shard), attempt.resizing.grown_at
            self._ledger.post_exec(job, exec_events.PrologsReady(*first, granted=granted))
            self.apply_duration(job)
            self.dispatch.launch_due(job)

    def started(self, job: Job, shard: int, at: float, port: int = 0) -> None:
        ledger, attempt = self._ledger, job.current
        if attempt.shards[shard].started:
            return
        if not attempt.started:
            ledger.post(job, events.Start(), at)
            ledger.milestones.job_started(job)
        ledger.post_exec(job, exec_events.TasksStarted(*about(attempt, shard), port), at)
        if attempt.started_count == 1 < len(attempt.shards):
            self.dispatch.launch_due(job)
        if attempt.started_count == len(attempt.shards) and attempt.resources is attempt.first:
            ledger.post_exec(job, exec_events.AllStarted(), at)

    def exited(self, job: Job, shard: int, report: Exited) -> None:
        attempt = job.current
        done = exec_events.TasksDone(
            *about(attempt, shard),
            status=report.status,
            max_rss=report.max_rss,
            cpu_time=report.cpu_time,
            peak_mem=report.peak_mem,
            without_mpi=report.without_mpi,
            interrupted=report.interrupted and attempt.outcome.failure is not None,
        )
        if gpu := report.gpu:
            done.gpu_time, done.gpu_watched, done.peak_gpu_mem = gpu.busy, gpu.watched, gpu.peak_mem
        if (files := report.files) and attempt.live == [shard]:  # no other can still write them
            needed = dict(zip(job.template.plan.needed_files, files.needed, strict=False))
            made = dict(zip(job.template.plan.made_files, files.made, strict=False))
            self._ledger.post_exec(job, exec_events.FilesSeen(needed, made), report.timestamp)
        self._ledger.post_exec(job, done, report.timestamp)
        if job.template.rule_set.rules:
            self._ledger.milestones.job_tasks_ended(job, shard)
        if job.template.nests and shard == attempt.first_shard:
            # The nested instance has ended, and its other nodes may not know.
            self.dispatch.terminate(job, attempt.live, hurried=True)
        self.release.tasks_ended(job, shard, report.timestamp)

    def _restart(self, job: Job, status: int) -> None:
        """Starts all tasks again on what the job holds, which never goes back to the scheduler."""
        attempt = job.current
        holding, part = attempt.holding, job.shape.parts[0]
        if part.nodes:
            slots = (attempt.first.nslots or 1) // len(attempt.first.nodes) * len(holding.nodes)
        else:
            slots = describe(holding.nodes).ncores // part.slots[0].cores
        self._ledger.post(job, events.Requeue(attempt.number, status, free=True))
        resources = holding._replace(nslots=slots, starttime=self._ledger.now)
        self.record_launch(
            job, resources, None, attempt.shape, attempt.minimum, attempt.limit.ticks_since
        )
        self.dispatch.launch_due(job)
