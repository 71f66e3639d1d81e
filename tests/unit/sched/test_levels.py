"""The index of a level, against a count of each group."""

import random

import pytest

from headrace.sched.levels import Level


@pytest.mark.parametrize("seed", range(40))
def test_it_agrees_with_counting(seed):
    chance, level, rank = random.Random(seed), Level(), 0
    for group in range(chance.randint(1, 12)):
        for _ in range(chance.randint(1, 7)):
            stray = chance.choice([None, "mixed"]) if chance.random() < 0.1 else f"g{group}"
            level.assign(rank := rank + 1, stray)
    for _ in range(20):
        level.assign(chance.randint(1, rank), chance.choice([None, "g0"]))
        nodes, large = chance.getrandbits(rank + 1), chance.getrandbits(rank + 1)
        groups = level.groups.values()
        for count in range(1, 8):
            expected = {group for group in groups if (group & nodes).bit_count() >= count}
            assert sorted(level.holding(nodes, count)) == sorted(expected)
        found = list(level.fullest_first([(1, nodes & ~large), (3, nodes & large)]))
        units = {g: (g & nodes).bit_count() + 2 * (g & nodes & large).bit_count() for g in groups}
        assert {group: n for n, group in found} == {g: n for g, n in units.items() if n}
        assert [n for n, _ in found] == sorted(filter(None, units.values()), reverse=True)


def test_a_search_visits_only_groups_that_have_enough(monkeypatch):
    level, visits = Level(), []
    for rank in range(10_000):
        level.assign(rank, f"r{rank // 20}")
    three_of_each = sum(0b111 << rank for rank in range(0, 10_000, 20))
    name_at = level.name_at
    monkeypatch.setattr(level, "name_at", lambda nodes: visits.append(nodes) or name_at(nodes))
    assert list(level.holding(three_of_each | 1 << 9_999, 4)) == [level.groups["r499"]]
    assert len(visits) == 1
