"""The agent's side of guests' launchers.

A launcher is only a short cut: what it does not take, for whatever reason, a forked child does.
"""

import contextlib
import errno
import os
import pickle
import socket
import time
from collections.abc import Callable, Hashable, Sequence

from headrace.agent.launch.deputy import Deputy, OnExit
from headrace.agent.launch.guests import wire
from headrace.agent.launch.invocation import Environment, Invocation
from headrace.agent.launch.spawn import TAG_VARIABLE, Credentials, Spawn, spawning_in
from headrace.agent.node import Node
from headrace.protocol import forks
from headrace.system.daemon import python_command
from headrace.system.reactor import Reactor

_PROGRAM = "headrace.agent.launch.guests"
_GREETING_SECONDS = 5.0
_MOST_IDLE = 4  # threads, which count against the guest's limit on processes


class Launchers:
    def __init__(self, reactor: Reactor, node: Node, incarnation: str, on_exit: OnExit) -> None:
        self._parts = reactor, node, on_exit
        self._tag = node.tag(f"{incarnation}.launcher")
        self._kept: dict[Credentials, Launcher] = {}

    def of(self, credentials: Credentials) -> "Launcher | None":
        """Its process starts at the first request."""
        if (launcher := self._kept.get(credentials)) is None or launcher.has_ended:
            if wire.WAITID is None:
                return None
            self._kept = {key: kept for key, kept in self._kept.items() if not kept.has_ended}
            ids = credentials.user, credentials.group, *credentials.groups
            arguments = list(map(os.fsencode, python_command(_PROGRAM, *map(str, ids))))
            own = Invocation(arguments, Environment(dict(os.environb)), {TAG_VARIABLE: self._tag})
            process = Spawn(arguments[0], own, (), b"/")
            launcher = self._kept[credentials] = Launcher(*self._parts, process)
        return launcher

    def close(self) -> None:
        for launcher in self._kept.values():
            launcher.kill()


class _Connection:
    """It is kept, since a task may ask to be killed along with the thread that started it."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.thread_id = 0  # in the launcher
        self.cpus: Hashable = None  # to which that thread is bound
        self.setting: object = None  # the variables and limits that it has been sent

    def __del__(self) -> None:
        self.socket.close()


class Launcher(Deputy):
    """`ask` and `spawn` are for worker threads. Each has a thread there, so it stalls alone."""

    def __init__(self, reactor: Reactor, node: Node, on_exit: OnExit, process: Spawn) -> None:
        super().__init__(reactor, node, on_exit)
        self._process = process
        self._idle: list[_Connection] = []  # under `_sending`, as are the next two
        self._requests = 0  # under way
        self._is_leaving = False

    def ask(self, question: Callable[[], bytes | int]) -> tuple[bytes, list[int]] | None:
        """As `account.answer_to`, or None if it did not take the question."""
        if not (connection := self._take(None)):
            return None
        try:
            wire.send(connection.socket, pickle.dumps((wire.QUESTION, question)))
            answer = wire.receive(connection.socket)
        except OSError:
            return None
        finally:
            self._give_back(connection)
        return answer if answer[0] else None

    def spawn(self, task: Spawn) -> int:
        """The pid of the task, which leads a session of its own, or 0 if it has not started."""
        cpus = task.cpus or self._node.all_cpus
        if (task.cgroup and not task.cgroup.way_back) or not (connection := self._take(cpus)):
            return 0
        connection.cpus = cpus
        try:
            with task.cgroup.doors() if task.cgroup else contextlib.nullcontext(()) as doors:
                self._send_start(connection, task, doors)
        except OSError:
            return 0
        else:
            return self._await_start(connection)
        finally:
            self._give_back(connection)

    def _send_start(self, connection: _Connection, task: Spawn, doors: Sequence[int]) -> None:
        invocation, setting = task.invocation, (task.invocation.shared, task.inheritance)
        news = setting != connection.setting and (invocation.shared.variables, task.inheritance)
        command = task.path, invocation.arguments, invocation.own, task.directory
        request = wire.START, news, *command, connection.cpus, task.has_terminal, bool(doors)
        wire.send(connection.socket, pickle.dumps(request), (*task.descriptors, *doors))
        connection.setting = setting

    def _await_start(self, connection: _Connection) -> int:
        try:
            with spawning_in(connection.thread_id):
                answer, _ = wire.receive(connection.socket)
        except ConnectionError:  # the task may have run, so it must not be started again
            raise OSError(errno.ESRCH, "the process that starts this user's tasks died") from None
        if not answer:
            connection.setting = None
        return int(wire.NUMBER.unpack(answer)[0]) if answer else 0

    def _take(self, cpus: Hashable) -> _Connection | None:
        """Prefers one whose thread is on these CPUs already."""
        with self._sending:
            if self._is_leaving:
                return None
            self._requests += 1
            for index, connection in enumerate(self._idle):
                if connection.cpus in (cpus, None):
                    return self._idle.pop(index)
            if self._idle and (cpus is None or len(self._idle) >= _MOST_IDLE):
                return self._idle.pop(0)
        try:
            return self._open()
        except OSError:
            self._give_back(None)
            return None

    def _open(self) -> _Connection:
        if self._started.acquire(blocking=False):
            self._start(self._process)
        connection = _Connection(self._connect(b"+"))
        connection.socket.settimeout(_GREETING_SECONDS)
        (connection.thread_id,) = wire.NUMBER.unpack(wire.receive(connection.socket)[0])
        connection.socket.settimeout(None)
        return connection

    def _give_back(self, connection: _Connection | None) -> None:
        with self._sending:
            self._requests -= 1
            self._wanted_at = time.monotonic()
            if connection and not self._is_leaving:
                self._idle.append(connection)

    def _check(self) -> None:
        super()._check()
        with self._sending:
            if not self._requests and time.monotonic() - self._wanted_at > forks.IDLE_SECONDS:
                self._wanted_at = time.monotonic()
                if not self._has_children():
                    self._is_leaving = True
                    self.kill()

    def _has_children(self) -> bool:
        import psutil

        with contextlib.suppress(psutil.Error):
            return bool(self._pid and psutil.Process(self._pid).children())
        return False

    def _ended(self) -> None:
        with self._sending:
            self._is_leaving = True
            self._idle.clear()
        super()._ended()
