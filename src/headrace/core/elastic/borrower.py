"""A malleable job on paper, while `division.py` works out what it should hold."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from headrace.core.elastic.sizes import Unit, excess_over_allowed
from headrace.core.job import Job
from headrace.formats.count import Count
from headrace.model.resources.amount import CORES, Claim, divided
from headrace.model.resources.shape import Shape

_SLACK = 1e-9  # so that rounding never decides a tie


class Borrower:
    """Sizes count its outermost resource. A unit that it is only to gain has no shards."""

    def __init__(self, job: Job, shape: Shape, held: list[Unit], loan: Claim, until: float) -> None:
        """`shape` is as its queue confines it, and `loan` is what may be taken from it now."""
        self.job, self.shape, self.until = job, shape, until
        self._held, self._loan = held, loan
        self._sizes = shape.parts[0].size
        self.size, self.most = len(held), self._sizes.maximum
        self.amount = min({unit.amount for unit in held}, key=CORES.count)  # of a unit
        self.cores = CORES.count(self.amount)
        self._per_unit = self.cores / job.template.elasticity.weight
        self.taken: list[Unit] = []
        self.gained: list[Unit] = []
        self.is_forced = False  # whether a shrink cannot wait
        self.lowest_rank = 0  # that it can use at once

    @cached_property
    def lent(self) -> list[Unit]:
        """What it can give up, in that order: gains, and then by rank, the latest first."""
        left = {place: CORES.count(amount) for place, amount in self._loan.items()}
        units = []
        for unit in reversed(self._held):
            if left.get(unit.rank, 0) >= (cores := CORES.count(unit.amount)):
                left[unit.rank] -= cores
                units.append(unit)
        return sorted(units, key=lambda unit: unit.rank)

    @cached_property
    def _ranks(self) -> Counter[int]:
        return Counter(unit.rank for unit in self._held)

    def level(self, size: int) -> float:
        """The cores beyond its minimum, for its weight. Fair shares have equal levels."""
        return (size - self._sizes.minimum) * self._per_unit

    def size_after(self, size: int) -> int | None:
        return self._sizes.next_after(size, self.most)

    def size_within(self, size: int) -> int:
        return self._sizes.largest_within(size)

    def size_at(self, level: float) -> int:
        return self.size_within(self._sizes.minimum + int(level / self._per_unit + _SLACK))

    def units_above(self, level: float) -> int:
        """How many it can give up, and lose only sizes that lie above that level."""
        keeps = self.size_at(level)
        if keeps >= self.size or (self.job.running and self.job.current.resizing.growing):
            return 0
        return min(self.size - keeps, len(self.lent))

    def growth(self, count: int) -> tuple[Shape, int]:
        """The shape of so many more units, and the nodes on which they may lie."""
        shape = self.shape.smallest.sized(Count(count, count)).beside(+self._ranks)
        return replace(shape, pools=()), ~shape.grouping.beside if shape.parts[0].nodes else -1

    def give_up(self, unit: Unit) -> None:
        self.lent.remove(unit)
        if unit.cores:
            self.taken.append(unit)
        else:
            self.gained.remove(unit)
        self._count(unit, -1)

    def gain(self, unit: Unit) -> None:
        """Where it was to give up the like, it keeps that instead."""
        if kept := next((old for old in self.taken if old[:2] == unit[:2]), None):
            self.taken.remove(kept)
            self.lent.insert(len(self.gained), kept)
        else:
            self.gained.insert(0, unit)
            self.lent.insert(0, unit)
        self._count(unit, 1)

    def leaving(self) -> list[Unit]:
        """What a shrink takes now. Until any gain comes, it must have an allowed size too."""
        excess = excess_over_allowed(self.job, len(self._held) - len(self.taken))
        return self.taken + [unit for unit in self.lent if unit.cores][:excess]

    def _count(self, unit: Unit, sign: int) -> None:
        self.size += sign
        self._ranks[unit.rank] += sign


def units_in(claim: Claim, shape: Shape) -> list[Unit]:
    """Of a claim that has been fitted to some size of that shape."""
    part, units = shape.parts[0], []
    for rank, amount in claim.items():
        if isinstance(rank, int):
            count = 1 if part.nodes else CORES.count(amount) // part.slots[0].cores
            units += [Unit(rank, divided(amount, count), ())] * count
    return units


def nodes_of(units: Iterable[Unit]) -> int:
    return sum({1 << unit.rank for unit in units})
