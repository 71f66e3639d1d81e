"""What ended jobs asked for against what they used, by name, and what they should ask for."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median_high
from typing import NamedTuple, TypeVar

from headrace.client import listing
from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import JobFilter
from headrace.formats.sizes import MEBIBYTE
from headrace.formats.tree import Tree, get_path
from headrace.model.job.info import JobInfo
from headrace.model.job.suggestions import (
    FACTOR,
    MOST_RUNS,
    Need,
    mem_per_slot,
    need_of,
    suggest_mem,
    suggest_seconds,
)
from headrace.model.job.usage import NodePeak
from headrace.model.resources.shape import Shape, shape_of
from headrace.protocol import requests

_Number = TypeVar("_Number", int, float)
_SPARE_CORE = 0.1  # of use beyond a whole number of cores, which is no reason for another


class Efficiency(NamedTuple):
    """The jobs of one name that completed, or ran out of memory or time.

    Each amount is their median, unless its name says otherwise. Memory is in bytes for each slot.
    """

    name: str
    jobs: int
    ran_out: int  # how many of them ended for lack of memory or time
    cores: int
    cores_used: float
    mem: int | None
    mem_used: int
    max_mem_used: int
    time_limit: float | None
    runtime: float
    max_runtime: float
    suggested_cores_per_task: int | None  # only if that is fewer
    suggested_mem: int
    suggested_time_limit: float
    flags: str  # the suggestions, as options of `submit`


class _Sample(NamedTuple):
    need: Need
    ran_out: bool
    cores: int
    cores_used: float
    tasks: int  # 0 if its cores are not given by the task
    mem: int | None
    mem_used: int
    time_limit: float
    runtime: float


class _Sizing(NamedTuple):
    shape: Shape
    by_task: bool


def efficiency(pool: ConnectionPool, wanted: JobFilter) -> list[Efficiency]:
    """The names that have taken the most core-seconds come first."""
    if not (wanted.get("states") or wanted.get("results")):
        wanted = wanted | {"states": ["inactive"]}
    by_name = defaultdict[str, list[_Sample]](list)
    for page in listing.list_pages(pool, None, wanted):
        for name, sample in _samples(pool, [job for job in page if job.result and job.t_run]):
            by_name[name].append(sample)
    taken = {name: sum(s.cores * s.runtime for s in samples) for name, samples in by_name.items()}
    return [_summary(name, by_name[name]) for name in sorted(taken, key=lambda n: (-taken[n], n))]


def _samples(pool: ConnectionPool, jobs: list[JobInfo]) -> Iterator[tuple[str, _Sample]]:
    reply = pool.call(requests.Templates(ids=[job.id for job in jobs]))
    sizings = {key: _read_sizing(template) for key, template in reply["templates"]}
    for job, key in zip(listing.with_details(pool, jobs), reply["keys"], strict=True):
        if key is None:  # it has just been purged
            continue
        (shape, by_task), cores = sizings[key], job.ncores or 0
        used = mem_per_slot(shape, _fullest_node(job))
        runtime = max((job.t_cleanup or 0) - (job.t_run or 0) - job.suspended_seconds, 0)
        if need := need_of(job.result, job.exception, used, runtime):
            sample = _Sample(
                need,
                ran_out=not job.success,
                cores=cores,
                cores_used=cores * (job.cpu_efficiency or 0),
                tasks=job.ntasks if by_task else 0,
                mem=job.mem,
                mem_used=used,
                time_limit=job.duration,
                runtime=runtime,
            )
            yield job.name, sample


def _fullest_node(job: JobInfo) -> NodePeak:
    if node := job.annotations.get("fullest_node"):
        return NodePeak(**node)
    return NodePeak(job.peak_mem or 0, (job.ncores or 0) // (job.nnodes or 1))


def _read_sizing(template: Tree) -> _Sizing:
    shape = shape_of(template["resources"])
    by_resource = get_path(template, "attributes.system.shell.options.per-resource")
    one_each = all(task["count"] == {"per_slot": 1} for task in template["tasks"])
    return _Sizing(shape, one_each and not (by_resource or shape.exclusive or shape.slots[1:]))


def _summary(name: str, samples: list[_Sample]) -> Efficiency:
    """The samples are in the order of a listing: the latest first."""
    latest = samples[:MOST_RUNS]
    needs = [sample.need for sample in latest]
    cores, mem, seconds = _fewer_cores(latest), suggest_mem(needs), suggest_seconds(needs)
    flags = [f"-c{cores}"] if cores else []
    flags += f"--mem={_size_flag(mem)}", f"-t{seconds / 60:.0f}m"
    if (most := max(need.mem for need in needs)) > mem:  # the tail is left to retries
        flags += f"--retries={math.ceil(math.log(most / mem, FACTOR))}", f"--retry-mem={FACTOR}"
    return Efficiency(
        name,
        len(samples),
        sum(s.ran_out for s in samples),
        median_high(s.cores for s in samples),
        round(median_high(s.cores_used for s in samples), 2),
        _median_given(s.mem for s in samples),
        median_high(s.mem_used for s in samples),
        max(s.mem_used for s in samples),
        _median_given(s.time_limit for s in samples),
        round(median_high(s.runtime for s in samples), 3),
        round(max(s.runtime for s in samples), 3),
        cores,
        mem,
        seconds,
        " ".join(flags),
    )


def _fewer_cores(samples: list[_Sample]) -> int | None:
    if not all(sample.tasks for sample in samples):
        return None
    needed = max(math.ceil(max(s.cores_used / s.tasks for s in samples) - _SPARE_CORE), 1)
    return needed if needed < median_high(s.cores // s.tasks for s in samples) else None


def _median_given(amounts: Iterable[_Number | None]) -> _Number | None:
    given = [amount for amount in amounts if amount]
    return median_high(given) if given else None


def _size_flag(size: int) -> str:
    mebibytes = size // MEBIBYTE
    return f"{mebibytes}M" if mebibytes < 1024 else f"{mebibytes / 1024:g}G"
