"""Keeps a node's cores busy through a stream of short jobs.

Between one job's exit and the next one's launch lie two messages and a commit, which take longer
than a short job does. So the jobs at the head of the queue are prefetched:

1. `refill` takes them out of the queue, commits the list, and sends their launches ahead.
2. The agent starts each as soon as enough cores are free, and `started` then posts its `alloc`.
3. `recall` asks for the rest back, and `returned` queues them again once the agent has answered.

The queue's order holds because there is one node, and nothing else is scheduled meanwhile. The jobs
must be recalled before anything changes their priority or ends one of them.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count

from headrace.core.execution.attempts import Execution
from headrace.core.execution.dispatch import adapted, launches
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.queue.allocation import Allocation
from headrace.model.orders import FINAL_RETURN, PrefetchedLaunch, PrefetchStarted, Recall
from headrace.model.resources.amount import GPUS, MEMORY
from headrace.model.resources.rset import NodeShare, ResourceSet, expiration_of
from headrace.model.resources.shape import Shape

_SHORT_SECONDS = 1.0
_STREAK_TO_BEGIN = 4  # short jobs in a row
_AHEAD_SECONDS = 0.05  # of work for each core
_TIME_TO_SPARE_SECONDS = 10.0  # before the allocation ends, for a job to be prefetched
_MOST_AHEAD = 64  # should the node be lost, these count as started


class Prefetch:
    def __init__(self, ledger: Ledger, allocation: Allocation, execution: Execution) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._execution = execution
        self.jobs: dict[int, Job] = {}  # in the order of the queue
        self.rank = 0
        self._recall: str | None = None
        self._recalls = count()
        self._streak = 0
        self._typical_seconds = 0.0
        self._latest_shape: Shape | None = None  # of the latest job to end
        self._last_moved = 0.0
        self._watching = False

    def restore(self, rank: int, jobs: Iterable[Job]) -> None:
        self.rank = rank
        self.jobs.update((job.id, job) for job in jobs)

    def outranked_by(self, priority: int) -> bool:
        return bool(self.jobs) and priority > (next(reversed(self.jobs.values())).priority or 0)

    def recall(self, again: bool = False) -> None:
        """`again` is for an agent that may have missed the last recall."""
        self._streak = 0
        if self.jobs and (again or self._recall is None):
            # The answer to an older recall says nothing of the jobs that were sent since.
            self._recall = f"{self._ledger.now}/{next(self._recalls)}"
            self._ledger.order(self.rank, Recall(self._recall))

    def returned(self, token: str) -> None:
        if token in (self._recall, FINAL_RETURN):
            for job in self._empty():
                self._allocation.enqueue(job)

    def write_off(self, node: NodeShare) -> Iterator[Job]:
        """Begins an attempt for each job on a lost node, since any of them may have started.

        The caller must free each job's resources before it takes the next.
        """
        for job in self._empty():
            resources = _placeholder(job.template.shape, node)
            assert resources
            self._record_launch(job, resources.nodes[0], self._ledger.now)
            yield job

    def _empty(self) -> list[Job]:
        jobs, self._recall = list(self.jobs.values()), None
        self.jobs.clear()
        self._record()
        return jobs

    def note_exit(self, job: Job, at: float) -> None:
        seconds = max(at - (job.t_run or 0), 0.0005)
        self._latest_shape = job.template.shape
        self._streak = self._streak + 1 if seconds < _SHORT_SECONDS else 0
        self._typical_seconds += (min(seconds, _SHORT_SECONDS) - self._typical_seconds) / 4

    def started(self, node: NodeShare, report: PrefetchStarted) -> None:
        job = self.jobs.get(report.job)
        if job is None or job.next_attempt != report.attempt:
            return
        del self.jobs[job.id]
        self._record()
        start = max(min(report.timestamp, self._ledger.now), job.t_latest)
        self._record_launch(job, NodeShare(node.rank, node.host, report.cores, report.gpus), start)
        self._execution.started(job, node.rank, start)

    def _record_launch(self, job: Job, share: NodeShare, start: float) -> None:
        end = self._allocation.scheduler.end_of([share.rank])
        expiration = expiration_of(start, job.duration) or end
        slots = job.template.shape.slots[0].number.minimum
        properties = self._allocation.scheduler.properties_of([share])
        resources = ResourceSet((share,), slots, start, expiration, properties)
        self._allocation.assume(job, resources)
        self._execution.record_launch(job, resources, start)

    def refill(self, node: NodeShare, backfill: bool) -> None:
        """Call when the scheduler has nothing more to give, and only if this is the one node.

        Under `backfill`, a job of another size stays out, since others may have to pass it.
        """
        if self.jobs and self._allocation.outranks(next(reversed(self.jobs.values()))):
            self.recall()
        if self._streak < _STREAK_TO_BEGIN or self._recall:
            return
        each_core = 1 + int(_AHEAD_SECONDS / self._typical_seconds)
        wanted = min(len(node.cores) * each_core, _MOST_AHEAD)
        end = self._allocation.scheduler.end_of([node.rank])
        before, model = len(self.jobs), None
        while len(self.jobs) < wanted and (job := self._allocation.best()):
            seconds, template = job.duration, job.template
            if job.running or 0 < end < self._ledger.now + seconds + _TIME_TO_SPARE_SECONDS:
                break
            limit = seconds or (end and end - self._ledger.now)
            if not (model and model[0] is template):  # its jobs are all laid out alike
                plain = template.is_plain and not template.nests
                resources = _placeholder(template.shape, node) if plain else None
                if resources is None or (backfill and template.shape != self._latest_shape):
                    break
                ((_, first),) = launches(job, resources, 0, 0, ("", 0), PrefetchedLaunch)
                self._execution.dispatch.locate([(node.rank, first)], [node.rank])
                model = template, first
            self._allocation.withdraw(job)
            self.jobs[job.id], self.rank = job, node.rank
            self._ledger.order(node.rank, adapted(model[1], job, limit))
        if len(self.jobs) > before:
            self._record()

    def _record(self) -> None:
        self._ledger.step.prefetch = self.rank, self.jobs
        self._last_moved = self._ledger.now
        self._watch()

    def _watch(self) -> None:
        if self.jobs and not self._watching:
            self._watching = True
            self._ledger.timers.span_until(
                self._ledger.now + 2 * _SHORT_SECONDS, self._check_moving
            )

    def _check_moving(self) -> None:
        """Recalls jobs that wait behind long ones, since losing the node would fail them too."""
        self._watching = False
        if self.jobs and abs(self._ledger.now - self._last_moved) > _SHORT_SECONDS:
            self.recall()
        else:
            self._watch()


@lru_cache(maxsize=64)
def _placeholder(shape: Shape, node: NodeShare) -> ResourceSet | None:
    """Any cores and GPUs of the right number. None if the shape needs more than such a count."""
    amount, cores, nodes = shape.least
    gpus, memory = GPUS.count(amount), MEMORY.count(amount)
    slot, *others = shape.slots
    plain = not (memory or nodes or others or slot.sockets or shape.pools or shape.requirement)
    plain = plain and not shape.grouping.tiers
    if not (plain and slot.number.fixed) or cores > len(node.cores) or gpus > len(node.gpus):
        return None
    return ResourceSet((NodeShare(node.rank, node.host, node.cores[:cores], node.gpus[:gpus]),))
