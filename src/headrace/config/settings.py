"""The configuration file, and the settings that an instance saves for its next start."""

import json
import tomllib
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field, structs

from headrace.config.fair_share import BankConfig, FairShareConfig, check_banks
from headrace.config.faults import describe_fault
from headrace.config.groups import check_groups
from headrace.config.providers import ProviderConfig, check_providers
from headrace.config.queue_rules import (
    Policy,
    QueueConfig,
    Section,
    resolve_queues,
    seconds_in,
    slice_seconds,
)
from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.count import MAX_COUNT
from headrace.formats.sizes import parse_size
from headrace.model.jobspec.check import check_command
from headrace.model.jobspec.output_limit import parse_output_limit
from headrace.model.resources.requirement import check_property, on_nodes, requirement_of
from headrace.model.resources.shape import BUILT_IN_TYPES

MAX_TEST_SIZE = 1024
PARENT_GROUP = "parent"  # the allocation to which all nodes of a nested instance belong
OPEN_NEST_SIGNAL = 0  # sent to a batch job, it starts the instance that the job holds
NEST_END_FILE = "enclosing-job-ended"  # in a nested instance's state, with the time


class NodeConfig(Section):
    lost_after: str | float = "30s"
    kill_grace: str | float = "5s"
    prolog: list[str] = field(default_factory=list)
    epilog: list[str] = field(default_factory=list)
    script_timeout: str | float = "5m"
    cgroup: str | None = None
    enforce_memory: bool = False  # by sampling, where there is no cgroup

    def __post_init__(self) -> None:
        if not 0.1 <= self.lost_after_seconds <= 86400:
            raise ValueError("lost-after must be from 0.1s to 1d")
        if self.kill_grace_seconds > 86400:
            raise ValueError("kill-grace must be 1d at most")
        if not 0 < self.script_timeout_seconds <= 86400:
            raise ValueError("script-timeout must be above 0, and 1d at most")
        for name, command in (("prolog", self.prolog), ("epilog", self.epilog)):
            if command:
                check_command(command, name)

    @property
    def lost_after_seconds(self) -> float:
        return duration.parse(str(self.lost_after))

    @property
    def kill_grace_seconds(self) -> float:
        return duration.parse(str(self.kill_grace))

    @property
    def script_timeout_seconds(self) -> float:
        return duration.parse(str(self.script_timeout))


class SchedulerConfig(Section):
    policy: str = "easy"
    queue_depth: Annotated[int, Meta(ge=0)] = 32  # 0 is unlimited
    aging: str | float | None = None  # the wait that counts as much as one level of urgency
    resize_interval: str | float = "5s"  # after a resize, until a malleable job may grow again
    time_slice: str | float | None = None
    slice_depth: Annotated[int, Meta(ge=2, le=64)] = 2  # jobs that may take turns on a core

    def __post_init__(self) -> None:
        seconds_in(self.resize_interval)
        slice_seconds(self.time_slice)
        if 0 < seconds_in(self.aging) < 0.001 or seconds_in(self.aging) > 1e9:
            raise ValueError("aging must be from 1ms to 1e9s")


class ResourcesConfig(Section):
    # Each with its hosts, its ranks, or "all".
    properties: dict[str, str] = field(default_factory=dict)
    pools: dict[str, Annotated[int, Meta(ge=0, le=MAX_COUNT)]] = field(default_factory=dict)
    groups: dict[str, dict[str, str]] = field(default_factory=dict)  # by level
    node_memory: str | None = None  # overrides what agents detect
    gpu_memory: str | None = None  # the same, for each GPU

    def __post_init__(self) -> None:
        for name, targets in self.properties.items():
            check_property(name)
            requirement_of(on_nodes(targets))
        if taken := self.pools.keys() & BUILT_IN_TYPES:
            raise ValueError(f"a pool cannot be called {min(taken)}")
        check_groups(self.groups, self.pools)
        parse_size(self.node_memory or "0B")
        parse_size(self.gpu_memory or "0B")


class Nest(Section):
    """The settings of an instance that runs inside a job of another instance."""

    node: dict[str, Any]  # the options of its own agent
    depth: int
    most_nodes: int = 0  # how far it may grow, if that job is malleable


class ManagerConfig(Section):
    leave_after: str | float = "10m"  # for a manager that a command started, once it is idle

    def __post_init__(self) -> None:
        if self.leave_after_seconds < 0.1:
            raise ValueError("leave-after must be 0.1s or more")

    @property
    def leave_after_seconds(self) -> float:
        return duration.parse(str(self.leave_after))


class HistoryConfig(Section):
    max_age: str | float | None = None
    max_jobs: Annotated[int, Meta(ge=0)] | None = None
    max_output: str | int | None = None

    def __post_init__(self) -> None:
        duration.parse(str(self.max_age or 0))
        self.max_output_bytes  # noqa: B018 (which checks it)

    @property
    def max_output_bytes(self) -> int:
        """0 for no limit."""
        return 0 if self.max_output is None else parse_output_limit(self.max_output)

    @property
    def max_age_seconds(self) -> float:
        return duration.parse("inf" if self.max_age is None else str(self.max_age))


class Config(Section):
    banks: dict[str, BankConfig] = field(default_factory=dict)
    fair_share: FairShareConfig | None = None
    history: HistoryConfig = field(default_factory=HistoryConfig)
    manager: ManagerConfig = field(default_factory=ManagerConfig)
    node: NodeConfig = field(default_factory=NodeConfig)
    policy: Policy = field(default_factory=Policy)
    provider: ProviderConfig = field(default_factory=ProviderConfig)
    providers: dict[str, ProviderConfig] = field(default_factory=dict)
    queues: dict[str, QueueConfig] = field(default_factory=dict)
    resources: ResourcesConfig = field(default_factory=ResourcesConfig)
    scheduler: SchedulerConfig = field(default_factory=SchedulerConfig)

    def __post_init__(self) -> None:
        resolve_queues(self.policy, self.queues)
        check_banks(self.banks)
        check_providers(self.provider, self.providers)


class Settings(Section):
    config: Config = field(default_factory=Config)
    test_size: Annotated[int, Meta(ge=1, le=MAX_TEST_SIZE)] | None = None
    test_cores: Annotated[int, Meta(ge=1, le=4096)] | None = None
    test_gpus: Annotated[int, Meta(ge=0, le=4096)] | None = None
    test_sockets: Annotated[int, Meta(ge=1, le=64)] | None = None
    # A process that the instance must not outlive, and whether the state goes with it.
    parent_pid: int | None = None
    temporary: bool = False

    # The type of `[provider]`, with None for what that says. "local" turns all providers off.
    provider: Literal["local", "slurm", "pbs", "ray"] | None = None
    multi_user: bool = False
    nest: Nest | None = None

    def __post_init__(self) -> None:
        if self.provider_name and (self.test_size or self.test_cores or self.test_gpus):
            raise ValueError(f"the --test options do not go with the provider {self.provider_name}")

    @property
    def config_in_effect(self) -> Config:
        """Several users have fair share unasked."""
        if self.multi_user and self.config.fair_share is None:
            return structs.replace(self.config, fair_share=FairShareConfig())
        return self.config

    @property
    def providers(self) -> dict[str, ProviderConfig]:
        """Those in use, by name and each with its type. `[provider]` is first, and has no name."""
        if self.provider == "local":
            return {}
        unnamed, default_poll = self.config.provider, ProviderConfig().poll
        kind = self.provider or unnamed.kind
        chosen = {"": structs.replace(unnamed, type=kind)} if kind else {}
        for name, config in self.config.providers.items():
            poll = unnamed.poll if config.poll == default_poll else config.poll
            chosen[name] = structs.replace(config, type=config.kind, poll=poll)
        return chosen

    @property
    def provider_name(self) -> str | None:
        """The type of the first provider."""
        return next((config.type for config in self.providers.values()), None)

    @property
    def local_agents(self) -> int:
        kinds = [config.type for config in self.providers.values()]
        return kinds.count("local") if kinds else self.test_size or 1


def parse_config(text: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(text)
        msgspec.convert(table, Config)
        json.dumps(table)  # as it will be saved
    except msgspec.ValidationError as error:
        raise FormatError(describe_fault(table, Config) or _plain(error)) from None
    except (ValueError, RecursionError) as error:
        raise FormatError(_plain(error)) from None
    return table


def read_settings(values: Any) -> Settings:
    try:
        return msgspec.convert(values, Settings)
    except (ValueError, msgspec.ValidationError) as error:
        raise FormatError(_plain(error)) from None


def _plain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, UnicodeError):
        return "it has text that is not UTF-8"
    if str(error).startswith("Exceeds the limit"):  # Python's limit on the digits of an integer
        return "it has a number with too many digits"
    problem, _, place = str(error).partition(" - at `$.")
    problem = problem.replace("Object contains unknown field", "unknown key").replace("`", "")
    return f"{place.rstrip('`')}: {problem}" if place else problem
