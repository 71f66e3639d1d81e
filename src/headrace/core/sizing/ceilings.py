"""The most memory and time that a job could be given, and what it asks for after running out."""

import math
from bisect import bisect_left
from collections.abc import Callable

from headrace.core.job import Job
from headrace.core.queue.queues import Queues
from headrace.formats.sizes import MEBIBYTE
from headrace.formats.tree import Tree
from headrace.model.job.attempt import Attempt
from headrace.model.job.suggestions import FACTOR, OOM, TIMEOUT
from headrace.model.job.use import latest_reports
from headrace.model.jobspec.check import MAX_DURATION_SECONDS
from headrace.model.jobspec.updates import DURATION_PATH, MEM_PATH
from headrace.model.resources.amount import MEMORY, Amount
from headrace.sched.scheduler import Scheduler

_SHARE_OF_TIME_LEFT = 0.9  # of an instance that ends, since the job has yet to start


class Ceilings:
    def __init__(self, queues: Queues, scheduler: Scheduler) -> None:
        self._queues, self._scheduler = queues, scheduler

    def larger_request(self, job: Job, failure: str) -> Tree | None:
        """The update for the next attempt, if this failure calls for one and there is more."""
        retry = job.template.retry
        if failure not in (OOM, TIMEOUT) or job.has_piped_input:
            return None
        path = MEM_PATH if failure == OOM else DURATION_PATH
        factor = retry.mem_factor if failure == OOM else retry.time_factor
        if not (factor := factor or (FACTOR if path in job.auto else 0)):
            return None
        if failure == OOM and (had := job.shape.memory):
            # An amount that the job has been seen to pass is not worth an attempt.
            steps = math.floor(math.log(_overrun(job.current), factor)) + 1
            mem = self.memory_up_to(job, math.ceil(had * factor**steps))
            return {path: mem} if mem > had else None
        if failure == TIMEOUT and job.duration and job.shape.limit is None:
            seconds = self.seconds_up_to(job, round(job.duration * factor, 6))
            return {path: seconds} if seconds > job.duration else None
        return None

    def node_sizes(self, job: Job) -> list[Amount]:
        """Of the nodes that it may run on, as far as their memory is known."""
        sizes = (self._scheduler.node_sizes(s.requirement) for s in self._queues.shapes_of(job))
        return [size for each in sizes for size in each if MEMORY.count(size)]

    def memory_up_to(self, job: Job, wanted: int) -> int:
        """For each slot, in whole mebibytes."""
        mebibytes = -(-wanted // MEBIBYTE)
        # An instance that may grow refuses no size, so it is bounded by the nodes it knows.
        if largest := max(map(MEMORY.count, self.node_sizes(job)), default=0):
            together = min(_least_slots_on_a_node(job), largest // MEBIBYTE) or 1
            mebibytes = min(mebibytes, largest // together // MEBIBYTE)
        most = _largest(mebibytes, lambda n: self._could_run(job, {MEM_PATH: n * MEBIBYTE}, 0))
        return (most or mebibytes) * MEBIBYTE

    def seconds_up_to(self, job: Job, wanted: float) -> float:
        seconds = min(wanted, self._queues.of(job).max_duration or MAX_DURATION_SECONDS)
        if self._could_run(job, {}, seconds):
            return seconds
        most = _largest(int(seconds), lambda n: self._could_run(job, {}, n))
        return float(math.ceil(most * _SHARE_OF_TIME_LEFT)) or min(seconds, 1.0)

    def _could_run(self, job: Job, updates: Tree, seconds: float) -> bool:
        rules, shapes = self._queues.of(job), job.template_with(updates).shapes
        return not all(self._queues.why_never(s, rules, s.limit_or(seconds)) for s in shapes)


def _overrun(attempt: Attempt) -> float:
    """How many times its memory it was last seen to use on any node, and at least 1."""
    most = 1.0
    for rank, report in latest_reports(attempt).items():
        if asked := sum(shard.share.memory for shard in attempt.shards_on(rank)):
            most = max(most, report.memory / asked)
    return most


def _least_slots_on_a_node(job: Job) -> int:
    parts = (shape.parts[0] for shape in job.shapes)
    return min(part.slots[0].number.minimum if part.nodes else 1 for part in parts)


def _largest(most: int, fits: Callable[[int], bool]) -> int:
    """From 1 to `most`, or 0 if none fits."""
    if most and fits(most):
        return most
    return bisect_left(range(1, most), True, key=lambda count: not fits(count))
