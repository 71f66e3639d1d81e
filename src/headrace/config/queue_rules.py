"""The configuration of queues (RFC 33), and the rules that result for each queue."""

import math
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct, field

from headrace.formats import duration
from headrace.formats.tree import Tree, merged
from headrace.model.resources.requirement import on_nodes, requirement_of

Limit = Annotated[int, Meta(ge=-1)]  # -1 lifts one that the queue would inherit


class Section(Struct, rename="kebab", forbid_unknown_fields=True, omit_defaults=True):
    pass


def seconds_in(text: str | float | None) -> float:
    """A duration, or 0 if it is missing or infinite."""
    seconds = duration.parse(str(text or 0))
    return 0.0 if seconds == math.inf else seconds


def slice_seconds(text: str | float | None) -> float:
    if 0 < (seconds := seconds_in(text)) < 0.1 or seconds > 1e9:
        raise ValueError("time-slice must be from 0.1s to 1e9s, or 0 for none")
    return seconds


class SystemDefaults(Section):
    duration: str | float | None = None
    queue: str | None = None


class Defaults(Section):
    system: SystemDefaults = field(default_factory=SystemDefaults)


class JobspecPolicy(Section):
    defaults: Defaults = field(default_factory=Defaults)


class Bounds(Section):
    nnodes: Limit | None = None
    ncores: Limit | None = None
    ngpus: Limit | None = None


class JobSize(Section):
    min: Bounds = field(default_factory=Bounds)
    max: Bounds = field(default_factory=Bounds)


class PerUser(Section):
    running_jobs: Limit | None = None
    active_jobs: Limit | None = None
    ncores: Limit | None = None
    ngpus: Limit | None = None


class Limits(Section):
    duration: str | float | None = None
    job_size: JobSize = field(default_factory=JobSize)
    per_user: PerUser = field(default_factory=PerUser)


class Access(Section):
    allow_user: list[str] | None = None
    allow_group: list[str] | None = None


class Policy(Section):
    jobspec: JobspecPolicy = field(default_factory=JobspecPolicy)
    limits: Limits = field(default_factory=Limits)
    access: Access = field(default_factory=Access)


class QueueConfig(Section):
    hosts: str | None = None
    requires: list[str] | None = None
    parent: str | None = None
    time_slice: str | float | None = None
    policy: Policy = field(default_factory=Policy)


class UserLimit(NamedTuple):
    key: str  # as in the configuration
    most: int
    queue: str  # the one that sets it, or empty if `[policy]` does


class QueueRules(NamedTuple):
    name: str = ""  # empty for the one queue of an instance that names none
    parent: str = ""
    is_default: bool = True
    requirement: str = ""
    default_duration: float = 0.0
    max_duration: float = 0.0
    least: dict[str, int] = {}  # by nnodes, ncores and ngpus  # noqa: RUF012
    most: dict[str, int] = {}  # noqa: RUF012
    access: Access = Access()
    per_user: tuple[UserLimit, ...] = ()
    time_slice: float | None = None  # None for that of `[scheduler]`


def resolve_queues(policy: Policy, queues: dict[str, QueueConfig]) -> dict[str, QueueRules]:
    """Merges the global policy, the parent's and each queue's own. Raises ValueError if invalid."""
    default = policy.jobspec.defaults.system.queue
    if default is not None and default not in queues:
        raise ValueError(f"the default queue {default!r} is not among the [queues]")
    if len(queues) == 1:
        (default,) = queues
    resolved = {}
    for name, own in queues.items() or [("", QueueConfig())]:
        try:
            source = _source_of_nodes(name, own, queues)
            rules = _rules(name, source, [policy, source.policy, own.policy])
            if (length := (source if own.time_slice is None else own).time_slice) is not None:
                rules = rules._replace(time_slice=slice_seconds(length))
        except ValueError as error:
            raise ValueError(f"{f'queues.{name}' if name else 'policy'}: {error}") from None
        layers = {"": policy, own.parent or name: source.policy, name: own.policy}
        rules = rules._replace(per_user=_per_user(layers if name else {"": policy}))
        resolved[name] = rules._replace(parent=own.parent or "", is_default=name == (default or ""))
    return resolved


def _source_of_nodes(name: str, own: QueueConfig, queues: dict[str, QueueConfig]) -> QueueConfig:
    if queues and (not name.isprintable() or not name or set(name) & set(" ,")):
        raise ValueError("a queue's name is one word, without a comma")
    if sum(value is not None for value in (own.hosts, own.requires, own.parent)) > 1:
        raise ValueError("give just one of hosts, requires and parent")
    if own.parent is not None and (own.parent not in queues or queues[own.parent].parent):
        raise ValueError(f"the parent {own.parent!r} must be a queue with no parent of its own")
    return queues[own.parent] if own.parent else own


def _rules(name: str, source: QueueConfig, layers: list[Policy]) -> QueueRules:
    table: Tree = {}
    for layer in layers:
        table = merged(table, msgspec.to_builtins(layer))
    policy = msgspec.convert(table, Policy)
    constraint = {"properties": source.requires} if source.requires else {}
    rules = QueueRules(
        name,
        requirement=requirement_of(on_nodes(source.hosts) if source.hosts else constraint),
        default_duration=seconds_in(policy.jobspec.defaults.system.duration),
        max_duration=seconds_in(policy.limits.duration),
        least=_given(policy.limits.job_size.min),
        most=_given(policy.limits.job_size.max),
        access=policy.access,
    )
    if rules.default_duration > rules.max_duration > 0:
        raise ValueError("the default duration is past the limit")
    return rules


def _per_user(layers: dict[str, Policy]) -> tuple[UserLimit, ...]:
    limits = {
        key: UserLimit(key, most, queue)
        for queue, policy in layers.items()
        for key, most in msgspec.to_builtins(policy.limits.per_user).items()
    }
    return tuple(limit for limit in limits.values() if limit.most >= 0)


def _given(bounds: Bounds) -> dict[str, int]:
    values: dict[str, Any] = msgspec.to_builtins(bounds)
    return {key: value for key, value in values.items() if value >= 0}
