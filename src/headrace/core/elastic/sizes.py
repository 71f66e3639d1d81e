"""A running job's size, in units of its outermost resource: nodes, or else slots."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from headrace.core.job import Job
from headrace.errors import RefusedError
from headrace.formats import idset
from headrace.formats.count import Count
from headrace.formats.shape_text import parse_shape_text
from headrace.model.job.shard import ShardPlan
from headrace.model.resources.amount import CORES, Amount, divided
from headrace.model.resources.layout import Rules, count_tasks
from headrace.model.resources.requirement import both, requirement_of
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import Shape, shape_of


class Unit(NamedTuple):
    """One node or slot of a job."""

    rank: int
    amount: Amount
    cores: tuple[
        tuple[int, int], ...
    ]  # pairs of a shard, and how many of its cores are in this unit


def units_of(job: Job) -> list[Unit]:
    """Those that are not leaving, in the order in which they came. The first has task 0."""
    attempt, part = job.current, job.shape.parts[0]
    staying = [(k, c) for k, c in attempt.shards.items() if c.holds_resources and not c.leaving]
    if part.nodes:
        by_rank: dict[int, list[int]] = {}
        for key, shard in staying:
            by_rank.setdefault(shard.share.rank, []).append(key)
        return [_node_unit(job, shards) for shards in by_rank.values()]
    units = []
    for key, shard in staying:
        each = shard.slot_cores or part.slots[0].cores
        slots = len(shard.share.cores) // each
        amount = CORES.without(divided(shard.share.amount, slots)) + CORES.of(each)
        units += [Unit(shard.share.rank, amount, ((key, each),))] * slots
    return units


def beyond_minimum(job: Job, units: list[Unit]) -> list[Unit]:
    """Those that are no part of a malleable job's minimum, the latest first."""
    minimum = Counter({rank: cores for rank, cores, *_ in job.current.minimum or ()})
    beyond = []
    for unit in units:
        if minimum[unit.rank] > 0:
            minimum[unit.rank] -= CORES.count(unit.amount)
        else:
            beyond.append(unit)
    return beyond[::-1]


def excess_over_allowed(job: Job, size: int) -> int:
    """How many units more must go for a malleable job of that size to have one that it allows."""
    return size - (job.shape.parts[0].size.largest_within(size) or size)


def leaving_cores(units: Iterable[Unit]) -> list[list[int]]:
    cores: Counter[int] = Counter()
    for unit in units:
        cores.update(dict(unit.cores))
    return [list(pair) for pair in cores.items()]


def growth_shape(job: Job, count: int, text: str | None = None, same_nodes: bool = False) -> Shape:
    """`count` more of the job's own outermost resource, or of the shape in `text`."""
    own = job.shape
    if text:
        shape = shape_of(parse_shape_text(text)).smallest
        if shape.grouping.tiers:
            raise RefusedError("a growth keeps the job's groups, so leave them out of --shape")
        count *= shape.parts[0].size.minimum
    else:
        shape = own.smallest
    held = {"ranks": [idset.encode(job.current.on_rank)]}
    where = held if same_nodes else {"not": [held]} if shape.parts[0].nodes else {}
    requirement = both(own.requirement, requirement_of(where))
    shape = replace(shape, pools=(), requirement=requirement, grouping=own.grouping, limit=None)
    return shape.sized(Count(count, count)).beside(job.current.on_rank)


def wanted_growth(job: Job) -> Shape:
    """For a job whose request to grow is waiting."""
    request = job.current.resizing.growing
    assert request
    return growth_shape(job, request.count, request.shape, request.same_nodes)


def shard_plan(job: Job, shape: Shape, rules: Rules, resources: ResourceSet) -> ShardPlan:
    """How an allocation, or a fragment of one, is cut into shards."""
    part = shape.parts[0]
    by_slot, tasks = job.template.starts_tasks and not part.nodes, 0
    if by_slot:
        tasks = rules[0].tasks
    elif job.template.starts_tasks:
        slots = (resources.nslots or 1) // len(resources.nodes)
        one = ResourceSet(resources.nodes[:1], slots)
        tasks = max(1, count_tasks(shape, rules, one))
    return ShardPlan(by_slot, 0 if part.nodes else part.slots[0].cores, tasks)


def _node_unit(job: Job, shards: list[int]) -> Unit:
    attempt = job.current
    (share,) = attempt.shares_of(shards)
    parts = tuple((key, len(attempt.shards[key].share.cores)) for key in shards)
    return Unit(share.rank, share.amount, parts)
