"""The tables `[provider]` and `[providers.NAME]`."""

import re
from typing import Annotated, Literal

from msgspec import Meta, field, structs

from headrace.config.queue_rules import Section
from headrace.formats import duration, hostlist
from headrace.formats.allocation_id import JOINED
from headrace.formats.sizes import parse_size

UNNAMED = "default"  # what users see `[provider]` called

_OF_ALL = ("type", "poll", "cores", "gpus", "memory")
_OF_BATCH_SYSTEMS = (
    *("listen", "max_nodes", "nodes", "time_limit", "options", "setup"),
    *("idle_after", "back_off", "spill_after", "login", "python"),
)
_KEYS_BY_TYPE = {
    "slurm": _OF_BATCH_SYSTEMS,
    "pbs": _OF_BATCH_SYSTEMS,
    "ray": ("listen", "idle_after", "spill_after", "address", "cores_per_node", "gpus_per_node"),
    "ssh": ("hosts", "python", "setup", "back_off"),
    "local": (),
}

# Options that ours would silently override, each with its cure.
_OWN_OPTIONS = {
    "slurm": {
        r"-N|--nodes(=|$)": "set nodes instead",
        r"-t|--time(=|$)": "set time-limit instead",
        r"-J|--job-name(=|$)": "remove it, since allocations are found by their name",
    },
    "pbs": {
        r"(-l|.*,)?walltime=": "set time-limit instead",
        r"-N": "remove it, since allocations are found by their name",
    },
}


class ProviderConfig(Section):
    type: Literal["slurm", "pbs", "ray", "ssh", "local"] | None = None
    listen: str | None = None  # HOST or HOST:PORT, for agents on other machines
    poll: str | float = "10s"
    # What one node has.
    cores: Annotated[int, Meta(ge=1, le=65536)] | None = None
    gpus: Annotated[int, Meta(ge=0, le=4096)] | None = None
    memory: str | None = None
    # Slurm and PBS, where the manager submits allocations.
    max_nodes: Annotated[int, Meta(ge=0, le=100_000)] = 0
    nodes: Annotated[int, Meta(ge=1)] = 1  # in each allocation
    time_limit: str | float = "1h"
    options: list[str] = field(default_factory=list)  # for sbatch or qsub
    setup: list[str] = field(default_factory=list)  # shell lines that come before the agents
    idle_after: str | float = "5m"
    back_off: str | float = "30s"
    spill_after: str | float = "30s"  # the wait for its nodes until others are asked too
    # Over ssh.
    login: str | None = None
    hosts: str | list[str] | None = None
    python: str | None = None
    # Ray.
    address: str | None = None
    cores_per_node: Annotated[int, Meta(ge=1)] | None = None
    gpus_per_node: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        for name in ("poll", "time_limit", "idle_after", "back_off", "spill_after"):
            if not 0.1 <= self.seconds(name) <= 1e8:
                raise ValueError(f"{name.replace('_', '-')} must be from 0.1s to 1e8s")
        if 0 < self.max_nodes < self.nodes:
            raise ValueError("max-nodes must be at least nodes, the size of one allocation")
        if not re.fullmatch(r"(\*|[\w.-]+)(:[0-9]{1,5})?", self.listen or "*"):
            raise ValueError(f"listen must be HOST or HOST:PORT, not {self.listen!r}")
        if self.memory_bytes == 0:
            raise ValueError("memory must be above 0")
        for host in (*self.host_names, *([] if self.login is None else [self.login])):
            if not re.fullmatch(r"\w[\w.@-]*", host):
                raise ValueError(f"{host!r} is not HOST or USER@HOST; put ports in ~/.ssh/config")
        if self.kind == "ssh" and not self.host_names:
            raise ValueError('type = "ssh" needs hosts, such as hosts = "lab[1-4]"')
        if self.login and not self.max_nodes:
            raise ValueError("login needs max-nodes, the most nodes to ask for there")

    @property
    def kind(self) -> str | None:
        by_hosts = None if self.hosts is None else "ssh"
        return self.type or ("slurm" if self.max_nodes else by_hosts)

    @property
    def host_names(self) -> list[str]:
        lists = [self.hosts] if isinstance(self.hosts, str) else self.hosts or []
        return list(dict.fromkeys(host for text in lists for host in hostlist.parse(text)))

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else parse_size(self.memory)

    def seconds(self, name: str) -> float:
        return duration.parse(str(getattr(self, name)))


def check_providers(unnamed: ProviderConfig, named: dict[str, ProviderConfig]) -> None:
    # `--provider` may choose the type of `[provider]`, so that table may hold keys for several.
    _refuse_foreign_keys("provider", unnamed, only=("login", "hosts"))
    for name, config in named.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
            raise ValueError(f"a provider's name has letters, digits and _.-, unlike {name!r}")
        if name == UNNAMED and unnamed.kind:
            raise ValueError(f"[provider] is called {name}; give providers.{name} another name")
        if name == JOINED:
            raise ValueError(f"{name} is for batch jobs that join; rename providers.{name}")
        if config.kind is None:
            raise ValueError(f"providers.{name} needs a type: {', '.join(_KEYS_BY_TYPE)}")
        if config.kind in ("slurm", "pbs") and not config.max_nodes:
            raise ValueError(f"providers.{name} needs max-nodes, the most nodes to ask for")
        _refuse_foreign_keys(f"providers.{name}", config)
        _refuse_own_options(f"providers.{name}", config)  # version 0.1 took them in `[provider]`


def _refuse_foreign_keys(table: str, config: ProviderConfig, only: tuple[str, ...] = ()) -> None:
    defaults = structs.asdict(ProviderConfig())
    own = (*_OF_ALL, *_KEYS_BY_TYPE.get(config.kind or "", ()))
    for key in only or defaults:
        if key not in own and getattr(config, key) != defaults[key]:
            word = key.replace("_", "-")
            raise ValueError(f'{table}: {word} does not go with type = "{config.kind}"; remove it')


def _refuse_own_options(table: str, config: ProviderConfig) -> None:
    for pattern, cure in _OWN_OPTIONS.get(config.kind or "", {}).items():
        for option in filter(re.compile(pattern).match, config.options):
            raise ValueError(f"{table}: options cannot hold {option}; {cure}")
