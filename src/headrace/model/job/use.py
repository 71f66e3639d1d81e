"""What a job has used so far: ended tasks by their events, and the rest by the latest reports."""

from typing import NamedTuple

from headrace.model.job.attempt import Attempt
from headrace.model.job.info import fraction
from headrace.model.orders import Measured


class Use(NamedTuple):
    """The last fields of `JobInfo`, by the same names."""

    peak_mem: int | None
    cpu_efficiency: float | None
    gpu_utilization: float | None
    peak_gpu_mem: int | None


def latest_reports(attempt: Attempt) -> dict[int, Measured]:
    """By rank, for the nodes on which it still has tasks."""
    shards = attempt.shards.values()
    return {each.share.rank: each.measured for each in shards if each.measured and each.is_live}


def use_so_far(attempt: Attempt, last_event: float) -> Use:
    usage, reports = attempt.usage, latest_reports(attempt)
    gpus = [report.gpu_so_far for report in reports.values() if report.gpu_so_far]
    on_gpus = (usage.peak_gpu_mem, *(gpu.peak_mem for gpu in gpus))

    def known_until(key: int) -> float:
        """Cores count only for the time of which it is known how they were used."""
        if not (shard := attempt.shards[key]).is_live:
            return last_event
        return reports[shard.share.rank].timestamp if shard.share.rank in reports else 0.0

    cpu_time = (usage.cpu_time or 0) + sum(report.cpu_time for report in reports.values())
    held = usage.core_seconds_until(known_until) - usage.epilog_seconds
    return Use(
        max([usage.peak_mem or 0, *(report.peak_mem for report in reports.values())]) or None,
        fraction(cpu_time, held) if reports or usage.cpu_time is not None else None,
        fraction(
            usage.gpu_time + sum(gpu.busy for gpu in gpus),
            usage.gpu_watched + sum(gpu.watched for gpu in gpus),
        ),
        max((size for size in on_gpus if size is not None), default=None),
    )
