"""Works out, on paper, what each malleable job should hold: weighted max-min fair shares.

The job whose next size has the lowest level takes it, from what is spare or from jobs that stay at
a higher level, until none can. Every move is fitted to real nodes, so queues, groups and limits
count. Only the net change of each job is carried out, which makes it one resize.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, reduce
from operator import or_

from headrace.core.elastic.borrower import Borrower, nodes_of, units_in
from headrace.core.elastic.sizes import Unit, claim_of
from headrace.core.queue.allocation import Allocation
from headrace.core.users.headroom import Headroom
from headrace.core.users.limits import Tally
from headrace.model.resources.amount import Claim, Place, lesser, surplus
from headrace.sched.free import FreeResources

_MOST_FITS = 4  # of one gain, where the jobs on a node turn out to have too little to give

_Units = Mapping[Borrower, list[Unit]]


class Division:
    def __init__(
        self,
        allocation: Allocation,
        borrowers: list[Borrower],
        spare: FreeResources,
        headroom: Headroom,
        now: float,
    ) -> None:
        self._allocation = allocation
        self._borrowers = borrowers
        self._spare = spare
        self._headroom = headroom
        self._now = now
        self._stuck: set[Borrower] = set()  # their next sizes do not fit

    def call_in(self, owed: Iterable[Place], drained: Collection[int]) -> None:
        """Takes what is on drained nodes, overdrawn in places that are owed, or past a limit."""
        for each in self._borrowers if drained else ():
            for unit in [unit for unit in each.lent if unit.rank in drained]:
                self._take(each, unit)
        if lacks := {place: -self._spare[place] for place in owed}:
            lent = {each: each.lent for each in self._borrowers}
            self._take_all(_choose(lacks, lent, lambda each: len(each.lent))[0])
        for each in self._borrowers:
            if excess := self._headroom.lacks(each.job):
                room = {other: len(other.lent) for other in self._borrowers}
                self._take_all(self._for_limits(excess, room)[0])
        for each in self._borrowers:
            each.is_forced = bool(each.taken)
            self._round_down(each)

    def even_out(self) -> None:
        """A job that was stuck may take from one that has since risen above it."""
        while self._raise_all() and self._stuck:
            self._stuck.clear()

    def _raise_all(self) -> bool:
        """Returns whether any job gained after another was found to be stuck."""
        has_overtaken = False
        while wishes := [
            (each.level(size), index, size)
            for index, each in enumerate(self._borrowers)
            if each not in self._stuck and (size := each.size_after(each.size))
        ]:
            _, index, size = min(wishes)
            if not self._raise(self._borrowers[index], size):
                self._stuck.add(self._borrowers[index])
                continue
            has_overtaken |= bool(self._stuck)
            self._take_many_steps()
        return has_overtaken

    def _take_many_steps(self) -> None:
        """A short cut. No job passes one that has fallen short, or it would win a tie by that."""
        ceiling = None
        for each, size in self._sizes_by_count().items():
            wanted = size = size if ceiling is None else min(size, each.size_at(ceiling))
            while size > each.size and not self._raise(each, size):
                size = each.size_within((size + each.size) // 2)
            if each.size < wanted:
                ceiling = each.level(each.size)

    def _sizes_by_count(self) -> dict[Borrower, int]:
        """If any core would do for any job, the sizes at the last level that all could reach."""
        takers = [each for each in self._borrowers if each not in self._stuck]
        sizes = {each: each.size - len(each.lent) for each in takers}
        budget = self._spare.cores_on(self._allocation.scheduler.nodes_up())
        budget += sum(len(each.lent) * each.cores for each in takers)
        heap: list[tuple[float, int, int]] = []

        def offer(index: int) -> None:
            if size := takers[index].size_after(sizes[takers[index]]):
                heapq.heappush(heap, (takers[index].level(size), index, size))

        for index in range(len(takers)):
            offer(index)
        while heap:
            level = heap[0][0]
            tied = [heapq.heappop(heap)]
            while heap and heap[0][0] == level:
                tied.append(heapq.heappop(heap))
            budget -= sum((size - sizes[takers[i]]) * takers[i].cores for _, i, size in tied)
            if budget < 0:
                break
            for _, index, size in tied:
                sizes[takers[index]] = size
                offer(index)
        return sizes

    def _raise(self, taker: Borrower, size: int) -> bool:
        level, count = taker.level(size), size - taker.size
        richer = (each for each in self._borrowers if each.level(each.size) > level)
        room = {each: n for each in richer if (n := each.units_above(level))}
        if not (room or self._spare.cores):
            return False
        excess = self._headroom.lacks(taker.job, taker.amount * count)
        for_limits, is_enough = self._for_limits(excess, room)
        if not is_enough or (found := self._find(taker, count, room, for_limits)) is None:
            return False
        claim, gifts = found
        for donor in {**for_limits, **gifts}:
            for unit in (*for_limits.get(donor, ()), *gifts.get(donor, ())):
                self._take(donor, unit)
            self._round_down(donor)
            self._stuck.clear()
        self._spare.add(claim, -1)
        self._headroom.take(taker.job, claim)
        for unit in units_in(claim, taker.shape):
            taker.gain(unit)
        return True

    def _for_limits(self, lacks: Tally, room: Mapping[Borrower, int]) -> tuple[_Units, bool]:
        """The units that make up for what users' limits lack, and whether they do so in full."""
        gifts: dict[Borrower, list[Unit]] = {}

        def relief(donor: Borrower) -> Tally:
            return self._headroom.relief(donor.job, donor.amount)

        while lacks:
            given = {each: len(gifts.get(each, ())) for each in room}
            donors = [each for each in room if given[each] < room[each] and lacks & relief(each)]
            if not donors:
                return gifts, False
            donor = max(donors, key=lambda each: _readiness(each, given[each]))
            gifts.setdefault(donor, []).append(donor.lent[given[donor]])
            lacks = lacks - relief(donor)
        return gifts, True

    def _find(
        self, taker: Borrower, count: int, room: Mapping[Borrower, int], given: _Units
    ) -> tuple[Claim, _Units] | None:
        """A place for so many more units, and what others have to give up there besides `given`."""
        shape, nodes = taker.growth(count)
        nodes &= self._allocation.nodes_to_lend(shape, taker.until, self._now)
        spare = self._spare.copy()
        for units in given.values():
            spare.add(claim_of(units))

        def left(each: Borrower) -> int:
            return room[each] - len(given.get(each, ()))

        usable = {
            each: [unit for unit in each.lent[len(given.get(each, ())) :] if nodes >> unit.rank & 1]
            for each in room
        }
        first = {each: units[: left(each)] for each, units in usable.items()}
        tries: list[_Units] = [{}]
        if any(usable.values()):  # from the least that might do, to all that could
            tries += [_fairest(first, count * taker.cores - spare.cores_on(nodes)), first, usable]

        at_once = nodes & -1 << taker.lowest_rank
        choices = [where & ~self._contested[taker] for where in (at_once, nodes)] + [at_once, nodes]

        fit_in = self._allocation.scheduler.fit_in

        def fit_with(offers: _Units) -> tuple[Claim, _Units] | None:
            free = spare.copy()
            free.add(claim_of(unit for units in offers.values() for unit in units))
            for where in dict.fromkeys(choices):
                for _ in range(_MOST_FITS):
                    if not (fit := fit_in(free, shape, where, nodes_of(taker.taken))):
                        break
                    lacks = {place: amount - spare[place] for place, amount in fit.claim.items()}
                    gifts, short = _choose(lacks, offers, left)
                    if not short:
                        return fit.claim, gifts
                    where &= ~short
            return None

        found = next(filter(None, map(fit_with, tries)), None)
        # A fit packs tightly, and so may take from others though something spare would do.
        while found and found[1] and (thriftier := fit_with(_without_last(found[1]))):
            found = thriftier
        return found

    @cached_property
    def _contested(self) -> dict[Borrower, int]:
        """Of each job's nodes, those to which other jobs are confined."""
        to_lend, now = self._allocation.nodes_to_lend, self._now
        reach = {each: to_lend(each.shape.smallest, each.until, now) for each in self._borrowers}
        sets = set(reach.values())
        within = {own: reduce(or_, (s for s in sets - {own} if not s & ~own), 0) for own in sets}
        return {each: within[own] for each, own in reach.items()}

    def _take(self, donor: Borrower, unit: Unit) -> None:
        donor.give_up(unit)
        self._spare.add({unit.rank: unit.amount})
        self._headroom.take(donor.job, {unit.rank: unit.amount}, -1)

    def _take_all(self, gifts: _Units) -> None:
        for donor, units in gifts.items():
            for unit in units:
                self._take(donor, unit)

    def _round_down(self, each: Borrower) -> None:
        while 0 < each.size_within(each.size) < each.size and each.lent:
            self._take(each, each.lent[0])


def first_to_call_in(borrowers: list[Borrower], cores: int, nodes: int) -> Claim:
    """So many cores on those nodes, from the jobs in the order in which they should give."""
    usable = {each: [unit for unit in each.lent if nodes >> unit.rank & 1] for each in borrowers}
    return claim_of(unit for units in _fairest(usable, cores).values() for unit in units)


def _fairest(offers: _Units, cores: int) -> _Units:
    given = dict.fromkeys(offers, 0)
    while cores > 0 and (donors := [each for each in offers if given[each] < len(offers[each])]):
        donor = max(donors, key=lambda each: _readiness(each, given[each]))
        given[donor], cores = given[donor] + 1, cores - donor.cores
    return {each: offers[each][:count] for each, count in given.items()}


def _without_last(gifts: _Units) -> _Units:
    """Without the unit that was the hardest to give."""
    last = min(gifts, key=lambda each: _readiness(each, len(gifts[each]) - 1))
    return {**gifts, last: gifts[last][:-1]}


def _choose(lacks: Claim, offers: _Units, most: Callable[[Borrower], int]) -> tuple[_Units, int]:
    """The units that make up for what each place lacks, and the nodes where they fall short."""
    at: dict[Place, dict[Borrower, list[Unit]]] = defaultdict(lambda: defaultdict(list))
    for each, units in offers.items():
        for unit in reversed(units):
            at[unit.rank][each].append(unit)
    chosen: dict[Borrower, list[Unit]] = {each: [] for each in offers}
    short = 0
    for place, lack in lacks.items():
        while lack := surplus(lack):
            donors = [
                each
                for each, units in at[place].items()
                if units and len(chosen[each]) < most(each) and lesser(units[-1].amount, lack)
            ]
            if not donors:
                short |= 1 << place if isinstance(place, int) else -1
                break
            donor = max(donors, key=lambda each: _readiness(each, len(chosen[each])))
            chosen[donor].append(unit := at[place][donor].pop())
            lack -= unit.amount
    return {each: units for each, units in chosen.items() if units}, short


def _readiness(donor: Borrower, given: int) -> tuple[bool, float, int]:
    """First a job that is between two of its sizes, since one more unit costs it nothing."""
    size = donor.size - given
    return donor.size_within(size) != size, donor.level(size), donor.job.id
