"""A process that starts tasks for the agent, and so is their parent.

It reaps its children and reports their exits, as `protocol/forks.py` says. If it dies they become
the agent's, which is a subreaper. So one that stalls can be killed at no cost to those that run.
"""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from resource import struct_rusage

from headrace.agent.launch.spawn import Spawn, spawn
from headrace.agent.node import Node
from headrace.protocol import forks
from headrace.system.reactor import Reactor

OnExit = Callable[[int, int, struct_rusage], None]

_MOST_MISSED_HEARTBEATS = 5
_ORPHANING_SECONDS = 1.0  # a process closes its sockets before its children become ours


class Deputy:
    """Worker threads start it and send to it. All else is for the loop."""

    def __init__(self, reactor: Reactor, node: Node, on_exit: OnExit) -> None:
        self._reactor = reactor
        self._node = node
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

    def retire(self) -> None:
        """It leaves once its children have ended."""
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self._started.acquire(blocking=False):
            self._their_end.close()
        elif self._pid and not self.has_ended:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)

    def _start(self, process: Spawn) -> None:
        """It gets its own descriptors, and stays in the agent's cgroup."""
        with self._their_end, open(os.devnull, "r+b", buffering=0) as null:
            streams = *[null.fileno()] * forks.CHANNEL_FD, self._their_end.fileno()
            process = process._replace(descriptors=streams, cgroup=None)
            self._pid = spawn(process, self._node.all_cpus)

    def _connect(self, message: bytes, descriptors: Sequence[int] = ()) -> socket.socket:
        """Sends it these, and last the other end of the socket that is returned."""
        ours, theirs = socket.socketpair()
        try:
            with theirs, self._sending:
                socket.send_fds(self._channel, [message], [*descriptors, theirs.fileno()])
        except OSError:
            ours.close()
            raise
        return ours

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
            self._ended()

    def _ended(self) -> None:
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


def _usage(user: float, system: float, peak: int) -> struct_rusage:
    return struct_rusage((user, system, peak, *[0] * 13))
