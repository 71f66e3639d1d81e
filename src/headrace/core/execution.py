"""A job from its grant to its last free node: orders to agents, and events from their reports.

The first node starts ahead of the others, so that it has truncated a shared output file before
they write to it. A node goes back to the scheduler as soon as its own tasks are gone.
"""

from collections.abc import Iterator
from itertools import islice
from signal import SIGALRM, SIGKILL, SIGTERM

from headrace.core.allocation import Allocation
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.orders import Exited, Launch, SetDuration, Signal, Terminate
from headrace.formats.fold import Attempt
from headrace.formats.rset import ResourceSet, describe
from headrace.formats.text import storable

# What a lost node's tasks come to, if no other node has a status: its next agent kills them.
_LOST_STATUS = (128 + SIGKILL) << 8


class Execution:
    def __init__(self, ledger: Ledger, allocation: Allocation) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._on_rank: dict[int, dict[int, Job]] = {}  # the jobs with tasks there, by id

    def jobs_on(self, rank: int) -> list[Job]:
        return list(self._on_rank.get(rank, {}).values())

    def live_job(self, rank: int, job_id: int, attempt: int) -> Job | None:
        """The job that a report is about, unless the report is late or repeated."""
        job = self._on_rank.get(rank, {}).get(job_id)
        return job if job and _attempt(job).number == attempt else None

    def adopt(self, job: Job) -> None:
        for rank in live_ranks(job):
            self._on_rank.setdefault(rank, {})[job.id] = job

    def launch(self, job: Job, resources: ResourceSet) -> None:
        self.record_launch(job, resources)
        self._ledger.order(*next(_launches(job)))

    def record_launch(self, job: Job, resources: ResourceSet, at: float | None = None) -> None:
        ledger = self._ledger
        annotations = {"sched": {"resource_summary": describe(resources.nodes).summary}}
        ledger.post(job, "alloc", {"annotations": annotations, "R": resources.to_dict()}, at)
        ledger.post_exec(job, "init", at=at)
        ledger.post_exec(job, "starting", at=at)
        self.adopt(job)

    def repeat_orders(self, rank: int) -> None:
        """Brings an agent up to date that may have missed any order since the launch."""
        for job in self.jobs_on(rank):
            attempt = _attempt(job)
            if job.fatal:
                self._ledger.order(rank, _termination(job))
            elif rank not in attempt.launched and (attempt.started or rank == min(attempt.held)):
                self._ledger.order(rank, dict(_launches(job))[rank])
            if job.updates:
                self._ledger.order(rank, SetDuration(job.id, attempt.number, job.duration))

    def terminate(self, job: Job) -> None:
        for rank in live_ranks(job):
            self._ledger.order(rank, _termination(job))

    def signal(self, job: Job, number: int) -> None:
        for rank in live_ranks(job):
            self._ledger.order(rank, Signal(job.id, _attempt(job).number, number))

    def apply_duration(self, job: Job) -> None:
        attempt = _attempt(job)
        expiration = round(attempt.resources.starttime + job.duration, 6) if job.duration else 0.0
        self._ledger.post(job, "resource-update", {"expiration": expiration})
        self._allocation.set_expiration(job, expiration)
        for rank in live_ranks(job):
            self._ledger.order(rank, SetDuration(job.id, attempt.number, job.duration))

    def started(self, job: Job, rank: int, at: float) -> None:
        ledger, attempt = self._ledger, _attempt(job)
        if rank in attempt.launched:
            return
        if not attempt.started:
            ledger.post(job, "start", at=at)
            if len(attempt.held) > 1 and not job.fatal:
                for other, launch in islice(_launches(job), 1, None):
                    ledger.order(other, launch)
        ledger.post_exec(job, "shell.init", {"rank": rank}, at)
        if len(attempt.launched) == len(attempt.resources.nodes):
            ledger.post_exec(job, "shell.start", at=at)

    def exited(self, job: Job, rank: int, report: Exited) -> None:
        context = {
            "rank": rank,
            "status": report.status,
            "max_rss": report.max_rss,
            "cpu_time": report.cpu_time,
        }
        self._ledger.post_exec(job, "shell.done", context, report.timestamp)
        self._release(job, rank, report.timestamp)

    def lost(self, job: Job, rank: int) -> None:
        self._ledger.post_exec(job, "shell.lost", {"rank": rank})
        self._release(job, rank, None)

    def _release(self, job: Job, rank: int, at: float | None) -> None:
        ledger, attempt = self._ledger, _attempt(job)
        del self._on_rank[rank][job.id]
        final = len(attempt.held) == 1
        if final:
            known = (status for status in attempt.ended.values() if status is not None)
            outcome = {"status": max(known, default=_LOST_STATUS)}
            ledger.post_exec(job, "complete", outcome, at)
            ledger.post(job, "finish", outcome, at)
            ledger.post_exec(job, "done", at=at)
        ranks = "all" if len(attempt.resources.nodes) == 1 else str(rank)
        ledger.post(job, "release", {"ranks": ranks, "final": final}, at)
        self._allocation.free(job, (rank,), final)
        if final:
            ledger.post(job, "free", at=at)


def live_ranks(job: Job) -> list[int]:
    """The ranks on which the job may still have tasks."""
    return sorted(job.attempt.held.difference(job.attempt.ended)) if job.attempt else []


def _attempt(job: Job) -> Attempt:
    assert job.attempt
    return job.attempt


def _termination(job: Job) -> Terminate:
    timed_out = job.fatal and job.fatal.type == "timeout"
    return Terminate(job.id, _attempt(job).number, int(SIGALRM if timed_out else SIGTERM))


def _launches(job: Job) -> Iterator[tuple[int, Launch]]:
    return launches(job, _attempt(job).resources, _attempt(job).number)


def launches(
    job: Job, resources: ResourceSet, attempt: int, kind: type[Launch] = Launch
) -> Iterator[tuple[int, Launch]]:
    template, nodes = job.template, resources.nodes
    tasks = template.tasks.tasks_by_node(template.shape, resources)
    first_task, total_tasks = 0, sum(tasks)
    for index, node in enumerate(nodes):
        launch = kind(
            job.id,
            attempt,
            template.key,
            storable(job.name),
            node.cores,
            node.gpus,
            node_index=index,
            nnodes=len(nodes),
            first_task=first_task,
            local_tasks=tasks[index],
            total_tasks=total_tasks,
            duration=job.duration,
        )
        yield node.rank, launch
        first_task += tasks[index]
