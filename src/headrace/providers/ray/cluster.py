"""An agent on each node of a Ray cluster.

Ray's tasks end with the process that made them, and jobs must outlive a manager. So a driver
process of its own holds them, and says in a file which nodes it has.
"""

import contextlib
import json
import os
import signal
import subprocess
import time
from importlib.util import find_spec
from itertools import islice
from typing import Any

import msgspec

from headrace.config.providers import ProviderConfig
from headrace.errors import HeadraceError, StateError
from headrace.model.resources.amount import CORES, GPUS
from headrace.protocol.ticket import Ticket
from headrace.providers.provider import Demand, Provider, Supply, files_of
from headrace.system.daemon import is_alive, spawn_daemon
from headrace.system.files import write_atomically
from headrace.system.statedir import StateDir, is_locked

_STOP_SECONDS = 10.0
_MOST_BUNDLES = 1000  # at a time; more are asked for as nodes come


def lock_of(state: StateDir) -> str:
    return state.join("ray.lock")


def status_of(state: StateDir) -> str:
    return state.join("ray.json")


def demand_of(state: StateDir) -> str:
    return state.join("ray-demand.json")


class RayCluster(Provider):
    grows = True
    alike = False
    order_nodes = 1

    def __init__(self, state: StateDir, name: str, config: ProviderConfig) -> None:
        if find_spec("ray") is None:
            raise StateError("Ray is not installed; install Headrace with its extra, [ray]")
        self._instance, self._name = state, name
        self._state = files_of(state, name)
        self._ordered = frozenset[str]()  # the nodes that came because we asked
        self._bundles: list[dict[str, int]] | None = None
        self._config = config
        self._driver: subprocess.Popen[bytes] | None = None

    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        self._tell_demand(demand)
        while True:
            status = self._status()
            if self._driver and self._driver.poll() is not None:
                self._driver = None
                raise HeadraceError(
                    status.get("error") or f"Ray's driver stopped; see {self._instance.log}"
                )
            if not (self._driver or is_locked(lock_of(self._state))):
                self._start_driver()
            elif "nodes" in status:
                self._ordered = frozenset(status.get("ordered", ()))
                nodes = [key for key in status["nodes"] if key not in demand.retired]
                return Supply(dict.fromkeys(nodes, 0.0), len(nodes))
            time.sleep(0.1)

    def lets_go(self, key: str) -> bool:
        return key in self._ordered

    def stop(self) -> None:
        pid = self._driver.pid if self._driver else self._status().get("pid")
        if pid and (self._driver or is_locked(lock_of(self._state))):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            give_up = time.monotonic() + _STOP_SECONDS
            while is_alive(pid) and time.monotonic() < give_up:
                time.sleep(0.05)

    def _tell_demand(self, demand: Demand) -> None:
        """In Ray's terms. An agent reserves no memory from Ray, so none is asked for."""
        each = (
            {"CPU": CORES.count(amount), "GPU": -GPUS.count(-amount)}  # a share counts as one
            for amount, number in demand.pieces
            for _ in range(number)
        )
        if (bundles := list(islice(each, _MOST_BUNDLES))) != self._bundles:
            write_atomically(demand_of(self._state), json.dumps(bundles).encode())
            self._bundles = bundles

    def _start_driver(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(status_of(self._state))
        arguments = [self._instance.path, self._name, msgspec.json.encode(self._config).decode()]
        self._driver = spawn_daemon("headrace.providers.ray.driver", arguments, self._instance.log)

    def _status(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError), open(status_of(self._state), "rb") as file:
            return dict(json.load(file))
        return {}
