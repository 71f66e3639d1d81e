"""Headrace: a fast, durable job manager for HPC work.

The names in `__all__` are public. Everything else in the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headrace.errors import (
    FormatError,
    HeadraceError,
    RefusedError,
    StateError,
    UnknownJobError,
    UnreachableError,
)
from headrace.version import __version__

if TYPE_CHECKING:
    from headrace.client.cluster import AllocationInfo, NodeInfo, ProviderInfo, QueueInfo
    from headrace.client.dags import Dag, DagStatus, RootCause
    from headrace.client.efficiency import Efficiency
    from headrace.client.executor.executor import Executor
    from headrace.client.executor.outcome import CallError
    from headrace.client.failures import FailureCause
    from headrace.client.follow.cursors import JournalEntry, OutputChunk
    from headrace.client.history import Stats, Usage
    from headrace.client.instance import Instance, connect, start
    from headrace.client.job import Job
    from headrace.client.jobspec.jobspec import Jobspec
    from headrace.client.jobspec.options import JobOptions
    from headrace.client.listing import JobFilter
    from headrace.client.shares import ShareInfo
    from headrace.core.workflow.schemes import DependencyScheme, PendingDependency
    from headrace.formats.jobid import JobID
    from headrace.model.job.eventlog import Event
    from headrace.model.job.held import JobResources
    from headrace.model.job.info import JobInfo
    from headrace.model.job.outcome import JobException
    from headrace.model.job.readings import Reading
    from headrace.model.job.replay import Replay, replay
    from headrace.model.job.states import Result, State
    from headrace.sched.interface import ResourceRequest
    from headrace.sched.policies import SchedulingCycle, SchedulingPolicy

__all__ = [
    "AllocationInfo",
    "CallError",
    "Dag",
    "DagStatus",
    "DependencyScheme",
    "Efficiency",
    "Event",
    "Executor",
    "FailureCause",
    "FormatError",
    "HeadraceError",
    "Instance",
    "Job",
    "JobException",
    "JobFilter",
    "JobID",
    "JobInfo",
    "JobOptions",
    "JobResources",
    "Jobspec",
    "JournalEntry",
    "NodeInfo",
    "OutputChunk",
    "PendingDependency",
    "ProviderInfo",
    "QueueInfo",
    "Reading",
    "RefusedError",
    "Replay",
    "ResourceRequest",
    "Result",
    "RootCause",
    "SchedulingCycle",
    "SchedulingPolicy",
    "ShareInfo",
    "State",
    "StateError",
    "Stats",
    "UnknownJobError",
    "UnreachableError",
    "Usage",
    "__version__",
    "connect",
    "replay",
    "start",
]

# Loaded on first use, since every command imports this file and most need none of them.
_HOMES = {
    "client.jobspec.options": ("JobOptions",),
    "client.executor.executor": ("Executor",),
    "client.executor.outcome": ("CallError",),
    "client.instance": ("Instance", "connect", "start"),
    "client.follow.cursors": ("JournalEntry", "OutputChunk"),
    "client.dags": ("Dag", "DagStatus", "RootCause"),
    "core.workflow.schemes": ("DependencyScheme", "PendingDependency"),
    "client.failures": ("FailureCause",),
    "client.efficiency": ("Efficiency",),
    "client.history": ("Stats", "Usage"),
    "client.listing": ("JobFilter",),
    "client.shares": ("ShareInfo",),
    "client.job": ("Job",),
    "client.jobspec.jobspec": ("Jobspec",),
    "model.job.eventlog": ("Event",),
    "model.job.outcome": ("JobException",),
    "formats.jobid": ("JobID",),
    "model.job.info": ("JobInfo",),
    "model.job.readings": ("Reading",),
    "model.job.replay": ("Replay", "replay"),
    "client.cluster": ("AllocationInfo", "NodeInfo", "ProviderInfo", "QueueInfo"),
    "model.job.held": ("JobResources",),
    "sched.interface": ("ResourceRequest",),
    "sched.policies": ("SchedulingCycle", "SchedulingPolicy"),
    "model.job.states": ("Result", "State"),
}

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"headrace.{module}"), name)
                return value
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
