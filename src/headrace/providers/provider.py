"""What the manager asks of whatever supplies nodes and starts agents on them.

An allocation is any set of nodes that come and go together: a batch job, or one node of Ray's.
Its id is the `group` that a provider gives its agents. They put the provider's name from their
ticket before it, so ids need only be unique within one provider.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from headrace.config.groups import Levels
from headrace.config.providers import ProviderConfig
from headrace.model.resources.amount import Amount
from headrace.protocol.ticket import Ticket
from headrace.system.statedir import StateDir


class Demand(NamedTuple):
    nodes: int  # how many more the queue could use
    retired: frozenset[str]  # allocations that were idle for too long, and get no more jobs
    joined: frozenset[str]  # allocations from which an agent has joined
    pieces: tuple[tuple[Amount, int], ...] = ()  # what those jobs need on one node, and how often
    lost: frozenset[tuple[str, str]] = frozenset()  # nodes given up for lost: allocation and host


class Supply(NamedTuple):
    ends: dict[str, float]  # when each running allocation ends; 0 is never
    expected: int = 0  # nodes for which the instance's start should wait
    problem: str | None = None
    queued: Mapping[str, int] = MappingProxyType({})  # the nodes of each allocation that waits


class Provider(ABC):
    """Its methods run on a thread of its own, one call at a time, so they may block."""

    grows = False  # more nodes may come, so a job that fits none yet may wait
    surrounds = False  # it is the batch job in which the instance was started
    gives_back = False  # it ends allocations that are idle
    keeps_trying = False  # so a problem of its own does not fail the instance's start
    alike = True  # one of its nodes shows what the others are like
    needs_network = True  # its agents connect to the manager's host themselves
    most_nodes = 0  # 0 if that is not known
    order_nodes = 0  # how many nodes it gets at a time; 0 if it does not follow the demand
    longest_seconds = math.inf  # the longest time limit that fits in one allocation

    @abstractmethod
    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        """Acts on the demand, and says what there is. Raises HeadraceError if it cannot tell."""

    def find_topology(self) -> Levels:
        """The groups of its site's nodes. Raises HeadraceError if it cannot tell."""
        return {}

    def lets_go(self, key: str) -> bool:
        """Whether this allocation is to be retired once it is idle. Called in the loop's thread."""
        return self.gives_back

    @abstractmethod
    def stop(self) -> None:
        """Gives back whatever it obtained. Its agents have been dismissed."""


def claimed_size(config: ProviderConfig) -> dict[str, object]:
    """The options of an agent that is to use only so much of a machine that nothing confines."""
    size = {"cores": config.cores, "gpus": config.gpus, "memory": config.memory_bytes}
    given: dict[str, object] = {key: value for key, value in size.items() if value is not None}
    return given | {"bind": not config.cores}


def files_of(state: StateDir, name: str) -> StateDir:
    """Where a provider keeps its ticket and its logs."""
    if not name:
        return state
    for path in (state.join("providers"), own := state.join("providers", name)):
        os.makedirs(path, mode=0o700, exist_ok=True)
    return StateDir(own)
