"""A job from its grant to its last node: orders to agents, and events from their reports.

No task starts until every node's prolog has succeeded. Then the first node starts ahead of the
others, so that it has truncated a shared output file before they write to it.
"""

from collections.abc import Iterator
from itertools import islice
from signal import SIGALRM, SIGTERM

from headrace.core.allocation import Allocation
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.orders import (
    Exited,
    Launch,
    RunScript,
    ScriptEnded,
    ScriptKind,
    SetDuration,
    Signal,
    Terminate,
)
from headrace.core.release import Release, script_context
from headrace.core.roster import Roster
from headrace.formats.attempt import Attempt
from headrace.formats.layout import lay_out
from headrace.formats.rset import ResourceSet, describe, expiration_of
from headrace.formats.settings import NodeConfig
from headrace.formats.taskmap import process_mapping
from headrace.formats.text import storable
from headrace.formats.tree import Tree


class Execution:
    def __init__(
        self, ledger: Ledger, allocation: Allocation, roster: Roster, config: NodeConfig
    ) -> None:
        self._roster = roster
        self._ledger = ledger
        self._allocation = allocation
        self._config = config
        self.release = Release(ledger, allocation)
        self._on_rank: dict[int, dict[int, Job]] = {}  # the jobs that hold part of it, by id

    @property
    def has_scripts(self) -> bool:
        return bool(self._config.prolog or self._config.epilog)

    def jobs_on(self, rank: int) -> list[Job]:
        return list(self._on_rank.get(rank, {}).values())

    def live_job(self, rank: int, job_id: int, attempt: int) -> Job | None:
        """The job that a report is about, unless the node has since been released."""
        job = self._on_rank.get(rank, {}).get(job_id)
        return job if job and job.current.number == attempt else None

    def adopt(self, job: Job) -> None:
        for rank in job.current.held:
            self._on_rank.setdefault(rank, {})[job.id] = job

    def launch(self, job: Job, resources: ResourceSet) -> None:
        self.record_launch(job, resources)
        if not self._config.prolog:
            self._ledger.order(*next(self._launches(job)))
            return
        self._ledger.post(job, "prolog-start", {"description": "prolog"})
        for node in resources.nodes:
            self._run_script(job, node.rank, "prolog")

    def record_launch(self, job: Job, resources: ResourceSet, at: float | None = None) -> None:
        ledger = self._ledger
        annotations = {"sched": {"resource_summary": describe(resources.nodes).summary}}
        context: Tree = {"annotations": annotations, "R": resources.to_dict()}
        if job.attempt:
            ledger.post(job, "realloc", {"attempt": job.next_attempt, **context}, at)
        else:
            ledger.post(job, "alloc", context, at)
            ledger.post_exec(job, "init", at=at)
        ledger.post_exec(job, "starting", at=at)
        self.adopt(job)

    def repeat_orders(self, rank: int) -> None:
        """Brings an agent up to date that may have missed any order since the launch."""
        for job in self.jobs_on(rank):
            attempt = job.current
            if rank in attempt.ended:
                self._run_script(job, rank, "epilog")
                continue
            if job.fatal or attempt.failure:
                self._ledger.order(rank, _termination(job))
            elif attempt.in_prolog:
                if rank not in attempt.prepared:
                    self._run_script(job, rank, "prolog")
            elif rank not in attempt.launched and (attempt.launched or rank == min(attempt.held)):
                self._ledger.order(rank, dict(self._launches(job))[rank])
            if job.updates or attempt.expiration != attempt.resources.expiration:
                self._ledger.order(rank, SetDuration(job.id, attempt.number, _limit(job)))

    def terminate(self, job: Job) -> None:
        for rank in live_ranks(job):
            self._ledger.order(rank, _termination(job))

    def hurry_epilogs(self, job: Job) -> None:
        """Leaves each of them only the grace, since the instance is shutting down."""
        for rank in job.current.held.intersection(job.current.ended):
            self._ledger.order(rank, _termination(job))

    def signal(self, job: Job, number: int) -> None:
        for rank in live_ranks(job):
            self._ledger.order(rank, Signal(job.id, job.current.number, number))

    def apply_duration(self, job: Job) -> None:
        attempt = job.current
        own = expiration_of(attempt.resources.starttime, job.duration)
        end = self._allocation.scheduler.inventory.end_of(attempt.held)
        expiration = min(own, end) if own and end else own or end
        if expiration == attempt.expiration:
            return
        self._ledger.post(job, "resource-update", {"expiration": expiration})
        self._allocation.set_expiration(job, expiration)
        for rank in live_ranks(job):
            self._ledger.order(rank, SetDuration(job.id, attempt.number, _limit(job)))

    def prolog_ended(self, job: Job, rank: int, report: ScriptEnded) -> None:
        attempt = job.current
        self._note_script(job, rank, report)
        prepared = len(attempt.prepared) == len(attempt.resources.nodes)
        if prepared and not (job.fatal or attempt.failure):
            self._ledger.post(job, "prolog-finish", script_context("prolog", job), report.timestamp)
            self._ledger.order(*next(self._launches(job)))

    def started(self, job: Job, rank: int, at: float, port: int = 0) -> None:
        ledger, attempt = self._ledger, job.current
        if rank in attempt.launched:
            return
        if not attempt.started:
            ledger.post(job, "start", at=at)
            for listener in ledger.on_start:
                listener(job)
        ledger.post_exec(
            job, "shell.init", about(attempt, rank) | ({"port": port} if port else {}), at
        )
        if len(attempt.launched) == 1 < len(attempt.held) and not (attempt.failure or job.fatal):
            for other, launch in islice(self._launches(job), 1, None):
                ledger.order(other, launch)
        if len(attempt.launched) == len(attempt.resources.nodes):
            ledger.post_exec(job, "shell.start", at=at)

    def exited(self, job: Job, rank: int, report: Exited) -> None:
        context = about(job.current, rank)
        context |= {"status": report.status, "max_rss": report.max_rss, "cpu_time": report.cpu_time}
        if report.without_mpi:
            context["without_mpi"] = True
        self._ledger.post_exec(job, "shell.done", context, report.timestamp)
        if job.template.nests and rank == job.current.resources.nodes[0].rank:
            self.terminate(job)  # the instance is over, and its other nodes may not have heard
        self.release.tasks_gone(job, bool(self._config.epilog), report.timestamp)
        if self._config.epilog:
            self._run_script(job, rank, "epilog")
        else:
            self._give_back(job, rank, report.timestamp)

    def epilog_ended(self, job: Job, rank: int, report: ScriptEnded) -> None:
        self._note_script(job, rank, report)
        self._give_back(job, rank, report.timestamp, job.t_latest - job.current.ended_at[rank])

    def lost(self, job: Job, rank: int) -> None:
        if rank not in job.current.ended:
            self._ledger.post_exec(job, "shell.lost", about(job.current, rank))
            self.release.tasks_gone(job, False, None)
        self._give_back(job, rank, None)

    def _launches(self, job: Job) -> Iterator[tuple[int, Launch]]:
        attempt = job.current
        meeting = self._roster.known[attempt.resources.nodes[0].rank].address, attempt.port
        return launches(job, attempt.resources, attempt.number, _limit(job), meeting)

    def _give_back(self, job: Job, rank: int, at: float | None, epilog_seconds: float = 0) -> None:
        del self._on_rank[rank][job.id]
        self._roster.busy_at[rank] = self._ledger.now
        self.release.give_back(job, rank, at, epilog_seconds)

    def _run_script(self, job: Job, rank: int, kind: ScriptKind) -> None:
        command = self._config.prolog if kind == "prolog" else self._config.epilog
        self._ledger.order(rank, RunScript(job.id, job.current.number, kind, command, job.userid))

    def _note_script(self, job: Job, rank: int, report: ScriptEnded) -> None:
        context = about(job.current, rank) | {"status": report.status}
        self._ledger.post_exec(job, f"{report.kind}.done", context, report.timestamp)


def about(attempt: Attempt, rank: int) -> Tree:
    return {"rank": rank} if attempt.number == 1 else {"rank": rank, "attempt": attempt.number}


def live_ranks(job: Job) -> list[int]:
    """The ranks on which the job may still have tasks."""
    return sorted(job.attempt.held.difference(job.attempt.ended)) if job.attempt else []


def _limit(job: Job) -> float:
    """Its own time limit, or what is left of its allocation."""
    expiration, start = job.current.expiration, job.current.resources.starttime
    return max(round(expiration - start, 6), 1e-6) if expiration else 0.0


def _termination(job: Job) -> Terminate:
    reason = job.fatal or job.current.failure
    timed_out = reason and reason.type == "timeout"
    return Terminate(job.id, job.current.number, int(SIGALRM if timed_out else SIGTERM))


def launches(
    job: Job,
    resources: ResourceSet,
    attempt: int,
    limit: float,
    meeting: tuple[str, int],
    kind: type[Launch] = Launch,
) -> Iterator[tuple[int, Launch]]:
    template, nodes = job.template, resources.nodes
    layout = lay_out(template.shape, template.tasks, resources)
    total_tasks = sum(len(group.ranks) for groups in layout for group in groups)
    mapping = process_mapping(layout) if total_tasks > 1 else ""
    nodes_with_tasks = sum(map(bool, layout))
    for index, node in enumerate(nodes):
        launch = kind(
            job.id,
            attempt,
            template.key,
            storable(job.name),
            node.cores,
            node.gpus,
            node.memory,
            node_index=index,
            nnodes=len(nodes),
            groups=layout[index],
            total_tasks=total_tasks,
            duration=limit,
            userid=job.userid,
            nodes_with_tasks=nodes_with_tasks,
            mapping=mapping,
            meeting=meeting,
        )
        yield node.rank, launch
