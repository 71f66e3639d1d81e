"""The process that keeps an agent on each Ray node, and tells Ray's autoscaler of the demand.

Its arguments are the state directory, the provider's name and its configuration.
"""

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
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from headrace.config.providers import ProviderConfig
from headrace.protocol.ticket import read_ticket
from headrace.providers.provider import files_of
from headrace.providers.ray.cluster import demand_of, lock_of, status_of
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
    def __init__(self, instance: StateDir, state: StateDir, config: ProviderConfig) -> None:
        self._instance, self._state = instance, state
        self._requested: list[dict[str, int]] = []
        self._seen: set[str] = set()
        self._ordered: set[str] = set()  # nodes that came while we asked for more
        self._config = config
        self._tasks: dict[str, Any] = {}  # by the id of the node

    def run(self) -> None:
        ray.init(self._config.address or "auto", log_to_driver=False, logging_level=logging.ERROR)
        stopping = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())  # in the place of Ray's handler
        manager_seen = time.monotonic()
        while os.path.isdir(self._state.path) and time.monotonic() - manager_seen < _ALONE_SECONDS:
            self._follow_nodes()
            self._follow_demand()
            report(self._state, nodes=list(self._tasks), ordered=list(self._ordered))
            if stopping.wait(_POLL_SECONDS):
                break
            owner = self._instance.read_owner()
            if owner and is_alive(owner.pid):
                manager_seen = time.monotonic()
        for task in self._tasks.values():
            ray.cancel(task, force=True)
        self._request([])
        ray.shutdown()

    def _follow_nodes(self) -> None:
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        tasks = list(self._tasks.values())
        ended = set(ray.wait(tasks, num_returns=len(tasks), timeout=0)[0]) if tasks else set()
        self._tasks = {key: t for key, t in self._tasks.items() if key in alive and t not in ended}
        if self._requested:
            self._ordered |= alive.keys() - self._seen
        self._seen = set(alive)
        self._ordered &= self._seen
        # Ray may remove an ordered node whose agent was dismissed, so leave it until jobs wait.
        vacant = alive.keys() - self._tasks - (set() if self._requested else self._ordered)
        free = ray._private.state.available_resources_per_node() if vacant else {}
        for key in vacant:
            cpus, gpus = (int(free.get(key, {}).get(kind, 0)) for kind in ("CPU", "GPU"))
            cpus = min(cpus, self._config.cores_per_node or cpus)
            if self._config.gpus_per_node is not None:
                gpus = min(gpus, self._config.gpus_per_node)
            if cpus:
                self._tasks[key] = self._start(alive[key], cpus, gpus)

    def _follow_demand(self) -> None:
        """Ray takes a request as the size of the whole cluster. A node has one agent, which cannot
        grow, so each node that is there is asked for whole, and the waiting jobs beside them."""
        with open(demand_of(self._state), "rb") as file:
            waiting = json.load(file)
        present = (node["Resources"] for node in ray.nodes() if waiting and node["Alive"])
        whole = [{kind: int(has.get(kind, 0)) for kind in ("CPU", "GPU")} for has in present]
        bundles = ({kind: n for kind, n in each.items() if n} for each in (*whole, *waiting))
        self._request(list(filter(None, bundles)))

    def _request(self, bundles: list[dict[str, int]]) -> None:
        if bundles != self._requested:  # each request replaces the last, also another program's
            request_resources(bundles=bundles)
            self._requested = bundles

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
    instance = StateDir(sys.argv[1])
    state = files_of(instance, sys.argv[2])
    if try_lock(lock_of(state)) is None:
        return
    try:
        _Driver(instance, state, msgspec.json.decode(sys.argv[3], type=ProviderConfig)).run()
    except Exception as error:
        logging.exception("Ray's driver failed")
        report(state, error=f"cannot use Ray: {(str(error) or repr(error)).splitlines()[0]}")


main()
