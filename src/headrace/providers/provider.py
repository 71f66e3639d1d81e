"""What the manager asks of whatever supplies nodes and starts agents on them.

An allocation is any set of nodes that come and go together: a batch job, or one node of Ray's.
Its id is the `group` that its agents give when they join.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from headrace.protocol.ticket import Ticket


class Demand(NamedTuple):
    nodes: int  # how many more the queue could use
    retired: frozenset[str]  # allocations that were idle for too long, and get no more jobs
    joined: frozenset[str]  # allocations from which an agent has joined


class Supply(NamedTuple):
    ends: dict[str, float]  # when each running allocation ends; 0 is never
    expected: int = 0  # nodes for which the instance's start should wait
    problem: str | None = None


class Provider(ABC):
    """Its methods run on a thread of its own, one call at a time, so they may block."""

    grows = False  # more nodes may come, so a job that fits none yet may wait
    gives_back = False  # it ends allocations that are idle
    most_nodes = 0  # 0 if that is not known
    longest_seconds = math.inf  # the longest time limit that fits in one allocation

    @abstractmethod
    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        """Acts on the demand, and says what there is. Raises HeadraceError if it cannot tell."""

    @abstractmethod
    def stop(self) -> None:
        """Gives back whatever it obtained. Its agents have been dismissed."""
