"""Every point at which the simulation departs from the product.

Wherever a module of the manager or the agent has imported one of these, it gets the fake.
"""

import contextlib
import gc
import logging
import os
import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest import mock

import headrace.agent.agent
import headrace.server.manager  # noqa: F401
from headrace.agent import workers
from headrace.agent.io import pipes, stdio
from headrace.agent.launch import cgroups, freezer, placement, program, spawn, strays, tmpdirs
from headrace.agent.measure import processes
from headrace.model.resources.numa import UNIFORM
from headrace.protocol.channel import Channel
from headrace.providers.local import LocalProvider
from headrace.server.engine import Engine
from headrace.server.instance.upkeep import Upkeep
from headrace.server.rpc.clients import Listener
from headrace.store.database import Database
from headrace.store.reserve import Reserve
from headrace.system import machine, numa, statedir
from headrace.system.reactor import Reactor
from headrace.system.streams import Doorway

from simulation.fakes import (
    clients,
    database,
    files,
    kernel,
    loop,
    network,
    provider,
    streams,
    tasks,
)
from simulation.fakes.daemon import InjectedError, this_daemon

_PACKAGES = ("headrace.agent.", "headrace.server.", "headrace.system.")
_FAKES = [
    (time, loop.Time),
    (select, loop.Select),
    (Reactor, loop.VirtualReactor),
    (ThreadPoolExecutor, loop.Threads),
    (os, kernel.Os()),
    (gc, kernel.GarbageCollector()),
    (machine.find_cores, kernel.find_cores),
    (numa.find_numa, lambda cores, gpus: UNIFORM),
    (statedir.socket_parent, lambda: this_daemon().machine.cluster.directory),
    (Channel, network.Channel),
    (Listener, clients.SocketlessListener),
    (Doorway, kernel.Inert),
    (LocalProvider, provider.Provider),
    (Database, database.FallibleDatabase),
    (Reserve, database.EndlessReserve),
    (Upkeep, clients.SocketlessUpkeep),
    (Engine, database.WatchedEngine),
    (workers.Workers, files.Workers),
    (program.Program, tasks.Program),
    (placement.Placement, tasks.Placement),
    (spawn.spawn, tasks.spawn),
    (spawn.find_program, files.find_program),
    (spawn.rebind_sessions, tasks.rebind_sessions),
    (strays.Strays, tasks.Strays),
    (strays.kill_leftovers, tasks.kill_leftovers),
    (processes.descendants, tasks.descendants),
    (processes.own_peak, lambda: 0),
    (freezer.Freezer, tasks.Freezer),
    (cgroups._own_freezer, lambda: None),
    (stdio.Stdio, streams.Stdio),
    (pipes.OutputPipes, kernel.Inert),
    (tmpdirs.TmpDirs, kernel.Inert),
    (tmpdirs.remove_trees_of, lambda incarnation: None),
    (cgroups._delegated, lambda: None),
]


@cache
def _replacements():
    fakes = {id(real): fake for real, fake in _FAKES}
    modules = [module for name, module in sys.modules.items() if name.startswith(_PACKAGES)]
    return [
        (names, {name: fakes[id(value)] for name, value in names.items() if id(value) in fakes})
        for names in map(vars, modules)
    ]


class _Log(logging.Handler):
    """The manager survives an error in a step, and only logs it. Here that fails the run."""

    def emit(self, record):
        daemon = this_daemon()
        if daemon.world.show:
            daemon.world.show(f"{'':11} {daemon!s:<12} logs {record.getMessage()}")
        if record.exc_info and not isinstance(record.exc_info[1], InjectedError):
            daemon.world.failure = daemon.world.failure or record.exc_info[1]


@contextlib.contextmanager
def simulated_system():
    real = [(names, {name: names[name] for name in fakes}) for names, fakes in _replacements()]
    for names, fakes in _replacements():
        names.update(fakes, open=kernel.open_file)
    try:
        with mock.patch.multiple(logging.getLogger("headrace"), handlers=[_Log()], propagate=False):
            yield
    finally:
        for names, originals in real:
            names.update(originals)
            del names["open"]
