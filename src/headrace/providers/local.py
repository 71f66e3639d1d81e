"""Agents on the manager's own machine: one, or several that pose as the nodes of a test cluster."""

import contextlib
import json
import os
import signal
import subprocess
import time

from headrace.formats.settings import PARENT_GROUP, Settings
from headrace.system.daemon import spawn_daemon
from headrace.system.statedir import StateDir, is_locked

_RESTART_PAUSE_SECONDS = 0.5  # between starts of one rank's agent, should it keep dying


class LocalProvider:
    def __init__(self, state: StateDir, settings: Settings, runtime_dir: str) -> None:
        self._state = state
        self._settings = settings
        self._runtime_dir = runtime_dir
        self.address = "127.0.0.1"  # at which other nodes reach this machine
        self._children: dict[int, tuple[subprocess.Popen[bytes], float]] = {}

    def is_running(self, rank: int) -> bool:
        """An agent may be an earlier manager's child, so its lock tells, not its pid."""
        child = self._children.get(rank)
        if child and child[0].poll() is None:
            return True
        return os.path.isdir(self._state.spool(rank)) and is_locked(self._state.agent_lock(rank))

    def ensure_running(self, rank: int) -> None:
        child = self._children.get(rank)
        if self.is_running(rank) or (child and time.monotonic() < child[1]):
            return
        settings = self._settings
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
            **(settings.nest.node | {"group": PARENT_GROUP} if settings.nest else {}),
        }
        process = spawn_daemon("headrace.agent", [json.dumps(options)], self._state.log)
        self._children[rank] = process, time.monotonic() + _RESTART_PAUSE_SECONDS

    def stop(self, rank: int) -> None:
        """Asks the agent to kill its tasks and leave, whether or not it is connected."""
        if not self.is_running(rank):
            return
        with contextlib.suppress(OSError, ValueError), open(self._state.agent_lock(rank)) as lock:
            child = self._children.get(rank)
            pid = child[0].pid if child else int(lock.read())
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
