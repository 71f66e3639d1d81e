"""Providers are polled from a real loop, each on its own thread."""

import threading

from headrace.config.providers import ProviderConfig
from headrace.errors import HeadraceError
from headrace.providers.provider import Demand, Provider, Supply
from headrace.server.cluster.poller import Poller
from headrace.system.reactor import Reactor


class Scripted(Provider):
    def __init__(self, answer):
        self.answer, self.polls = answer, 0

    def poll(self, ticket, demand):
        self.polls += 1
        return self.answer()

    def stop(self):
        pass


def started(reactor, answer, nodes=0):
    demand = Demand(nodes, frozenset(), frozenset())
    config = ProviderConfig(poll=0.1, spill_after=0.1)
    poller = Poller(reactor, "", config, Scripted(answer), lambda _: demand, lambda *_: None)
    poller.start("a ticket")
    return poller


def turn_until(reactor, condition):
    while not condition():
        reactor.dispatch(reactor.wait())


def test_a_provider_that_hangs_holds_up_no_other_and_is_polled_again_once_it_answers():
    reactor, gate = Reactor(), threading.Event()
    slow = started(reactor, lambda: gate.wait() and Supply({"7": 0}))
    quick = started(reactor, lambda: Supply({}))
    turn_until(reactor, lambda: slow.is_stalled and quick.provider.polls > 2)
    seen = slow.provider.polls, slow.supply
    gate.set()
    assert seen == (1, None)
    turn_until(reactor, lambda: slow.provider.polls > 1)
    assert slow.supply.ends == {"7": 0}


def test_a_failed_poll_is_a_problem_and_leaves_the_last_supply_standing():
    def fail():
        raise HeadraceError("squeue failed")

    reactor = Reactor()
    poller = started(reactor, lambda: Supply({"7": 0}))
    turn_until(reactor, lambda: poller.supply)
    poller.provider.answer = fail
    turn_until(reactor, lambda: poller.problem)
    assert (poller.problem, poller.supply.ends) == ("squeue failed", {"7": 0})
    poller.provider.answer = lambda: Supply({})
    turn_until(reactor, lambda: not poller.problem)
    assert (poller.supply.ends, poller.failure[1]) == ({}, "squeue failed")


def test_a_provider_whose_nodes_do_not_come_has_stalled():
    reactor = Reactor()
    poller = started(reactor, lambda: Supply({}, queued={"7": 1}), nodes=1)
    assert not poller.is_stalled
    turn_until(reactor, lambda: poller.supply and poller.is_stalled)
    assert (poller.problem, poller.wanted) == (None, 1)


def test_the_topology_is_asked_for_again_after_a_failure_and_for_a_new_allocation():
    answers = [HeadraceError("scontrol failed"), {"switch": {"s": "n1"}}, {"switch": {"s": "n2"}}]

    def find_topology():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    reactor = Reactor()
    poller = started(reactor, lambda: Supply({"7": 0}))
    poller.provider.find_topology = find_topology
    turn_until(reactor, lambda: poller.provider.polls > 3)
    assert (poller.problem, poller.topology) == (None, {"switch": {"s": "n1"}})
    poller.provider.answer = lambda: Supply({"8": 0})
    turn_until(reactor, lambda: poller.topology == {"switch": {"s": "n2"}})
