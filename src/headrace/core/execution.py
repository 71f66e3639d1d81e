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
from headrace.formats.rset import ResourceSet, describe, expiration_of
from headrace.formats.text import storable
from headrace.formats.tree import Tree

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
            attempt = _attempt(job)
            if job.fatal or attempt.failure:
                self._ledger.order(rank, _termination(job))
            elif rank not in attempt.launched and (attempt.launched or rank == min(attempt.held)):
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
        expiration = expiration_of(attempt.resources.starttime, job.duration)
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
            for listener in ledger.on_start:
                listener(job)
        if len(attempt.held) > 1 and not (attempt.launched or attempt.failure or job.fatal):
            for other, launch in islice(_launches(job), 1, None):
                ledger.order(other, launch)
        ledger.post_exec(job, "shell.init", _about(attempt, rank), at)
        if len(attempt.launched) == len(attempt.resources.nodes):
            ledger.post_exec(job, "shell.start", at=at)

    def exited(self, job: Job, rank: int, report: Exited) -> None:
        context = _about(_attempt(job), rank)
        context |= {"status": report.status, "max_rss": report.max_rss, "cpu_time": report.cpu_time}
        self._ledger.post_exec(job, "shell.done", context, report.timestamp)
        self._release(job, rank, report.timestamp)

    def lost(self, job: Job, rank: int) -> None:
        self._ledger.post_exec(job, "shell.lost", _about(_attempt(job), rank))
        self._release(job, rank, None)

    def close_out(self, job: Job) -> None:
        """For a job that ends between attempts, which to an RFC 21 reader is still running."""
        self._finish(job, _attempt(job).waitstatus or 0, "all", None)

    def _release(self, job: Job, rank: int, at: float | None) -> None:
        attempt = _attempt(job)
        del self._on_rank[rank][job.id]
        final = len(attempt.held) == 1
        self._allocation.free(job, (rank,), final)
        if not final:
            self._ledger.post(job, "release", {"ranks": str(rank), "final": False}, at)
            return
        known = (status for status in attempt.ended.values() if status is not None)
        status = max(known, default=_LOST_STATUS)
        if _deserves_retry(job, status):
            self._requeue(job, status, at)
            return
        if attempt.failure and not job.fatal:
            self._ledger.post(job, "exception", attempt.failure._asdict(), at)
        self._finish(job, status, "all" if len(attempt.resources.nodes) == 1 else str(rank), at)

    def _requeue(self, job: Job, status: int, at: float | None) -> None:
        context: Tree = {"attempt": _attempt(job).number, "status": status}
        if delay := job.template.retry.delay:
            context["not_before"] = round(self._ledger.now + delay, 6)
        self._ledger.post(job, "requeue", context, at)

    def _finish(self, job: Job, status: int, ranks: str, at: float | None) -> None:
        ledger, outcome = self._ledger, {"status": status}
        ledger.post_exec(job, "complete", outcome, at)
        ledger.post(job, "finish", outcome, at)
        ledger.post_exec(job, "done", at=at)
        ledger.post(job, "release", {"ranks": ranks, "final": True}, at)
        ledger.post(job, "free", at=at)


def _deserves_retry(job: Job, status: int) -> bool:
    attempt, retry = _attempt(job), job.template.retry
    if job.fatal or attempt.number > retry.times or not (status or attempt.failure):
        return False
    # A lost node says nothing of the program, and a rule on its output asked for this.
    lost = None in attempt.ended.values()
    asked = attempt.failure is not None and attempt.failure.type == "output"
    return lost or asked or retry.covers(status >> 8 or 1)


def _about(attempt: Attempt, rank: int) -> Tree:
    return {"rank": rank} if attempt.number == 1 else {"rank": rank, "attempt": attempt.number}


def live_ranks(job: Job) -> list[int]:
    """The ranks on which the job may still have tasks."""
    return sorted(job.attempt.held.difference(job.attempt.ended)) if job.attempt else []


def _attempt(job: Job) -> Attempt:
    assert job.attempt
    return job.attempt


def _termination(job: Job) -> Terminate:
    reason = job.fatal or _attempt(job).failure
    timed_out = reason and reason.type == "timeout"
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
