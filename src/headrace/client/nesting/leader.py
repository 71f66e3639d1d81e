"""Runs an instance over the nodes of one job, for as long as that job's program needs it.

The agent runs the program itself, and starts us when the instance is first needed
(`agent/launch/nest.py`). We print the URI once the instance takes jobs. Our input has a byte for
each signal that concerns the instance, and a zero when the program has ended.
"""

import contextlib
import json
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from headrace.client.instance import Instance, pool_of
from headrace.client.job import Job
from headrace.client.link.address import Address
from headrace.client.link.launch import launch_manager
from headrace.client.nesting.relay import Relay
from headrace.client.nesting.stretching import Stretching
from headrace.config.settings import read_settings
from headrace.errors import HeadraceError, StateError
from headrace.formats import hostlist
from headrace.formats.tree import Tree, merged
from headrace.protocol import requests
from headrace.system.daemon import is_alive
from headrace.system.statedir import StateDir, nests_of

_ENDING = (signal.SIGTERM, signal.SIGALRM, signal.SIGHUP)
_SHARE_OF_GRACE = 0.6  # inner jobs must be gone before the outer agent sends SIGKILL


class Leader:
    def __init__(self, parent: Instance, job: Job, node: Tree) -> None:
        self._parent = parent
        self._job = job
        self._node = node
        self._warning: int | None = node["warning"]
        self._program_ended = threading.Event()
        self._ending = 0  # the signal that ends the job
        self._state = self._choose_state()
        self._stretching = Stretching(job, node["attempt"])
        self._inner: Instance

    def run(self) -> None:
        for number in _ENDING:  # from a batch system, which signals every process
            signal.signal(number, lambda received, _: self._end(received))
        uri = launch_manager(self._state, "start", self._settings())
        if uri is None:
            raise StateError(f"another manager holds {self._state.path}")
        self._inner = Instance(Address(uri))
        self._in_background(self._follow_job)
        self._in_background(self._follow_agent)
        try:
            self._register(uri, ready=False)
            count = self._job.resources().nnodes  # the job may have grown since it started
            self._wait_for(
                lambda: pool_of(self._inner).call(requests.AwaitNodes(count=count)),
                unless=self._program_ended,
            )
            if self._program_ended.is_set():  # before anyone could submit a job
                return
            self._register(uri, ready=True)
            self._job.add_memo({"uri": uri})
            print(uri, flush=True)
            relay = Relay(pool_of(self._inner), pool_of(self._parent), self._job.id)
            self._in_background(relay.run)
            if self._stretching.most_nodes:
                self._in_background(lambda: self._stretching.keep_fitted(pool_of(self._inner)))
            if not self._node["program"]:
                self._wait_for(self._await_shutdown)
                return
            self._program_ended.wait()
            if self._node["waits"]:
                self._wait_for(self._inner.drain)
            self._wait_for(relay.flush)
        finally:
            self._shut_down()

    def _choose_state(self) -> StateDir:
        """Within the parent's state if we can write there, so that purging the job removes it."""
        name, theirs = (
            f"{self._job.id.dec}.{self._node['attempt']}",
            self._parent.uptime()["state_dir"],
        )
        with contextlib.suppress(OSError):
            if os.stat(theirs).st_uid == os.geteuid():
                return StateDir(os.path.join(nests_of(theirs), name))
        return StateDir(os.path.join(nests_of(StateDir.home()), f"{name}.{os.urandom(4).hex()}"))

    def _settings(self) -> dict[str, Any]:
        node = self._node
        config = {
            "node": {"kill-grace": node["kill_grace"] * _SHARE_OF_GRACE},
            "provider": {"listen": node["address"]},
            "resources": self._inherited_resources(),
        }
        nest = {"node": node["size"], "depth": self._parent.uptime()["depth"] + 1}
        nest["most-nodes"] = self._stretching.most_nodes
        settings = {
            "config": merged(config, node["config"]),
            "nest": nest,
            "parent-pid": os.getpid(),
        }
        read_settings(settings)
        return settings

    def _inherited_resources(self) -> Tree:
        """The job's pools, and the properties and groups of all the parent's nodes, for growth."""
        hosts: dict[str, list[str]] = {}
        levels: dict[str, dict[str, list[str]]] = {}
        nodes = self._parent.nodes()
        for node in {node.host: node for node in nodes}.values():
            for level, name in node.groups.items():
                levels.setdefault(level, {}).setdefault(name, []).append(node.host)
        for node in nodes:
            for name in node.properties:
                hosts.setdefault(name, []).append(node.host)
        properties = {name: hostlist.encode(names) for name, names in hosts.items()}
        groups = {
            level: {name: hostlist.encode(names) for name, names in members.items()}
            for level, members in levels.items()
        }
        held = self._job.resources()  # what it has borrowed may go back, so it is not dealt out
        pools = dict(Counter(held.pools) - Counter(held.borrowed))
        return {"pools": pools, "properties": properties, "groups": groups}

    def _register(self, uri: str, ready: bool) -> None:
        pool_of(self._inner).call(requests.SetEnd(end=self._job.info().expiration or 0))
        with open(self._state.ticket, "rb") as file:
            nest = {"uri": uri, "ticket": json.load(file), "ready": ready}
        nest |= {"host": os.uname().nodename, "state_dir": self._state.path}
        pool_of(self._parent).call(requests.RegisterNest(id=self._job.id, nest=nest))

    def _follow_job(self) -> None:
        for event in self._job.events(follow=True):
            self._stretching.follow(event, pool_of(self._inner))
            if event.name == "resource-update":
                pool_of(self._inner).call(requests.SetEnd(end=self._job.info().expiration or 0))

    def _follow_agent(self) -> None:
        while told := os.read(0, 1):
            if not (number := told[0]):
                self._program_ended.set()
            elif number == self._warning:
                self._in_background(self._warn_all)
            else:
                self._end(number)

    def _warn_all(self) -> None:
        pool_of(self._inner).call_once(requests.SignalAll(signal=self._node["warning"]))

    def _end(self, number: int) -> None:
        if not self._ending:
            self._ending = number
            self._in_background(self._cancel_all)

    def _cancel_all(self) -> None:
        # At the time limit, leave running jobs to reach their own limit and end as timed out.
        states = "pending" if self._ending == signal.SIGALRM else "active"
        self._inner.cancel_all(states=[states], user="all", note="the enclosing job is ending")

    def _await_shutdown(self) -> None:
        while (owner := self._state.read_owner()) and (is_alive(owner.pid) or not owner.ended):
            time.sleep(0.5)

    def _shut_down(self) -> None:
        if (owner := self._state.read_owner()) and owner.ended is None:
            with contextlib.suppress(HeadraceError):
                self._inner.cancel_all(
                    states=["pending"], user="all", note="the enclosing job ended"
                )
            with contextlib.suppress(HeadraceError):
                self._inner.shutdown()

    def _wait_for(
        self, action: Callable[[], object], unless: threading.Event | None = None
    ) -> None:
        """Until it is done or has failed, or the job is ending."""
        done = threading.Event()
        self._in_background(action, then=done.set)
        while not (self._ending or (unless and unless.is_set()) or done.wait(0.2)):
            pass

    def _in_background(
        self, action: Callable[[], object], then: Callable[[], None] = lambda: None
    ) -> None:
        def run() -> None:
            with contextlib.suppress(HeadraceError, AttributeError):  # it is gone, or not there yet
                action()
            then()

        # Signals are for the main thread, which alone runs their handlers.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=run, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
