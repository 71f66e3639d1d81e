"""The search among groups, against trying every set of nodes."""

import random
from collections import Counter
from itertools import combinations

import pytest

from headrace.model.jobspec.sizing import Size, size_job
from headrace.model.resources.grouping import Grouping
from headrace.model.resources.rset import whole_node
from headrace.model.resources.shape import shape_of
from headrace.sched.free import FreeResources
from headrace.sched.interface import NodeSpec
from headrace.sched.topology import Topology

CORES = 2


class Machine:
    """Twelve nodes of one or two providers, each with racks of its own, and some cores held."""

    def __init__(self, chance):
        self.topology, self.free, self.cores = Topology(), FreeResources(), {}
        self.racks = sorted(chance.choices(range(5), k=12))
        if chance.random() < 0.3:
            chance.shuffle(self.racks)
        self.providers = (
            ["ab"[rack > 2] for rack in self.racks] if chance.random() < 0.5 else "a" * 12
        )
        for rank, rack in enumerate(self.racks):
            whole = whole_node(rank, f"n{rank}", CORES)
            spec = NodeSpec(whole, provider=self.providers[rank], groups=(("rack", str(rack)),))
            self.topology.define(rank, spec)
            self.free.resize(rank, whole.amount)
            self.cores[rank] = chance.choice([0, 1, 2, 2])
            self.free.add({rank: whole_node(rank, "", CORES - self.cores[rank]).amount}, -1)

    def place(self, size, grouping):
        shape = shape_of(size_job(size).resources, "", grouping)
        found = self.topology.fit(self.free, shape, -1, lambda *_: ())
        assert bool(found) == self.topology.fits(self.free, shape, -1, lambda *_: ())
        assert not found or self.free.holds(found.claim)
        return found

    def choices(self, count, span=False):
        """How many nodes each rack has, for every set of idle nodes that a job may take."""
        idle = [rank for rank, cores in self.cores.items() if cores == CORES]
        allowed = (s for s in combinations(idle, count) if span or self.sites(s) == 1)
        return list(map(self.by_rack, allowed))

    def sites(self, ranks):
        return len({self.providers[rank] for rank in ranks})

    def by_rack(self, ranks):
        return sorted(Counter(self.racks[rank] for rank in ranks).values())


@pytest.mark.parametrize("seed", range(60))
def test_it_finds_a_place_if_there_is_one_and_the_best(seed):
    machine = Machine(random.Random(seed))
    for count in range(1, 7):
        alone, split = machine.choices(count), machine.choices(count, span=True)
        for racks in (n for n in (1, 2, 3) if count % n == 0):
            found = machine.place(
                Size(shape=f"rack={racks}/slot={count // racks}/node"), Grouping()
            )
            assert bool(found) == ([count // racks] * racks in alone)
            assert not found or machine.by_rack(found.claim) == [count // racks] * racks
        found = machine.place(Size(nodes=count), Grouping())
        assert bool(found) == bool(alone)
        if found:
            assert machine.sites(found.claim) == 1
            assert len(machine.by_rack(found.claim)) == min(map(len, alone))
        found = machine.place(Size(nodes=count), Grouping(span=True))
        assert bool(found) == bool(split)
        assert not found or (machine.sites(found.claim) == 1) == bool(alone)
        for span, choices in ((True, split), (False, alone)):
            if found := machine.place(Size(nodes=count), Grouping(spread="rack", span=span)):
                assert len(machine.by_rack(found.claim)) == max(map(len, choices))


@pytest.mark.parametrize("seed", range(30))
def test_slots_take_the_fullest_rack_or_the_fewest(seed):
    machine, room = Machine(random.Random(seed)), Counter()
    for rank, cores in machine.cores.items():
        room[machine.racks[rank]] += cores
    found = machine.place(Size(ntasks="1+"), Grouping((("rack", 1),)))
    assert sum(piece.number for piece in found.pieces) == max(room.values())
    if machine.sites(machine.cores) == 1:
        fullest = sorted(room.values(), reverse=True)
        for count in range(1, room.total() + 1):
            fewest = next(n for n in range(1, 6) if sum(fullest[:n]) >= count)
            found = machine.place(Size(ntasks=count), Grouping())
            assert len(machine.by_rack(found.claim)) == fewest
