"""Agents on the manager's own machine: one, or several that pose as the nodes of a test cluster."""

import contextlib
import json
import logging
import os
import signal
import subprocess
import time

from headrace.config.settings import PARENT_GROUP, Settings
from headrace.protocol.ticket import Ticket
from headrace.providers.machine_shares import ALLOCATION, share_machine
from headrace.providers.provider import Demand, Provider, Supply
from headrace.system.daemon import EXIT_DISK_FULL, spawn_daemon
from headrace.system.limits import SHORTAGES
from headrace.system.statedir import StateDir, is_locked

_RESTART_PAUSE_SECONDS = 0.5  # between starts of one rank's agent, should it keep dying

log = logging.getLogger(__name__)


class ThisMachine(Provider):
    """`type = "local"`. Its agent is a local one, which the manager keeps running."""

    needs_network = False
    most_nodes = 1

    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        return Supply({ALLOCATION: 0.0})

    def stop(self) -> None:
        pass


class LocalProvider:
    def __init__(self, state: StateDir, settings: Settings, runtime_dir: str) -> None:
        self._state = state
        self._settings = settings
        self._runtime_dir = runtime_dir
        self._shares = share_machine(settings.providers)  # by rank
        self.address = "127.0.0.1"  # at which other nodes reach this machine
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._not_before: dict[int, float] = {}
        self.lacks_space = False  # whether an agent could not start for a full disk

    def is_running(self, rank: int) -> bool:
        """An earlier manager may have started the agent, so this goes by its lock, not its pid."""
        if self._live_child(rank):
            return True
        try:
            return is_locked(self._state.agent_lock(rank))
        except OSError as error:
            return error.errno in SHORTAGES  # being unable to look is no sign of a death

    def ensure_running(self, rank: int) -> None:
        """If the system cannot start a process now, a later call tries again."""
        if self.is_running(rank) or time.monotonic() < self._not_before.get(rank, 0):
            return
        self._not_before[rank] = time.monotonic() + _RESTART_PAUSE_SECONDS
        settings, shares = self._settings, self._shares
        options = {
            "state_dir": self._state.path,
            "runtime_dir": self._runtime_dir,
            "rank": rank,
            "host": f"node{rank}" if settings.test_size else os.uname().nodename,
            "bind": not (settings.test_size or settings.test_cores),
            "cores": settings.test_cores,
            "gpus": settings.test_gpus,
            "sockets": settings.test_sockets,
            "cgroup": settings.config.node.cgroup,
            "address": self.address,
            **(shares[rank].options if shares else {}),
            **(settings.nest.node | {"group": PARENT_GROUP} if settings.nest else {}),
        }
        try:
            self._children[rank] = spawn_daemon(
                "headrace.agent",
                [json.dumps(options)],
                self._state.log,
                environment=shares[rank].environment if shares else None,
            )
        except OSError as error:
            log.error("cannot start the agent of rank %d: %s", rank, error.strerror)

    def stop(self, rank: int) -> None:
        """Asks the agent to kill its tasks and leave, whether or not it is connected."""
        if not self.is_running(rank):
            return
        with contextlib.suppress(OSError, ValueError), open(self._state.agent_lock(rank)) as lock:
            pid = self._live_child(rank) or int(lock.read())
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)

    def _live_child(self, rank: int) -> int | None:
        child = self._children.get(rank)
        if child and child.poll() == EXIT_DISK_FULL:
            self.lacks_space = True
        return child.pid if child and child.returncode is None else None
