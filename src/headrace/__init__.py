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
    from headrace.client.building import JobOptions
    from headrace.client.calls.executor import Executor
    from headrace.client.calls.outcome import CallError
    from headrace.client.cluster import NodeInfo, QueueInfo
    from headrace.client.dags import Dag, DagStatus, RootCause
    from headrace.client.following import JournalEntry, OutputChunk
    from headrace.client.history import Stats, Usage
    from headrace.client.instance import Instance, connect, start
    from headrace.client.job import Job
    from headrace.client.jobspec import Jobspec
    from headrace.client.listing import JobFilter
    from headrace.core.workflow.schemes import DependencyScheme, PendingDependency
    from headrace.formats.attempt import JobException
    from headrace.formats.eventlog import Event
    from headrace.formats.held import JobResources
    from headrace.formats.jobid import JobID
    from headrace.formats.jobinfo import JobInfo
    from headrace.formats.replay import Replay, replay
    from headrace.formats.states import Result, State
    from headrace.sched.interface import ResourceRequest
    from headrace.sched.policies import SchedulingCycle, SchedulingPolicy

__all__ = [
    "CallError",
    "Dag",
    "DagStatus",
    "DependencyScheme",
    "Event",
    "Executor",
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
    "QueueInfo",
    "RefusedError",
    "Replay",
    "ResourceRequest",
    "Result",
    "RootCause",
    "SchedulingCycle",
    "SchedulingPolicy",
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
    "client.building": ("JobOptions",),
    "client.calls.executor": ("Executor",),
    "client.calls.outcome": ("CallError",),
    "client.instance": ("Instance", "connect", "start"),
    "client.following": ("JournalEntry", "OutputChunk"),
    "client.dags": ("Dag", "DagStatus", "RootCause"),
    "core.workflow.schemes": ("DependencyScheme", "PendingDependency"),
    "client.history": ("Stats", "Usage"),
    "client.listing": ("JobFilter",),
    "client.job": ("Job",),
    "client.jobspec": ("Jobspec",),
    "formats.eventlog": ("Event",),
    "formats.attempt": ("JobException",),
    "formats.jobid": ("JobID",),
    "formats.jobinfo": ("JobInfo",),
    "formats.replay": ("Replay", "replay"),
    "client.cluster": ("NodeInfo", "QueueInfo"),
    "formats.held": ("JobResources",),
    "sched.interface": ("ResourceRequest",),
    "sched.policies": ("SchedulingCycle", "SchedulingPolicy"),
    "formats.states": ("Result", "State"),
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
