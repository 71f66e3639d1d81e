"""A job from its grant until its tasks have ended: events from agents' reports.

No task starts until the prolog of every new node has succeeded.
"""

from headrace.config.settings import NodeConfig
from headrace.core.elastic.sizes import shard_plan
from headrace.core.execution.dispatch import Dispatch, about
from headrace.core.execution.release import Release, script_context
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.formats.tree import Tree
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
        for rank in job.current.on_rank:
            self._holders.setdefault(rank, {})[job.id] = job

    def launch(self, job: Job, resources: ResourceSet, **details: object) -> None:
        self.record_launch(job, resources, None, **details)
        self.begin_shards(job)

    def record_launch(
        self, job: Job, resources: ResourceSet, at: float | None, **details: object
    ) -> None:
        ledger = self._ledger
        annotations = {"sched": {"resource_summary": describe(resources.nodes).summary}}
        context: Tree = {"annotations": annotations, "R": resources.to_dict()}
        if details:
            context |= {key: value for key, value in details.items() if value}
        if job.template.starts_tasks:
            context["cells"] = shard_plan(
                job, job.template.shapes[context.get("shape", 0)], resources
            )
        if job.attempt:
            ledger.post(job, "realloc", {"attempt": job.next_attempt, **context}, at)
        else:
            ledger.post(job, "alloc", context, at)
            ledger.post_exec(job, "init", at=at)
        ledger.post_exec(job, "starting", at=at)
        self.adopt(job)
        ledger.milestones.job_allocated(job)

    def begin_shards(self, job: Job, new: list[int] | None = None) -> None:
        """Runs the prologs of these shards, or of all, and then their tasks."""
        attempt = job.current
        opening = (
            [c for c in new or attempt.shards if attempt.shards[c].opens_node]
            if self.dispatch.config.prolog
            else []
        )
        if opening:
            self._ledger.post(job, "prolog-start", {"description": "prolog"})
        for shard in opening:
            self.dispatch.run_script(job, shard, "prolog")
        self.dispatch.launch_due(job)

    def repeat_orders(self, rank: int) -> None:
        """Brings an agent up to date that may have missed any order since the launch."""
        dispatch = self.dispatch
        for job in self.jobs_on(rank):
            attempt = job.current
            shards = sorted(attempt.on_rank[rank])
            live = [shard for shard in shards if shard not in attempt.ended]
            for shard in shards:
                if shard in attempt.cleaning and shard not in attempt.cleaned:
                    dispatch.run_script(job, shard, "epilog")
            if job.fatal or attempt.failure:
                dispatch.terminate(job, live)
            else:
                dispatch.terminate(
                    job, (shard for shard in self.release.dismissed(job) if shard in live)
                )
                for shard in set(attempt.unprepared).intersection(shards):
                    dispatch.run_script(job, shard, "prolog")
                dispatch.launch_due(job, rank)
            if attempt.resizes:
                dispatch.rebind(job, [rank])
            if job.updates or attempt.expiration != attempt.first.expiration:
                dispatch.set_limit(job, live)

    def terminate(self, job: Job) -> None:
        if job.running:
            self.dispatch.terminate(job, job.current.live)

    def hurry_epilogs(self, job: Job) -> None:
        """Leaves each of them only the grace, since the instance is shutting down."""
        attempt = job.current
        self.dispatch.terminate(job, (attempt.held & attempt.cleaning) - attempt.cleaned)

    def apply_duration(self, job: Job) -> None:
        attempt = job.current
        own = expiration_of(attempt.limit_began, job.duration)
        end = self._allocation.scheduler.inventory.end_of(attempt.on_rank)
        expiration = min(own, end) if own and end else own or end
        if expiration != attempt.expiration:
            self._ledger.post(job, "resource-update", {"expiration": expiration})
            self._allocation.set_expiration(job, expiration)
            self.dispatch.set_limit(job, attempt.live)

    def script_ended(self, job: Job, shard: int, report: ScriptEnded) -> None:
        attempt, ledger = job.current, self._ledger
        context = about(attempt, shard) | {"status": report.status}
        ledger.post_exec(job, f"{report.kind}.done", context, report.timestamp)
        if report.kind == "epilog":
            self.release.cleaned(job, shard, report.timestamp)
        elif shard in attempt.cleaning:  # the agent passed over the epilog while this still ran
            self.dispatch.run_script(job, shard, "epilog")
        else:
            self.check_prepared(job, report.timestamp)

    def check_prepared(self, job: Job, at: float | None = None) -> None:
        attempt = job.current
        if attempt.in_prolog and not (attempt.unprepared or job.fatal or attempt.failure):
            self._ledger.post(job, "prolog-finish", script_context("prolog", job), at)
            context = about(attempt, attempt.first_shard) | {"granted": attempt.grown_at}
            self._ledger.post_exec(job, "shell.ready", context)
            self.apply_duration(job)
            self.dispatch.launch_due(job)

    def started(self, job: Job, shard: int, at: float, port: int = 0) -> None:
        ledger, attempt = self._ledger, job.current
        if shard in attempt.launched:
            return
        if not attempt.started:
            ledger.post(job, "start", at=at)
            ledger.milestones.job_started(job)
        ledger.post_exec(
            job, "shell.init", about(attempt, shard) | ({"port": port} if port else {}), at
        )
        if len(attempt.launched) == 1 < len(attempt.shards):
            self.dispatch.launch_due(job)
        if len(attempt.launched) == len(attempt.shards) and attempt.resources is attempt.first:
            ledger.post_exec(job, "shell.start", at=at)

    def exited(self, job: Job, shard: int, report: Exited) -> None:
        attempt = job.current
        context = about(attempt, shard)
        context |= {"status": report.status, "max_rss": report.max_rss, "cpu_time": report.cpu_time}
        if report.without_mpi:
            context["without_mpi"] = True
        if report.interrupted and attempt.failure:
            context["interrupted"] = True
        self._ledger.post_exec(job, "shell.done", context, report.timestamp)
        if job.template.nests and shard == attempt.first_shard:
            # The instance is over, and its other nodes may not have heard.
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
        self._ledger.post(
            job, "requeue", {"attempt": attempt.number, "status": status, "free": True}
        )
        resources = holding._replace(nslots=slots, starttime=self._ledger.now)
        self.record_launch(
            job, resources, None, began=attempt.limit_began, core=attempt.core, shape=attempt.shape
        )
        self.dispatch.launch_due(job)
