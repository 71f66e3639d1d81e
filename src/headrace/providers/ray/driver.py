"""The process that keeps an agent on each Ray node. Its arguments are the state and the config."""

import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

import msgspec
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from headrace.config.settings import ProviderConfig
from headrace.protocol.ticket import read_ticket
from headrace.providers.ray.cluster import lock_of, status_of
from headrace.system.daemon import become_daemon, is_alive, python_command
from headrace.system.files import write_atomically
from headrace.system.statedir import StateDir, try_lock

_POLL_SECONDS = 1.0
_ALONE_SECONDS = 600.0  # with no manager for this long, it gives the nodes back


def _run_agent(ticket: bytes, options: dict[str, Any]) -> int:
    """Runs on the node, holding the CPUs and GPUs that it asked Ray for."""
    options = options | {"parent": os.getpid()}
    command = python_command("headrace.agent.watchdog", json.dumps(options))
    gpus = ",".join(map(str, ray.get_gpu_ids())) or "-1"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpus}
    return subprocess.run(command, input=ticket, env=environment, cwd="/").returncode


class _Driver:
    def __init__(self, state: StateDir, config: ProviderConfig) -> None:
        self._state = state
        self._config = config
        self._tasks: dict[str, Any] = {}  # by the id of the node

    def run(self) -> None:
        ray.init(self._config.address or "auto", log_to_driver=False, logging_level=logging.ERROR)
        stopping = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())  # in the place of Ray's handler
        manager_seen = time.monotonic()
        while os.path.isdir(self._state.path) and time.monotonic() - manager_seen < _ALONE_SECONDS:
            self._follow_nodes()
            report(self._state, nodes=list(self._tasks))
            if stopping.wait(_POLL_SECONDS):
                break
            owner = self._state.read_owner()
            if owner and is_alive(owner.pid):
                manager_seen = time.monotonic()
        for task in self._tasks.values():
            ray.cancel(task, force=True)
        ray.shutdown()

    def _follow_nodes(self) -> None:
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        tasks = list(self._tasks.values())
        ended = set(ray.wait(tasks, num_returns=len(tasks), timeout=0)[0]) if tasks else set()
        self._tasks = {key: t for key, t in self._tasks.items() if key in alive and t not in ended}
        vacant = alive.keys() - self._tasks
        free = ray._private.state.available_resources_per_node() if vacant else {}
        for key in vacant:
            cpus, gpus = (int(free.get(key, {}).get(kind, 0)) for kind in ("CPU", "GPU"))
            cpus = min(cpus, self._config.cores_per_node or cpus)
            if self._config.gpus_per_node is not None:
                gpus = min(gpus, self._config.gpus_per_node)
            if cpus:
                self._tasks[key] = self._start(alive[key], cpus, gpus)

    def _start(self, node: dict[str, Any], cpus: int, gpus: int) -> Any:
        with open(self._state.ticket, "rb") as file:
            ticket = read_ticket(file.read())
        if ticket.anywhere:  # the host names of pods and cloud machines seldom resolve
            ticket.host = ray.util.get_node_ip_address()
        options = {"group": node["NodeID"], "host": node["NodeManagerHostname"], "cpus": cpus}
        here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=here, max_retries=0)
        return remote(_run_agent).remote(msgspec.json.encode(ticket), options)


def report(state: StateDir, **status: object) -> None:
    with contextlib.suppress(OSError):
        write_atomically(status_of(state), json.dumps({"pid": os.getpid(), **status}).encode())


def main() -> None:
    become_daemon("headrace-ray")
    state = StateDir(sys.argv[1])
    if try_lock(lock_of(state)) is None:
        return
    try:
        _Driver(state, msgspec.json.decode(sys.argv[2], type=ProviderConfig)).run()
    except Exception as error:
        logging.exception("Ray's driver failed")
        report(state, error=f"cannot use Ray: {(str(error) or repr(error)).splitlines()[0]}")


main()
