"""A running job's size, in units of its outermost resource: nodes, or else slots."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from headrace.core.job import Job
from headrace.errors import RefusedError
from headrace.formats import idset
from headrace.formats.count import Count
from headrace.formats.shape_text import parse_shape_text
from headrace.model.job.events import GrowRequest
from headrace.model.job.shard import ShardPlan
from headrace.model.resources.amount import CORES, Amount, Claim, add_to, divided
from headrace.model.resources.layout import Rules, count_tasks
from headrace.model.resources.requirement import both, requirement_of
from headrace.model.resources.rset import ResourceSet, sorted_pools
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
        amount = _slot_amount(shard.share.amount, slots, each)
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


def claim_of(units: Iterable[Unit]) -> Claim:
    claim: Claim = {}
    for unit in units:
        add_to(claim, {unit.rank: unit.amount})
    return claim


def leaving_cores(units: Iterable[Unit]) -> list[list[int]]:
    cores: Counter[int] = Counter()
    for unit in units:
        cores.update(dict(unit.cores))
    return [list(pair) for pair in cores.items()]


def units_of_term(job: Job, request: int) -> list[Unit]:
    """What is left of the nodes or slots of a growth that is for a while."""
    attempt, units = job.current, units_of(job)
    if not ((term := attempt.terms.get(request)) and term.count):
        return []
    if term.restarted:
        going = beyond_minimum(job, units)[: min(term.count, len(units) - 1)]
    else:
        keys = {key for key, shard in attempt.shards.items() if shard.growth == request}
        parts = (u._replace(cores=tuple(c for c in u.cores if c[0] in keys)) for u in units)
        going = [unit for unit in parts if unit.cores]
    if going and job.template.elasticity.malleable:
        others = Counter(beyond_minimum(job, units)) - Counter(going)
        going += list(others.elements())[: excess_over_allowed(job, len(units) - len(going))]
    return going


def shape_asked(job: Job, request: GrowRequest) -> Shape:
    shape = Shape(())
    if request.count:
        shape = growth_shape(job, request.count, request.shape, request.same_nodes)
    return replace(shape, pools=sorted_pools(Counter(dict(shape.pools)) + Counter(request.pools)))


def growth_shape(job: Job, count: int, text: str | None = None, same_nodes: bool = False) -> Shape:
    """`count` more of the job's own outermost resource, or of the shape in `text`."""
    own, pools = job.shape, {}
    if text:
        shape = shape_of(parse_shape_text(text)).smallest
        if shape.grouping.tiers:
            raise RefusedError("a growth keeps the job's groups, so leave them out of --shape")
        pools = {name: units * count for name, units in shape.pools}
        count *= shape.parts[0].size.minimum
    else:
        shape = own.smallest
    held = {"ranks": [idset.encode(job.current.on_rank)]}
    where = held if same_nodes else {"not": [held]} if shape.parts[0].nodes else {}
    requirement = both(own.requirement, requirement_of(where))
    shape = Shape(shape.parts, sorted_pools(pools), requirement, own.grouping)
    return shape.sized(Count(count, count)).beside(job.current.on_rank)


def wanted_growth(job: Job) -> Shape:
    """For a job whose request to grow is waiting."""
    request = job.current.resizing.growing
    assert request
    return shape_asked(job, request)


def wants_only_pools(job: Job) -> bool:
    return (
        job.running and (request := job.current.resizing.growing) is not None and not request.count
    )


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


@lru_cache(maxsize=1024)
def _slot_amount(amount: Amount, slots: int, cores: int) -> Amount:
    return CORES.without(divided(amount, slots)) + CORES.of(cores)


def _node_unit(job: Job, shards: list[int]) -> Unit:
    attempt = job.current
    (share,) = attempt.shares_of(shards)
    parts = tuple((key, len(attempt.shards[key].share.cores)) for key in shards)
    return Unit(share.rank, share.amount, parts)
