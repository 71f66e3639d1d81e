"""The node that an agent serves: the options from its provider, and the hardware that it found."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from headrace.agent.launch.cgroups import Cgroups
from headrace.config.settings import PARENT_GROUP, NodeConfig
from headrace.formats.allocation_id import qualified
from headrace.model.resources.gpus import Gpu
from headrace.model.resources.numa import UNIFORM, numa_map
from headrace.protocol.ticket import read_ticket
from headrace.system.gpu_tools import describe_gpus
from headrace.system.machine import find_cores, find_gpus, find_memory
from headrace.system.numa import find_numa
from headrace.system.statedir import URI_SCHEME, StateDir, socket_path
from headrace.system.variables import ID_PATH_VARIABLE

if TYPE_CHECKING:
    from headrace.agent.launch.guests.launchers import Launchers
    from headrace.agent.launch.interpreters import Interpreters


class NodeOptions(msgspec.Struct):
    state_dir: str
    runtime_dir: str
    rank: int
    host: str
    bind: bool
    cores: int | None = None  # how many to claim, whatever the machine has
    gpus: int | None = None
    gpu_kinds: tuple[Gpu, ...] = ()  # in a nested instance, as the enclosing one knows them
    memory: int | None = None
    sockets: int | None = None
    cgroup: str | None = None
    address: str = ""
    group: str = ""  # the id of its allocation
    member: str = ""  # the name under which it joins with a ticket; empty for a local agent


class Node:
    def __init__(self, options: NodeOptions) -> None:
        self.rank = options.rank
        self.host = options.host
        self.runtime_dir = options.runtime_dir
        self.spool_dir = StateDir(options.state_dir).spool(options.rank)
        self.uri = URI_SCHEME + socket_path(options.runtime_dir)
        self.config = NodeConfig()  # until the manager gives its own
        self.cgroups = Cgroups(options.cgroup)
        self.interpreters: Interpreters  # from the supervisor, which takes their children's exits
        self.launchers: Launchers  # likewise
        self.memory = options.memory or find_memory()
        self.member = options.member
        # By a provider or `join`. A nested instance's nodes are its job's, as its submitters are.
        self.is_lent = bool(self.member) and options.group != PARENT_GROUP
        self.in_allocation = options.group not in ("", PARENT_GROUP)
        self.owner, self.multi_user = os.geteuid(), False
        self.ticket = (
            read_ticket(Path(StateDir(options.state_dir).ticket).read_bytes())
            if self.member
            else None
        )
        self.group = qualified(self.ticket.provider if self.ticket else "", options.group)
        self.address = options.address or (self.ticket.own_address() if self.ticket else "")
        # In a nested instance our tags begin with the outer job's, so its agent finds our strays.
        self.outer_tag = os.environ.get("HEADRACE_TAG", "") if options.group == PARENT_GROUP else ""
        outer_path = os.environ.get(ID_PATH_VARIABLE, "") if self.outer_tag else ""
        self.id_path = os.fsencode(outer_path + "/")
        self.bind = options.bind
        self.all_cpus = frozenset(os.sched_getaffinity(0))
        # By logical id: each core's CPUs, and each GPU's name.
        sockets = [[self.all_cpus] * options.cores] if options.cores else find_cores()
        self.cores = [core for socket in sockets for core in socket]
        self.sockets = tuple(map(len, sockets))
        if options.sockets:
            each, extra = divmod(len(self.cores), options.sockets)
            self.sockets = tuple(each + (index < extra) for index in range(options.sockets))
        self.gpus = find_gpus() if options.gpus is None else list(map(str, range(options.gpus)))
        are_real = options.gpus is None
        if options.gpus and options.group and len(found := find_gpus()) >= options.gpus:
            self.gpus = found[: options.gpus]  # a provider's share of those that are visible
            are_real = True
        self.has_real_gpus = are_real
        self.gpu_kinds = tuple(Gpu(*fields) for fields in options.gpu_kinds)
        if are_real and len(self.gpu_kinds) != len(self.gpus):
            self.gpu_kinds = describe_gpus(self.gpus)
        if options.sockets:  # each of these made-up sockets is a domain, with its share of GPUs
            cores = [index for index, size in enumerate(self.sockets) for _ in range(size)]
            gpus = [gpu * options.sockets // len(self.gpus) for gpu in range(len(self.gpus))]
            self.numa = numa_map(cores, gpus)
        else:
            self.numa = UNIFORM if options.cores else find_numa(self.cores, self.gpus)

    def tag(self, own: str) -> bytes:
        return (f"{self.outer_tag}/{own}" if self.outer_tag else own).encode()
