"""The public values for nodes, providers and queues."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from headrace.formats.jobid import JobID
from headrace.protocol import replies

Targets = str | int | Iterable[int] | Iterable[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeInfo:
    """A node at one moment. Memory is in bytes."""

    rank: int
    host: str
    online: bool
    expiration: float | None  # when its allocation ends
    ncores: int
    ngpus: int
    memory: int
    sockets: list[int]  # the number of cores in each
    free_cores: list[int]
    free_gpus: list[int]
    free_memory: int
    enforces_memory: bool
    properties: list[str]
    queues: list[str]
    jobs: list[JobID]  # those that hold part of it
    in_prolog: list[JobID]
    in_epilog: list[JobID]
    drained_at: float | None
    drain_reason: str | None
    drain_job: JobID | None  # the one with which it went wrong
    provider: str | None = None  # the name of the one that supplied it
    allocation: str | None = None  # its id, after the provider's name if that has one
    groups: dict[str, str] = field(default_factory=dict)  # by level, such as its rack
    # By id, each with its `model` and `memory`, the `part` of it that the instance has, and how
    # much of it is `free`. `free_gpus` has only those that are free whole.
    gpus: list[dict[str, Any]] = field(default_factory=list)

    @property
    def drained(self) -> bool:
        return self.drained_at is not None


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationInfo:
    """Nodes that a provider gets and loses together, such as those of one Slurm job."""

    id: str
    running: bool  # or else queued
    nnodes: int  # those that are up, or while it is queued, those that it asks for
    expiration: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ProviderInfo:
    """A provider as of its latest poll. The name of `[provider]` is "default"."""

    name: str
    type: str
    nnodes: int  # those that are up
    max_nodes: int | None
    wanted_nodes: int  # how many more it is asked for
    allocations: list[AllocationInfo]
    failing: bool  # whether `failure` still holds
    failure: str | None  # the latest
    failed_at: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueInfo:
    """A queue at one moment. Its name is empty where the configuration names none."""

    name: str
    parent: str | None
    default: bool
    enabled: bool
    started: bool
    blocked: str | None  # "parent" or "scheduler", if that keeps its jobs from starting
    disable_reason: str | None
    stop_reason: str | None
    default_duration: float | None
    max_duration: float | None
    min_size: dict[str, int]  # by nnodes, ncores and ngpus
    max_size: dict[str, int]
    pending: int
    running: int


def targets_text(targets: Targets) -> str:
    """A hostlist or an idset, from that or from ranks or host names."""
    if isinstance(targets, str):
        return targets
    names = set(map(str, targets if isinstance(targets, Iterable) else [targets]))
    return ",".join(sorted(names, key=lambda name: (len(name), name)))  # an idset must ascend


def providers_from(reply: replies.Providers) -> list[ProviderInfo]:
    for provider in reply["providers"]:
        provider["allocations"] = [AllocationInfo(**each) for each in provider["allocations"]]
    return [ProviderInfo(**provider) for provider in reply["providers"]]


def nodes_from(reply: replies.Resources) -> list[NodeInfo]:
    for node in reply["nodes"]:
        node |= {key: list(map(JobID, node[key])) for key in ("jobs", "in_prolog", "in_epilog")}
        node["drain_job"] = node["drain_job"] and JobID(node["drain_job"])
    return [NodeInfo(**node) for node in reply["nodes"]]
