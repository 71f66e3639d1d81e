"""What passes between the manager and the scheduler, after RFC 27."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.model.resources.amount import GPUS, Claim
from headrace.model.resources.gpus import Gpu
from headrace.model.resources.numa import UNIFORM, NumaMap
from headrace.model.resources.rset import NodeShare, ResourceSet
from headrace.model.resources.shape import Shape


class NodeSpec(NamedTuple):
    whole: NodeShare
    sockets: tuple[int, ...] = ()  # how many of its cores each has, in order; () is one socket
    properties: frozenset[str] = frozenset()
    end: float = 0.0  # of its allocation; 0 is never
    provider: str | None = None  # its name, which is empty for `[provider]`
    closing: bool = False  # it is too near its end for a job that has no time limit
    groups: tuple[tuple[str, str], ...] = ()  # each level that it is in a group of, and that group
    numa: NumaMap = UNIFORM
    gpus: tuple[Gpu, ...] = ()  # by id; without these, its GPUs are only given whole


@dataclass(frozen=True, slots=True, eq=False)
class ResourceRequest:
    """What one pending job asks for. Sizes are the least with which it can start."""

    job: int
    userid: int
    priority: int
    t_submit: float
    duration: float  # 0 for no limit
    queue: str  # empty if the instance names none; for a virtual queue, its parent
    # Private.
    id: int  # not the job's, since a job may ask more than once
    shape: Shape
    order: int  # smaller goes first
    others: tuple[Shape, ...] = ()  # equivalent shapes
    start_at: float = 0.0  # for `--start-at`; the policy never sees such a request
    only_reserves: bool = False  # its job has yet to meet its dependencies

    def is_due(self, now: float) -> bool:
        return self.start_at <= now and not self.only_reserves

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.shape, *self.others

    @property
    def choices(self) -> Sequence[tuple[Shape, float]]:
        """Each of its shapes, with the time limit that goes with it."""
        if not self.others:
            return ((self.shape, self.duration),)
        return [(shape, shape.limit_or(self.duration)) for shape in self.shapes]

    @property
    def ncores(self) -> int:
        return self.shape.least.cores

    @property
    def ngpus(self) -> float:
        return GPUS.exactly(self.shape.least.amount)

    @property
    def nnodes(self) -> int:
        """0 if its slots may fall on any nodes."""
        return self.shape.least.nodes


class Grant(NamedTuple):
    id: int  # the request's
    resources: ResourceSet
    shape: int = 0  # an index of the request's shapes


class Denial(NamedTuple):
    """The request can never be met."""

    id: int
    reason: str


class Deferral(NamedTuple):
    """The request needs nodes that are down. It is to be made again when one comes up."""

    id: int


class Promise(NamedTuple):
    """The request has been started on these resources. Its grant waits for loans to be repaid."""

    id: int
    claim: Claim


Answer = Grant | Denial | Deferral | Promise


class NodeState(NamedTuple):
    spec: NodeSpec
    free: NodeShare  # with what is left of each shared GPU
