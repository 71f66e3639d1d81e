"""What a job was using over time. Readings are observations, and no state is folded from them."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple


class Reading(NamedTuple):
    """What a job used on one node, in the `seconds` before `time`."""

    time: float
    memory: int  # bytes, the most that its processes held together
    cores: float  # how many it kept busy, on average
    gpu: float | None  # the fraction of the time that its GPUs were busy
    gpu_memory: int | None  # bytes, the most on any one GPU
    rank: int
    attempt: int
    seconds: float


def thinned(readings: Sequence[Reading], count: int) -> list[Reading]:
    """At most `count` that stand for all of these, which are of one node and in order.

    Each covers about as much of the time that the job ran. No peak is lost, and means stay true.
    """
    total, before = sum(reading.seconds for reading in readings) or 1.0, 0.0
    places = []
    for reading in readings:
        places.append(min(int((before + reading.seconds / 2) / total * count), count - 1))
        before += reading.seconds
    groups = groupby(zip(places, readings, strict=True), lambda pair: pair[0])
    return [_merged([reading for _, reading in group]) for _, group in groups]


def _merged(readings: Sequence[Reading]) -> Reading:
    on_gpus = [reading.gpu_memory for reading in readings if reading.gpu_memory is not None]
    return readings[-1]._replace(
        memory=max(reading.memory for reading in readings),
        cores=_mean([(reading.cores, reading.seconds) for reading in readings]) or 0.0,
        gpu=_mean([(each.gpu, each.seconds) for each in readings if each.gpu is not None]),
        gpu_memory=max(on_gpus, default=None),
        seconds=round(sum(reading.seconds for reading in readings), 3),
    )


def _mean(weighted: Sequence[tuple[float, float]]) -> float | None:
    total = sum(weight for _, weight in weighted)
    return round(sum(value * weight for value, weight in weighted) / total, 4) if total else None
