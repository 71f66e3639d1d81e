"""How many more nodes the queue could use, and from which providers.

Waiting jobs are counted by shape and time limit. Each such class goes to the providers that could
run it, in the order of preference, and each provider takes as many jobs as its cap leaves room for.
So a job is counted once. The exception is a provider that has stalled: it keeps its share, lest it
lose its place in a queue, and the next provider is given those jobs too.

A job needs all its nodes from one provider. One that may span several, and for which none has room,
is counted as so many jobs of one node or slot.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from headrace.core.core import Core
from headrace.core.elastic.sizes import wants_only_pools
from headrace.model.resources.amount import GPUS, NOTHING, Amount, times_within
from headrace.model.resources.grouping import PROVIDER
from headrace.model.resources.shape import ONE, Shape
from headrace.sched.free import ranks_in
from headrace.sched.offer import Offer

_MOST_JOBS_SEEN = 20_000  # enough to fill any cap, and quick to count
_ROUNDING = 1e-9


class Wanted(NamedTuple):
    nodes: int = 0
    # For a provider that picks the sizes of its nodes: each amount that must lie on one, how often.
    pieces: tuple[tuple[Amount, int], ...] = ()


def find_demand(core: Core, now: float) -> dict[str, Wanted]:
    """For each provider that follows the demand, by name."""
    offers = [offer for offer in core.registry.providers.offers if offer.order_nodes]
    shares = {offer.name: _Share(core, offer) for offer in offers}
    for (shapes, seconds), count in _waiting(core).items():
        if shape := first_supplied(core, shapes, seconds):
            _Dealer(core, shares, shape, shape.limit_or(seconds), now).deal(count)
    return {name: share.wanted for name, share in shares.items()}


class _Dealer:
    """Deals the jobs of one class to the providers' shares."""

    def __init__(
        self, core: Core, shares: dict[str, "_Share"], shape: Shape, seconds: float, now: float
    ) -> None:
        self._core, self._shares, self._shape, self._seconds = core, shares, shape, seconds
        self._usable = core.scheduler.nodes_usable(shape, now, seconds)
        fullest = core.scheduler.fullest_fit(shape)
        self._lacks_groups = bool(fullest and fullest.level != PROVIDER)
        if fullest and self._lacks_groups:
            self._usable &= fullest.nodes  # idle nodes in other racks are of no use to it

    def deal(self, count: int) -> None:
        shape, able = self._shape, self._able(self._shape)
        roomy = [share for share in able if share.has_room_for(shape, self._usable)]
        if sites := dict(shape.grouping.tiers).get(PROVIDER):
            self._to_several(sites, count)
        elif shape.grouping.span and not roomy:
            self._by_units(count)
        else:
            # A wide job goes where there is room for all of it. Failing that, any more nodes help.
            self._in_turn(roomy or able[:1], shape, count)

    def _to_several(self, sites: int, count: int) -> None:
        each = self._shape.divided(sites).grouped(tiers=())
        for share in self._able(each, spare_gpus=False):
            share.take(each, count, self._usable, self._lacks_groups)
            if not (share.stalled or (sites := sites - 1)):
                break

    def _by_units(self, count: int) -> None:
        supplied = sum(share.own for share in self._shares.values())
        elsewhere = (self._usable & self._core.scheduler.nodes_idle() & ~supplied).bit_count()
        for unit, number in _units_of(self._shape):
            able, there = self._able(unit), elsewhere if unit.least.nodes else 0
            if there + sum(share.most_of(unit) for share in able if not share.stalled) < number:
                able = self._able(unit, spare_gpus=False)
            self._in_turn(able, unit, max(number * count - there, 1))

    def _in_turn(self, takers: list["_Share"], shape: Shape, count: int) -> None:
        for share in takers:
            taken = share.take(shape, count, self._usable, self._lacks_groups)
            if not share.stalled and not (count := count - taken):
                break

    def _able(self, shape: Shape, spare_gpus: bool = True) -> list["_Share"]:
        offers = _able_alone(self._core, shape, self._seconds, spare_gpus)
        return [self._shares[offer.name] for offer in offers]


def first_supplied(core: Core, shapes: Iterable[Shape], seconds: float) -> Shape | None:
    """The one of a job's equivalent requests for which providers are asked."""
    return next((s for s in shapes if providers_for(core, s, s.limit_or(seconds))), None)


def providers_for(core: Core, shape: Shape, seconds: float) -> list[Offer]:
    """Those that would be asked for nodes for such a job, the first choice first."""
    if (able := _able_alone(core, shape, seconds)) or not shape.grouping.span:
        return able
    offers = (offer for unit, _ in _units_of(shape) for offer in _able_alone(core, unit, seconds))
    return list({offer.name: offer for offer in offers}.values())


def _units_of(shape: Shape) -> Iterator[tuple[Shape, int]]:
    """For each part: one of its slots or nodes, which no other of them may share, and how many."""
    for part in shape.smallest.parts:
        unit = part.sized(ONE)._replace(exclusive=bool(part.nodes))
        yield Shape((unit,), shape.pools, shape.requirement), part.size.minimum


def _able_alone(core: Core, shape: Shape, seconds: float, spare_gpus: bool = True) -> list[Offer]:
    providers, scheduler = core.registry.providers, core.scheduler
    if scheduler.shortage(shape) in scheduler.pools:
        return []
    able = [o for o in providers.offers if o.order_nodes and not o.why_never(shape, seconds)]
    if shape.requirement:
        # Where some nodes are known to meet it, do not try other providers on the chance.
        matching = ranks_in(scheduler.nodes_usable(shape))
        proven = {core.registry.known[rank].provider for rank in matching}
        proven.update(offer.name for offer in providers.offers if offer.meets(shape.requirement))
        able = [offer for offer in able if offer.name in proven or not proven]
    if GPUS.part(shape.least.amount):
        return sorted(able, key=lambda offer: offer.gpus is None)
    # GPUs are dear, so they are left alone while a provider without any works, however slowly.
    plain = [offer for offer in able if not offer.gpus]
    if spare_gpus and any(not providers.status[offer.name].problem for offer in plain):
        return plain
    return plain + [offer for offer in able if offer.gpus]


def _waiting(core: Core) -> Counter[tuple[tuple[Shape, ...], float]]:
    sent = (job for job in core.prefetch.jobs.values() if not job.dependencies)
    queued = (job for job in core.allocation.eligible() if not wants_only_pools(job))
    jobs = (*sent, *islice(queued, _MOST_JOBS_SEEN))
    counts = Counter((job.shapes, core.queues.of(job).name, job.duration) for job in jobs)
    classes = Counter[tuple[tuple[Shape, ...], float]]()
    for (shapes, queue, seconds), count in counts.items():
        classes[tuple(core.queues.shape_in(shape, queue) for shape in shapes), seconds] += count
    return classes


class _Share:
    """The jobs that one provider is to bring nodes for."""

    def __init__(self, core: Core, offer: Offer) -> None:
        self.offer = offer
        known = core.registry.known
        own = sum(1 << rank for rank, node in known.items() if node.provider == offer.name)
        self.own, self.stalled = own, core.registry.providers.status[offer.name].stalled
        self._idle = self._unclaimed = own & core.scheduler.nodes_idle()
        left = (offer.most_nodes or _MOST_JOBS_SEEN) - own.bit_count()
        self._room = max(0, left - left % offer.order_nodes)  # in nodes
        self._load = 0.0  # in nodes, beyond those that are idle
        self._least = 0  # what the widest job lacks
        self._pieces = Counter[Amount]()

    @property
    def wanted(self) -> Wanted:
        nodes = max(math.ceil(self._load - _ROUNDING), self._least)
        return Wanted(min(nodes, self._room), tuple(self._pieces.items()))

    def has_room_for(self, shape: Shape, usable: int) -> bool:
        return self._width(shape) <= self._room + (self._idle & usable).bit_count()

    def most_of(self, shape: Shape) -> float:
        """How many such jobs its nodes could hold at once, at its cap."""
        return (self._room + self.own.bit_count()) / self._nodes_for(shape)

    def take(self, shape: Shape, count: int, usable: int, lacks_groups: bool) -> int:
        """Takes up to `count` jobs, which could run on the nodes `usable`. Returns how many.

        With `lacks_groups`, those nodes are in the wrong groups, however many they are.
        """
        offer, lacking = self.offer, self._width(shape) - (self._idle & usable).bit_count()
        lacking = max(lacking, lacks_groups)
        if offer.alike and not offer.is_sized_for(shape):
            self._least = max(self._least, lacking)  # the first nodes will show what they are like
            return count
        each = self._nodes_for(shape)
        idle = list(islice(ranks_in(self._unclaimed & usable), math.ceil(each * count)))
        room = max(0.0, self._room - self._load) + len(idle)
        taken = min(count, math.ceil(room / each - _ROUNDING))
        if taken:
            self._unclaimed &= ~sum(1 << rank for rank in idle)
            self._load += max(0.0, taken * each - len(idle))
            self._least = max(self._least, lacking)
            for amount, number, _ in _pieces_of(shape.with_shares_as_amounts(offer.gpu_memory)):
                self._pieces[amount] += number * taken
        return taken

    def _nodes_for(self, shape: Shape) -> float:
        """How much of the provider's nodes one job fills, among others like it."""
        shape = shape.with_shares_as_amounts(self.offer.gpu_memory)
        size, sized = self.offer.size, self.offer.is_sized_for(shape)
        return sum(
            number if whole or not sized else number / max(1, times_within(size, amount))
            for amount, number, whole in _pieces_of(shape)
        )

    def _width(self, shape: Shape) -> int:
        """The fewest nodes on which one job can run."""
        filled = self._nodes_for(shape) if self.offer.is_sized_for(shape) else 1
        filled = max(math.ceil(filled - _ROUNDING), shape.grouping.shares)
        return max(shape.least.nodes, min(filled, self.offer.most_nodes), 1)


def _pieces_of(shape: Shape) -> Iterator[tuple[Amount, int, bool]]:
    """Each amount that must lie on one node, how many of it, and whether it takes a node whole."""
    for part in shape.parts:
        if part.nodes:
            amount = sum((slot.amount * slot.number.minimum for slot in part.slots), NOTHING)
            yield amount, part.nodes.minimum, part.exclusive
        else:
            yield part.slots[0].amount, part.slots[0].number.minimum, False
