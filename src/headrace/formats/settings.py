"""The configuration file, and the settings that an instance saves for its next start."""

import tomllib
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from headrace.errors import FormatError
from headrace.formats import duration

MAX_TEST_SIZE = 1024


class Section(Struct, rename="kebab", forbid_unknown_fields=True, omit_defaults=True):
    pass


class NodeConfig(Section):
    lost_after: str | float = "30s"
    kill_grace: str | float = "5s"

    def __post_init__(self) -> None:
        if not 0.1 <= self.lost_after_seconds <= 86400:
            raise ValueError("lost-after must be from 0.1s to 1d")
        if self.kill_grace_seconds > 86400:
            raise ValueError("kill-grace must be 1d at most")

    @property
    def lost_after_seconds(self) -> float:
        return duration.parse(str(self.lost_after))

    @property
    def kill_grace_seconds(self) -> float:
        return duration.parse(str(self.kill_grace))


class SchedulerConfig(Section):
    policy: Literal["fcfs"] = "fcfs"
    queue_depth: Annotated[int, Meta(ge=0)] = 32  # 0 is unlimited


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

    def __post_init__(self) -> None:
        duration.parse(str(self.max_age or 0))

    @property
    def max_age_seconds(self) -> float:
        return duration.parse("inf" if self.max_age is None else str(self.max_age))


class Config(Section):
    history: HistoryConfig = field(default_factory=HistoryConfig)
    manager: ManagerConfig = field(default_factory=ManagerConfig)
    node: NodeConfig = field(default_factory=NodeConfig)
    scheduler: SchedulerConfig = field(default_factory=SchedulerConfig)


class Settings(Section):
    config: Config = field(default_factory=Config)
    test_size: Annotated[int, Meta(ge=1, le=MAX_TEST_SIZE)] | None = None
    test_cores: Annotated[int, Meta(ge=1, le=4096)] | None = None
    test_gpus: Annotated[int, Meta(ge=0, le=4096)] | None = None
    # A process that the instance must not outlive, and whether the state goes with it.
    parent_pid: int | None = None
    temporary: bool = False

    @property
    def size(self) -> int:
        return self.test_size or 1


def parse_config(text: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(text)
        msgspec.convert(table, Config)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise FormatError(_plain(error)) from None
    return table


def read_settings(values: Any) -> Settings:
    try:
        return msgspec.convert(values, Settings)
    except msgspec.ValidationError as error:
        raise FormatError(_plain(error)) from None


def _plain(error: Exception) -> str:
    problem, _, place = str(error).partition(" - at `$.")
    problem = problem.replace("Object contains unknown field", "unknown key").replace("`", "")
    return f"{place.rstrip('`')}: {problem}" if place else problem
