"""The node that an agent serves: what its provider said of it, and what it found there."""

import os

import msgspec

from headrace.agent.cgroups import Cgroups
from headrace.formats.settings import NodeConfig
from headrace.system.machine import find_cores, find_gpus, find_memory
from headrace.system.statedir import URI_SCHEME, StateDir, socket_path


class NodeOptions(msgspec.Struct):
    state_dir: str
    runtime_dir: str
    rank: int
    host: str
    bind: bool
    cores: int | None  # how many to claim, whatever the machine has
    gpus: int | None
    sockets: int | None
    cgroup: str | None


class Node:
    def __init__(self, options: NodeOptions) -> None:
        self.rank = options.rank
        self.host = options.host
        self.runtime_dir = options.runtime_dir
        self.spool_dir = StateDir(options.state_dir).spool(options.rank)
        self.uri = URI_SCHEME + socket_path(options.runtime_dir)
        self.config = NodeConfig()  # until the manager gives its own
        self.cgroups = Cgroups(options.cgroup)
        self.memory = find_memory()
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
