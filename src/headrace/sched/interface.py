"""What the manager asks of a scheduler, after RFC 27.

A scheduler is passive. It knows requests and grants, never job states, and it only proposes: the
manager records a grant before anything runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import NamedTuple

from headrace.formats.rset import NodeShare, ResourceSet
from headrace.formats.shape import Shape


class Request(NamedTuple):
    id: int  # not the job's, since a job may hold several grants
    job: int
    userid: int
    priority: int
    t_submit: float
    shape: Shape
    duration: float  # 0 for no limit

    @property
    def order(self) -> tuple[int, int]:
        """Sorts the queue. Job ids rise with the time of submission."""
        return -self.priority, self.job


class Grant(NamedTuple):
    id: int  # the request's
    resources: ResourceSet


class Denial(NamedTuple):
    id: int
    reason: str


class Scheduler(ABC):
    @abstractmethod
    def hello(self, nodes: Iterable[NodeShare], held: Iterable[Grant]) -> None:
        """Comes first: the nodes, all down as yet, and what is held on them."""

    @abstractmethod
    def node_up(self, node: NodeShare) -> None:
        """A node takes jobs. Its size may have changed only if nothing is held on it."""

    @abstractmethod
    def node_down(self, rank: int) -> None:
        """A node takes no more jobs. What is held on it is still freed in the usual way."""

    @abstractmethod
    def node_gone(self, rank: int) -> None:
        """A node, with nothing held on it, is no longer part of the instance."""

    @abstractmethod
    def feasible(self, shape: Shape) -> str | None:
        """Why this could not fit even if every node were up and idle, or None if it could."""

    @abstractmethod
    def alloc(self, request: Request) -> None:
        """Queues a request, to be answered by a later `schedule`."""

    @abstractmethod
    def cancel(self, request_id: int) -> None:
        """Withdraws a request that has not been answered."""

    @abstractmethod
    def prioritize(self, request_id: int, priority: int) -> None:
        """Changes the priority of a request that has not been answered."""

    @abstractmethod
    def assume(self, grant: Grant) -> None:
        """Free resources have gone straight to the head of the queue, without a request."""

    @abstractmethod
    def free(self, grant_id: int, ranks: Collection[int]) -> None:
        """Takes back a grant's share of these nodes."""

    @abstractmethod
    def expiration(self, grant_id: int, expiration: float) -> None:
        """A grant now ends at this time, or never if it is 0."""

    @abstractmethod
    def schedule(self, now: float) -> list[Grant | Denial]:
        """The answers that can be given now."""
