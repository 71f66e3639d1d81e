"""Warm Python interpreters, from which the calls of an `Executor` are forked.

An interpreter (`client/executor/interpreter.py`) starts as the first such call would, and serves
the calls whose command, variables, directory and limits are the same. It is only a short cut: a
call that it does not take, for whatever reason, starts as any task does.

It reaps its children and reports their exits. If it dies they become the agent's, which is a
subreaper. So one that stalls can be killed at no cost to the calls that run.
"""

import contextlib
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Hashable
from functools import lru_cache
from resource import struct_rusage

from headrace.agent.launch.invocation import Environment, Invocation
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.spawn import TAG_VARIABLE, Spawn, spawn
from headrace.agent.node import Node
from headrace.agent.workers import AbandonedError, Work
from headrace.formats.text import to_bytes
from headrace.protocol import forks
from headrace.system.reactor import Reactor

OnExit = Callable[[int, int, struct_rusage], None]

_MOST_KEPT = 8  # and one more for each GPU, since a GPU's calls have variables of their own
_MOST_MISSED_HEARTBEATS = 5
_PATIENCE_SECONDS = 0.25  # between looks at whether a start has been given up
_ORPHANING_SECONDS = 1.0  # a process closes its sockets before its children become ours


class Interpreters:
    def __init__(self, reactor: Reactor, node: Node, incarnation: str, on_exit: OnExit) -> None:
        self._reactor = reactor
        self._node = node
        self._tag = node.tag(f"{incarnation}.interpreter")
        self._on_exit = on_exit
        self._kept: dict[Hashable, Interpreter] = {}  # the latest to be used comes last

    def of(self, placement: Placement, invocation: Invocation) -> "Interpreter":
        """The one for this task. Its process starts at the first `fork`."""
        program, cpus = placement.program, placement.cpus(0)
        key = (
            *invocation.arguments,
            program.interpreter,
            program.directory,
            program.inheritance,
            _contents(invocation.shared),
            len(cpus or ()),  # by which libraries size their thread pools as they are imported
        )
        if (interpreter := self._kept.pop(key, None)) is None or interpreter.has_ended:
            if len(self._kept) >= _MOST_KEPT + len(self._node.gpus):
                self._kept.pop(next(iter(self._kept))).retire()
            arguments = [*invocation.arguments[:-1], forks.PROGRAM.encode()]
            arguments.append(to_bytes(program.interpreter))
            own = Invocation(arguments, invocation.shared, {TAG_VARIABLE: self._tag})
            interpreter = Interpreter(self._reactor, self._node, own, self._on_exit)
        self._kept[key] = interpreter
        return interpreter

    def close(self) -> None:
        for interpreter in self._kept.values():
            interpreter.kill()


class Interpreter:
    """`fork` is for worker threads, and all else for the loop."""

    def __init__(
        self, reactor: Reactor, node: Node, invocation: Invocation, on_exit: OnExit
    ) -> None:
        self._reactor = reactor
        self._node = node
        self._invocation = invocation
        self._on_exit = on_exit
        self._channel, self._their_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.setblocking(False)
        self._started = threading.Lock()  # taken for good, by whoever gets to start it
        self._sending = threading.Lock()  # so that the channel is not closed under a thread
        self._pid = 0
        self._children: set[int] = set()
        self._wanted_at = time.monotonic()
        self._missed: int | None = None  # heartbeats, which begin once it has imported its modules
        self.has_ended = False
        reactor.watch(self._channel.fileno(), self._read)
        self._timer = reactor.after(forks.HEARTBEAT_SECONDS, self._check)

    def fork(self, work: Work, task: Spawn) -> int:
        """The pid of the task, which leads a session of its own, or 0 if it has not started."""
        cpus = sorted(task.cpus or self._node.all_cpus)
        variables = list(map(b"=".join, task.invocation.own.items()))
        procs = to_bytes(task.cgroup.procs if task.cgroup else "")
        message = forks.Fork(task.directory, procs, cpus, variables).encode()
        if len(message) > forks.MOST_FORK_BYTES:
            return 0
        try:
            if self._started.acquire(blocking=False):
                self._start(task)
            ours, theirs = socket.socketpair()
            with ours:
                with theirs, self._sending:
                    socket.send_fds(self._channel, [message], [*task.descriptors, theirs.fileno()])
                work.about_to("import", self._imports())
                answer = self._await(ours, work)
        except OSError:
            return 0
        if not answer:
            if work.abandoned:
                raise AbandonedError
            return 0
        self._children.add(pid := int(forks.PID.unpack(answer)[0]))
        return pid

    def retire(self) -> None:
        """It leaves once its calls have ended."""
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self._started.acquire(blocking=False):
            self._their_end.close()
        elif self._pid and not self.has_ended:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)

    def _start(self, task: Spawn) -> None:
        with self._their_end, open(os.devnull, "r+b", buffering=0) as null:
            streams = *[null.fileno()] * forks.CHANNEL_FD, self._their_end.fileno()
            own = task._replace(invocation=self._invocation, descriptors=streams, cgroup=None)
            self._pid = spawn(own, self._node.all_cpus)

    def _imports(self) -> str:
        return _names(self._invocation.arguments[-1])

    def _await(self, reply: socket.socket, work: Work) -> bytes:
        reply.settimeout(_PATIENCE_SECONDS)
        while True:
            self._wanted_at = time.monotonic()
            if work.abandoned:
                reply.shutdown(socket.SHUT_RD)  # so a child that has not spoken yet makes no call
            with contextlib.suppress(TimeoutError):
                return reply.recv(forks.PID.size)

    def _read(self) -> None:
        try:
            message = self._channel.recv(forks.EXIT.size)
        except (BlockingIOError, ConnectionResetError):  # a reset comes before what is unread
            return
        self._missed = 0
        if len(message) == forks.EXIT.size:
            pid, status, user, system, peak = forks.EXIT.unpack(message)
            self._children.discard(pid)
            self._on_exit(pid, status, _usage(user, system, peak))
        elif not message:
            self.has_ended = True
            self._timer.cancel()
            self._reactor.unwatch(self._channel.fileno())
            with self._sending:
                self._channel.close()
            self._reactor.after(_ORPHANING_SECONDS, self._write_off_children)

    def _check(self) -> None:
        self._timer = self._reactor.after(forks.HEARTBEAT_SECONDS, self._check)
        if self._missed is not None:
            self._missed += 1  # counted, so that a stall of the agent's own kills none
            if self._missed > _MOST_MISSED_HEARTBEATS:
                self.kill()
        elif time.monotonic() - self._wanted_at > forks.IDLE_SECONDS:
            self.kill()

    def _write_off_children(self) -> None:
        """It may have died between reaping a child and saying so."""
        for pid in list(self._children):
            try:
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                self._on_exit(pid, signal.SIGKILL, _usage(0, 0, 0))


@lru_cache(maxsize=64)
def _contents(environment: Environment) -> Hashable:
    return frozenset(environment.variables.items())


@lru_cache(maxsize=16)
def _names(settings: bytes) -> str:
    return ", ".join(json.loads(settings).get("preload", ())) or "headrace"


def _usage(user: float, system: float, peak: int) -> struct_rusage:
    return struct_rusage((user, system, peak, *[0] * 13))
