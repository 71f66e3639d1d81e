"""Fits shapes to the levels above the node. It chooses groups, and `fitting` the nodes in them.

A search narrows the nodes in this order: to one provider's, unless the job may span several; to
the groups of each of its tiers; and then to as few groups as will do, or as many if it spreads.
Nodes that no provider brought go with any provider's.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from headrace.config.providers import UNNAMED
from headrace.formats.count import Count
from headrace.formats.text import plural
from headrace.model.resources.amount import UNITS, Claim, add_to
from headrace.model.resources.grouping import PROVIDER, Grouping, Tier
from headrace.model.resources.shape import Shape
from headrace.sched.fitting import Fit, FreeSockets, capacities, fit
from headrace.sched.free import FreeResources
from headrace.sched.interface import NodeSpec
from headrace.sched.levels import Capacities, Level, units_within

_MOST_NAMED = 4  # groups, in a sentence


class FullestFit(NamedTuple):
    """The groups that come closest to holding a shape which none can hold."""

    level: str
    units: dict[str, int]  # how many each has room for, by name
    groups: int  # how many it needs
    needed: int  # in each
    noun: str
    nodes: int  # of those groups

    def describe(self) -> str:
        need = plural(self.needed, self.noun)
        if not self.units:
            return f"no {self.level} has room for any of the {need}"
        if (count := len(self.units)) < self.groups:
            return f"only {count} {'has' if count == 1 else 'have'} room for any of it"
        shown = [f"{name} with {units}" for name, units in self.units.items()][-_MOST_NAMED:]
        text = f"the fullest fit is {self.level} {' and '.join(shown)} of the {need}"
        text += " that each must hold" if shown[1:] else ""
        can_split = (self.level, self.groups) == (PROVIDER, 1)
        return text + ("; --span lets it be split" if can_split else "")


class Topology:
    def __init__(self) -> None:
        self.providers = Level()
        self.levels = {PROVIDER: self.providers}
        self._is_flat = True  # there are no groups, and one provider at most
        self._dividing: list[Level] | None = []

    def define(self, rank: int, spec: NodeSpec | None) -> None:
        names = dict(spec.groups) if spec else {}
        if spec and spec.provider is not None:
            names[PROVIDER] = spec.provider or UNNAMED
        for name in names.keys() - self.levels.keys():
            self.levels[name] = Level()
        for name, level in self.levels.items():
            level.assign(rank, names.get(name))
        self._is_flat = len(self.levels) == 1 and len(self.providers.groups) < 2
        self._dividing = None

    @property
    def dividing(self) -> list[Level]:
        """The levels that tell nodes apart: that with the most groups first, the providers last."""
        if self._dividing is None:
            below = (lv for lv in self.levels.values() if lv.groups and lv is not self.providers)
            self._dividing = sorted(below, key=lambda level: -len(level.groups))
            self._dividing += [self.providers] if len(self.providers.groups) > 1 else []
        return self._dividing

    def fit(
        self, free: FreeResources, shape: Shape, nodes: int, sockets: FreeSockets, prefer: int = 0
    ) -> Fit | None:
        """Like `fitting.fit`, but within the shape's grouping, and on few groups."""
        if (self._is_flat and not shape.grouping.tiers) or shape.ignores_groups:
            return fit(free, shape, nodes, sockets, prefer)
        if shape.grouping.rejoins:
            joined = shape.grouped(span=False, rejoins=False)
            if found := self.fit(free, joined, nodes, sockets, prefer):
                return found
        return _Search(self, free, shape.grouping, sockets, prefer, packs=True).largest(
            shape, nodes
        )

    def fits(self, free: FreeResources, shape: Shape, nodes: int, sockets: FreeSockets) -> bool:
        """Whether `fit` would find anything, which takes less work."""
        shape = shape.smallest
        has_one_provider = self._is_flat or len(self.providers.groups) < 2
        if (has_one_provider and not shape.grouping.tiers) or not shape.parts:
            return bool(fit(free, shape, nodes, sockets))
        return bool(
            _Search(self, free, shape.grouping, sockets, 0, packs=False).largest(shape, nodes)
        )

    def fullest_fit(self, free: FreeResources, shape: Shape, nodes: int) -> FullestFit | None:
        """At the innermost level whose groups are too small for it, if there is one."""
        grouping, shape, found = shape.grouping, shape.smallest, None
        if len(shape.parts) > 1 and not all(part.nodes for part in shape.parts):
            return None  # its parts have no common unit
        one_provider = len(self.providers.groups) > 1 and not grouping.span
        groups, noun = 1, "node" if shape.parts[0].nodes else "slot"
        room = _capacities(free, shape, nodes)
        for name, count in (*[(PROVIDER, 1)] * one_provider, *grouping.tiers):
            level, groups = self.levels.get(name, Level()), groups * count
            needed = _units(shape) // groups
            fullest = list(islice(level.fullest_first(room), groups))
            if len(fullest) < groups or fullest[-1][0] < needed:
                units = {level.name_at(group): units for units, group in fullest}
                found = FullestFit(name, units, groups, needed, noun, sum(g for _, g in fullest))
        return found


class _Search:
    """For one shape among some free resources. Without `packs`, any fit that is allowed will do."""

    def __init__(
        self,
        topology: Topology,
        free: FreeResources,
        grouping: Grouping,
        sockets: FreeSockets,
        prefer: int,
        packs: bool,
    ) -> None:
        self._topology, self._free, self._grouping = topology, free, grouping
        self._sockets, self._prefer, self._packs = sockets, prefer, packs
        self._spread = grouping.spread

    def largest(self, shape: Shape, nodes: int) -> Fit | None:
        pools: Claim = {name: UNITS.of(units) for name, units in shape.pools}
        if shape.least.cores > self._free.cores or not self._free.holds(pools):
            return None
        allowed, best = shape.parts[0].size, None
        if allowed.fixed:
            best = self._on_providers(_share(shape, 1), nodes)
        elif unruled := self._fit(shape, nodes):
            low = allowed.minimum
            high = probe = _units_in(unruled, shape)
            while low <= high:
                size = allowed.largest_within(probe)
                if found := self._on_providers(_sized(shape, size, size), nodes):
                    best, low = found, probe + 1
                else:
                    high = size - 1
                probe = (low + high) // 2
        return best and Fit(pools | best.claim, best.pieces)

    def _on_providers(self, shape: Shape, nodes: int) -> Fit | None:
        tiers, beside = self._grouping.tiers, self._grouping.beside
        if beside:  # a growth stays in the job's groups, and is dealt evenly to them if it can be
            for name, count in tiers:
                level = self._topology.levels.get(name, Level())
                nodes &= level.around(beside)
                self._spread = self._grouping.spread or (name if count > 1 else self._spread)
            tiers = ()
        choices = self._provider_choices(shape, nodes)
        fits = filter(None, (self._in_tiers(shape, choice, tiers) for choice in choices))
        several = self._topology.providers in self._topology.dividing[1:]  # and there are racks
        if several and self._packs and not self._grouping.grows:
            return min(fits, key=self._scatter, default=None)
        return next(fits, None)

    def _scatter(self, found: Fit) -> list[int]:
        """How many groups it has at each level, from the top. Negated if it is to spread."""
        nodes, spread = _nodes_of([found]), self._topology.levels.get(self._spread)
        if spread:
            return [-len(list(spread.touched_by(nodes)))]
        return [len(list(level.touched_by(nodes))) for level in reversed(self._topology.dividing)]

    def _provider_choices(self, shape: Shape, nodes: int) -> Iterator[int]:
        providers, span, beside = (
            self._topology.providers,
            self._grouping.span,
            self._grouping.beside,
        )
        if len(providers.groups) < 2 or (span and (self._spread or not self._packs)):
            yield nodes
            return
        unowned = nodes & ~providers.members
        groups = list(providers.touched_by(beside)) or list(
            self._groups(providers, shape, nodes, 1)
        )
        yield from (nodes & group | unowned for group in groups)
        if span or not groups:
            yield nodes if span else unowned

    def _in_tiers(self, shape: Shape, nodes: int, tiers: Sequence[Tier]) -> Fit | None:
        if not tiers:
            found = self._fit(shape, nodes)
            if not (found and self._packs):
                return found
            arrange = self._spread_out if self._spread else self._packed
            return arrange(shape, nodes, found) or found
        (name, count), *inner = tiers
        share, level = _share(shape, count), self._topology.levels.get(name, Level())
        groups = self._groups(level, share, nodes)
        fits = filter(None, (self._in_tiers(share, nodes & group, inner) for group in groups))
        chosen = list(islice(fits, count))
        return self._merged(shape, chosen) if len(chosen) == count else None

    def _groups(self, level: Level, shape: Shape, nodes: int, need: int = 0) -> Iterator[int]:
        """Those with room for all the shape's units, or for `need` of them, the best first."""
        if not (room := _capacities(self._free, shape, nodes)):
            return iter(())
        need, most = need or _units(shape), max(each for each, _ in room)
        if self._grouping.grows and self._packs:
            return (group for units, group in level.fullest_first(room) if units >= need)
        groups = level.holding(sum(members for _, members in room), -(-need // most), self._prefer)
        return (group for group in groups if most == 1 or units_within(room, group) >= need)

    def _packed(self, shape: Shape, nodes: int, found: Fit) -> Fit | None:
        """In the smallest single group that holds it, and on the fewest groups within that."""
        levels, beside = self._topology.dividing, self._grouping.beside
        taken = _nodes_of([found]) | beside
        if not (self._grouping.grows or any(level.divides(taken) for level in levels)):
            return found
        for index, level in enumerate([] if beside else levels):
            if single := self._first_fit(shape, nodes, self._groups(level, shape, nodes)):
                (nodes, found), levels = single, levels[:index]
                break
        for level in reversed(levels):
            choices = self._widening(level, shape, nodes)
            nodes, found = self._first_fit(shape, nodes, choices) or (nodes, found)
        return found

    def _first_fit(
        self, shape: Shape, nodes: int, choices: Iterable[int]
    ) -> tuple[int, Fit] | None:
        for choice in choices:
            if found := self._fit(shape, nodes & choice):
                return nodes & choice, found
        return None

    def _widening(self, level: Level, shape: Shape, nodes: int) -> Iterator[int]:
        """Ever more groups that have room together: the job's own, and then the fullest."""
        chosen, room = level.around(self._grouping.beside), _capacities(self._free, shape, nodes)
        total = units_within(room, chosen)
        others = level.fullest_first([(each, members & ~chosen) for each, members in room])
        for units, group in chain([(0, 0)], others):
            chosen, total = chosen | group, total + units
            if total >= _units(shape):
                yield chosen

    def _spread_out(self, shape: Shape, nodes: int, found: Fit) -> Fit | None:
        """Dealt evenly to the groups that have room, beginning with those new to the job."""
        level, total = self._topology.levels.get(self._spread, Level()), _units(shape)
        usable = sum(members for _, members in _capacities(self._free, shape, nodes))
        new = level.members & ~level.around(self._grouping.beside)
        groups = chain(level.touched_by(usable, new), [usable & ~level.members])
        one = _sized(shape, 1, 1)
        chosen = list(islice((g & nodes for g in groups if self._fit(one, g & nodes)), total))
        up_to = _sized(shape, 1, total - len(chosen) + 1)
        room = [_units_in(self._fit(up_to, group), shape) for group in chosen]
        dealt = zip(chosen, _dealt(total, room), strict=True)
        return self._merged(shape, [self._fit(_sized(shape, n, n), group) for group, n in dealt])

    def _merged(self, shape: Shape, shares: Iterable[Fit | None]) -> Fit | None:
        first, *others = fits = list(filter(None, shares))
        if not others:
            return first
        if len(shape.parts) == 1 and shape.parts[0].nodes:  # all nodes must get as many slots
            return self._fit(shape, _nodes_of(fits))
        claim: Claim = {}
        for found in fits:
            add_to(claim, found.claim)
        return Fit(claim, [piece for found in fits for piece in found.pieces])

    def _fit(self, shape: Shape, nodes: int) -> Fit | None:
        return fit(self._free, shape, nodes, self._sockets, self._prefer)


def _capacities(free: FreeResources, shape: Shape, nodes: int) -> Capacities:
    """For several parts, each node that any of them can use counts once."""
    if len(shape.parts) == 1:
        return capacities(free, shape.parts[0], nodes)
    usable = 0
    for part in shape.parts:
        usable |= sum(members for _, members in capacities(free, part, nodes))
    return [(1, usable)]


def _units(shape: Shape) -> int:
    """The least that it needs, in the units of `_capacities`."""
    return shape.parts[0].size.minimum if len(shape.parts) == 1 else max(shape.least.nodes, 1)


def _units_in(found: Fit | None, shape: Shape) -> int:
    pieces = found.pieces if found else []
    if shape.parts[0].nodes:
        return len({piece.rank for piece in pieces})
    return sum(piece.number for piece in pieces)


def _nodes_of(fits: Iterable[Fit]) -> int:
    return sum(1 << rank for rank in {piece.rank for found in fits for piece in found.pieces})


def _dealt(total: int, room: list[int]) -> list[int]:
    """As evenly as the room allows."""
    shares = [0] * len(room)
    for done, index in enumerate(sorted(range(len(room)), key=lambda index: (room[index], -index))):
        shares[index] = min(room[index], total // (len(room) - done))
        total -= shares[index]
    return shares


@lru_cache(maxsize=1024)
def _share(shape: Shape, count: int) -> Shape:
    """What each of so many groups holds. Pools belong to no group."""
    return replace(shape.divided(count), pools=())


@lru_cache(maxsize=1024)
def _sized(shape: Shape, least: int, most: int) -> Shape:
    return replace(shape, pools=()).sized(Count(least, most))
