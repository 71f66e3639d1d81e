"""What the manager asks of whatever supplies machines and starts agents on them."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from headrace.protocol.ticket import Ticket


class Demand(NamedTuple):
    nodes: int  # how many more the queue could use
    spent: frozenset[str]  # allocations that are idle, and get no more jobs
    joined: frozenset[str]  # those from which an agent has been heard


class Supply(NamedTuple):
    """An allocation is any set of nodes that come and go together."""

    ends: dict[str, float]  # of the allocations that are running; 0 is never
    expected: int = 0  # nodes for which a start should wait
    problem: str | None = None


class Provider(ABC):
    """All but the constructor runs on a thread of its own, so it may block."""

    grows = False
    gives_back = False
    most_nodes = 0  # if it grows, and that is known
    longest_seconds = math.inf

    @abstractmethod
    def tend(self, ticket: Ticket, demand: Demand) -> Supply:
        """Called over and over. Raises HeadraceError if it cannot tell what there is."""

    @abstractmethod
    def stop(self) -> None:
        """The agents have been dismissed. Gives back whatever it obtained."""
