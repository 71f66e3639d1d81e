"""Remarks on a job that has used more than it asked for, or only a small part of it."""

from collections import Counter
from collections.abc import Iterator

from headrace.core.job import Job
from headrace.formats.sizes import MEBIBYTE, encode_size
from headrace.model.job.attempt import Attempt
from headrace.model.job.states import RUN, Result
from headrace.model.job.use import latest_reports, use_so_far
from headrace.model.jobspec.updates import MEM_PATH
from headrace.model.resources.rset import describe

# A job that failed or has only begun may not have come to its real work.
_ENDED_AFTER_SECONDS = 1.0
_RUNNING_FOR_SECONDS = 60.0

_SMALL_PART = 0.25
_SMALL_PART_OF_CORES = 0.55  # so that one busy core of two counts
_MEMORY_WORTH_SAVING = 256 * MEBIBYTE


def describe_use(job: Job, now: float) -> str:
    if not (attempt := job.attempt):
        return ""
    remarks = list(_excess(job, attempt))
    if _has_shown_its_needs(job, now):
        remarks += _waste(job, attempt)
    return "".join(f"; {remark}" for remark in remarks)


def _has_shown_its_needs(job: Job, now: float) -> bool:
    end = job.t_cleanup or now
    seconds = end - (job.t_run or end) - job.current.time_suspended(end)
    if job.state is RUN:
        return seconds >= _RUNNING_FOR_SECONDS and bool(latest_reports(job.current))
    return seconds >= _ENDED_AFTER_SECONDS and job.result in (Result.COMPLETED, Result.TIMEOUT)


def _memory_by_rank(attempt: Attempt) -> list[tuple[int, int]]:
    """Each node's peak where it was measured, and its limit. A resize would have moved that."""
    if attempt.resources is not attempt.first:
        return []
    peaks = Counter({rank: report.peak_mem for rank, report in latest_reports(attempt).items()})
    for shard in attempt.shards.values():
        peaks[shard.share.rank] = max(peaks[shard.share.rank], shard.peak_mem)
    return [(peaks[node.rank], node.memory) for node in attempt.first.nodes if node.memory]


def _excess(job: Job, attempt: Attempt) -> Iterator[str]:
    if job.stop_reason and job.stop_reason.type == "oom":  # its note says so
        return
    if above := [(peak, asked) for peak, asked in _memory_by_rank(attempt) if peak > asked]:
        peak, asked = max(above)
        verb = "has used" if job.state is RUN else "used"
        memory = f"{encode_size(asked)} of memory{_on_a_node(attempt)}"
        yield f"it asked for {memory} and {verb} {encode_size(peak)}"


def _waste(job: Job, attempt: Attempt) -> Iterator[str]:
    has = "has " if job.state is RUN else ""
    nodes = [] if MEM_PATH in job.auto else _memory_by_rank(attempt)  # that corrects itself
    peak, asked = max(nodes, key=lambda node: node[0] / node[1], default=(0, 0))
    if 0 < peak < asked * _SMALL_PART and asked - peak >= _MEMORY_WORTH_SAVING:
        memory = f"{encode_size(asked)} of memory{_on_a_node(attempt)}"
        yield f"it {has}used only {encode_size(peak)} of its {memory}"
    use, cores = use_so_far(attempt, job.t_latest), describe(attempt.resources.nodes).ncores
    was_sampled = latest_reports(attempt) or any(s.peak_mem for s in attempt.shards.values())
    efficiency = use.cpu_efficiency
    if was_sampled and cores > 1 and efficiency is not None and efficiency < _SMALL_PART_OF_CORES:
        yield f"it {has}kept its {cores} cores only {efficiency:.0%} busy"
    if use.gpu_utilization is not None and use.gpu_utilization < _SMALL_PART:
        gpus = "GPUs" if sum(len(node.gpus) for node in attempt.resources.nodes) > 1 else "GPU"
        yield f"it {has}kept its {gpus} only {use.gpu_utilization:.0%} busy"


def _on_a_node(attempt: Attempt) -> str:
    return " on a node" if len(attempt.first.nodes) > 1 else ""
