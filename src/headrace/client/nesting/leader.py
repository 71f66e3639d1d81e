"""Runs an instance over the nodes of one job, for as long as that job's program needs it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from headrace.client.instance import Instance, pool_of
from headrace.client.job import Job
from headrace.client.link.address import Address
from headrace.client.link.launch import launch_manager
from headrace.client.nesting.stretching import Stretching
from headrace.config.settings import read_settings
from headrace.errors import HeadraceError, StateError
from headrace.formats import hostlist
from headrace.formats.tree import Tree, merged
from headrace.model.job.outcome import exit_code_of
from headrace.protocol import requests
from headrace.system.daemon import is_alive
from headrace.system.statedir import StateDir, nests_of
from headrace.system.variables import WARNING_VARIABLE, pointed_at, revealed

_ENDING = (signal.SIGTERM, signal.SIGALRM, signal.SIGHUP)
# All but those of job control, and those that speak of this process's own faults and children.
_PASSED_ON = (
    *(signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGABRT),
    *(signal.SIGURG, signal.SIGWINCH, signal.SIGXCPU, signal.SIGVTALRM, signal.SIGPROF),
    *(signal.SIGIO, signal.SIGPWR, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)),
)
_SHARE_OF_GRACE = 0.6  # inner jobs must be gone before the outer agent sends SIGKILL


class Leader:
    def __init__(self, parent: Instance, job: Job, node: Tree) -> None:
        self._parent = parent
        self._job = job
        self._node = node
        self._warning: int | None = node["warning"]
        self._program: subprocess.Popen[bytes] | None = None
        self._ending = 0  # the signal that ends the job
        self._done = threading.Event()
        self._state = self._choose_state()
        self._stretching = Stretching(job, node["attempt"])
        self._inner: Instance

    def run(self, command: list[str]) -> int:
        for number in {*_ENDING, *_PASSED_ON, self._warning or signal.SIGUSR1}:
            signal.signal(number, lambda received, _: self._on_signal(received))
        uri = launch_manager(self._state, "start", self._settings())
        if uri is None:
            raise StateError(f"another manager holds {self._state.path}")
        self._inner = Instance(Address(uri))
        self._in_background(self._follow_job)
        try:
            self._register(uri, ready=False)
            self._wait_for(
                lambda: pool_of(self._inner).call(requests.AwaitNodes(count=self._node["nnodes"]))
            )
            self._register(uri, ready=True)
            self._job.add_memo({"uri": uri})
            if self._stretching.most_nodes:
                self._in_background(lambda: self._stretching.keep_fitted(pool_of(self._inner)))
            code = self._run_program(command, uri) if command and not self._ending else 0
            if self._node["waits"] or not command:
                self._wait_for(self._inner.drain if command else self._await_shutdown)
            return code or (self._ending and 128 + self._ending)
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
        return {"pools": self._job.resources().pools, "properties": properties, "groups": groups}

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

    def _run_program(self, command: list[str], uri: str) -> int:
        environment = pointed_at(uri, revealed(os.environ))
        if self._warning:
            environment[WARNING_VARIABLE] = str(self._warning)
        try:
            # In a group of its own, so that a warning reaches the script and not all its children.
            self._program = program = subprocess.Popen(command, env=environment, process_group=0)
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            cause = "its interpreter is missing" if missing and os.path.exists(command[0]) else None
            print(f"headrace: cannot run {command[0]}: {cause or error.strerror}", file=sys.stderr)
            return 127 if missing else 126
        with contextlib.suppress(OSError):
            os.tcsetpgrp(0, program.pid)
            os.killpg(program.pid, signal.SIGCONT)  # it may have tried the terminal too soon
        if self._ending:
            self._signal_program(self._ending, whole_group=True)
        return exit_code_of(program.wait())

    def _on_signal(self, number: int) -> None:
        if number == self._warning:
            self._signal_program(number, whole_group=False)
            self._in_background(
                lambda: pool_of(self._inner).call_once(requests.SignalAll(signal=number))
            )
            return
        self._signal_program(number, whole_group=number in _ENDING)
        if number in _ENDING and not self._ending:
            self._ending = number
            self._done.set()
            self._in_background(self._cancel_all)

    def _signal_program(self, number: int, whole_group: bool) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self._program and self._program.returncode is None:
                (os.killpg if whole_group else os.kill)(self._program.pid, number)

    def _cancel_all(self) -> None:
        # At the time limit, leave running jobs to reach their own limit and end as timed out.
        states = "pending" if self._ending == signal.SIGALRM else "active"
        self._inner.cancel_all(states=[states], user="all", note="the enclosing job is ending")

    def _await_shutdown(self) -> None:
        while (owner := self._state.read_owner()) and (is_alive(owner.pid) or not owner.ended):
            if self._done.wait(0.5):
                return

    def _shut_down(self) -> None:
        if (owner := self._state.read_owner()) and owner.ended is None:
            with contextlib.suppress(HeadraceError):
                self._inner.cancel_all(
                    states=["pending"], user="all", note="the enclosing job ended"
                )
            with contextlib.suppress(HeadraceError):
                self._inner.shutdown()

    def _wait_for(self, action: Callable[[], object]) -> None:
        """Until it is done or has failed, or the job is ending."""
        self._done.clear()
        if not self._ending:
            self._in_background(action, then=self._done.set)
            while not self._done.wait(0.2):  # a signal may land on another thread
                pass

    def _in_background(
        self, action: Callable[[], object], then: Callable[[], None] = lambda: None
    ) -> None:
        def run() -> None:
            with contextlib.suppress(HeadraceError, AttributeError):  # it is gone, or not there yet
                action()
            then()

        # Signals are for the main thread, which may be waiting for the program.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=run, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
