"""The autoscaler's policy, on a stand-in batch system and virtual time."""

import random
from itertools import count

import pytest

from headrace.config.providers import ProviderConfig
from headrace.errors import HeadraceError
from headrace.providers.autoscaler import Allocation, Autoscaler, Submitted
from headrace.providers.provider import Demand
from headrace.providers.site import Site


class System:
    """A back end, and the clock."""

    lifetime_seconds = 600
    site = Site("")

    def __init__(self, **config):
        self.now, self.refusal, self.submits = 0.0, None, 0
        self.allocations = {}
        self._ids = map(str, count(1))
        self._config = ProviderConfig(**{"max_nodes": 4, "back_off": "30s"} | config)
        self.restart_manager()

    def submit(self, ticket, nodes):
        self.submits += 1
        if self.refusal:
            raise HeadraceError(self.refusal)
        self.allocations[key := next(self._ids)] = Allocation(False, nodes, 0)
        return Submitted(key, f"the job {key}", f"{key}.log")

    def status(self):
        return dict(self.allocations)

    def cancel(self, ids):
        for key in ids:
            del self.allocations[key]

    def restart_manager(self):
        self.autoscaler = Autoscaler(self, self._config, lambda: self.now)

    def run(self, key):
        end = self.now + self.lifetime_seconds
        self.allocations[key] = self.allocations[key]._replace(running=True, end=end)

    def poll(self, nodes, joined=(), retired=()):
        return self.autoscaler.poll(None, Demand(nodes, frozenset(retired), frozenset(joined)))


@pytest.mark.parametrize(
    ("size", "demand", "sizes"),
    [(1, 0, []), (1, 3, [1, 1, 1]), (1, 9, [1] * 4), (2, 3, [2, 2]), (3, 9, [3])],
)
def test_demand_is_met_in_whole_allocations_up_to_the_cap_and_only_once(size, demand, sizes):
    site = System(nodes=size)
    for _ in range(3):
        site.poll(demand)
        assert [each.nodes for each in site.allocations.values()] == sizes


def test_only_running_allocations_are_supply():
    site = System()
    assert site.poll(2).ends == {}
    site.run("2")
    assert site.poll(2).ends == {"2": 600}


def test_an_allocation_counts_against_the_demand_until_its_agent_joins():
    site = System()
    site.poll(1)
    site.run("1")
    site.poll(1)
    assert list(site.allocations) == ["1"]
    site.poll(1, joined=["1"])
    assert list(site.allocations) == ["1", "2"]


def test_when_demand_falls_the_newest_queued_allocations_go_and_that_is_no_failure():
    site = System()
    site.poll(4)
    site.run("3")
    site.poll(1)
    assert list(site.allocations) == ["1", "3"]
    assert site.poll(1).problem is None


def test_a_retired_allocation_is_canceled_and_frees_its_share_of_the_cap_at_once():
    site = System(max_nodes=1)
    site.poll(1)
    site.run("1")
    site.poll(0, joined=["1"])
    site.now += 500
    assert site.poll(1, joined=["1"], retired=["1"]).ends == {}
    assert list(site.allocations) == ["2"]


def test_each_refusal_doubles_the_pause_up_to_a_limit():
    site = System()
    site.refusal = "no such partition"
    assert site.poll(4).problem == "no such partition; the next try comes after 30s"
    for tries, pause in enumerate([30, 60, 120, 240, 480, 900, 900], 1):
        site.now += pause - 1
        site.poll(4)
        assert site.submits == tries
        site.now += 1
        site.poll(4)
        assert site.submits == tries + 1


def test_an_allocation_that_ends_before_an_agent_joins_is_a_failure_until_one_does_join():
    site = System()
    site.poll(1)
    site.cancel(["1"])
    assert site.poll(1).problem.startswith("the job 1 ended before an agent joined; see 1.log;")
    assert not site.allocations
    site.now += 30
    assert site.poll(1).problem
    site.run("2")
    assert site.poll(1, joined=["2"]).problem is None
    site.cancel(["3"])
    assert site.poll(1, joined=["2"]).problem.endswith("after 30s")


def test_an_allocation_that_ends_after_its_agent_joined_is_no_failure():
    site = System()
    site.poll(1)
    site.cancel(["1"])
    assert site.poll(0, joined=["1"]).problem is None


def test_a_new_manager_adopts_the_allocations_of_the_last_and_cancels_them_when_it_stops():
    site = System()
    site.poll(2)
    site.restart_manager()
    site.poll(2)
    assert site.submits == 2
    site.autoscaler.stop()
    assert not site.allocations


def test_a_lost_nodes_agent_is_started_again_at_once_and_then_ever_more_seldom():
    site, tries = System(), []
    site.restart = lambda ticket, key, host: tries.append((site.now, key, host))
    site.poll(1)
    site.run("1")
    lost = frozenset([("1", "n2"), ("ended", "n3")])
    for site.now in range(100):
        site.autoscaler.poll(None, Demand(0, frozenset(), frozenset("1"), lost=lost))
    assert tries == [(time, "1", "n2") for time in (0, 10, 30, 70)]


def test_allocations_that_no_job_can_use_are_ordered_ever_later_until_one_is_used():
    site = System(max_nodes=1, idle_after="1m")
    for key, pause in zip("123", (30, 60, 120), strict=True):
        site.poll(1)
        site.run(key)
        site.poll(0, joined=[key])
        site.now += 65
        assert "went unused" in site.poll(1, joined=[key], retired=[key]).problem
        site.now += pause - 1
        assert not site.poll(1).queued
        site.now += 1
    site.poll(1)
    site.run("4")
    assert site.poll(0, joined=["4"]).problem
    site.now += 100
    assert site.poll(0, joined=["4"]).problem is None


def test_the_longest_job_leaves_time_for_the_agents_to_start():
    assert System().autoscaler.longest_seconds == 590


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_the_cap_holds_and_no_allocation_in_use_is_canceled(seed):
    chance, joined = random.Random(seed), set()
    site = System(max_nodes=7, nodes=1 + seed % 3, back_off="1s")
    for _ in range(200):
        site.now += chance.uniform(0, 20)
        site.refusal = "busy" if chance.random() < 0.1 else None
        for key, allocation in site.status().items():
            if chance.random() < 0.1:
                site.cancel([key])
            elif chance.random() < 0.4:
                joined.add(key) if allocation.running else site.run(key)
        if chance.random() < 0.05:
            site.restart_manager()
        running = {key for key, each in site.allocations.items() if each.running}
        retired = {key for key in sorted(running & joined) if chance.random() < 0.2}
        supply = site.poll(chance.randrange(10), joined, retired)
        assert supply.ends.keys() == running - retired <= site.allocations.keys()
        assert not retired & site.allocations.keys()
        assert sum(each.nodes for each in site.allocations.values()) <= 7
