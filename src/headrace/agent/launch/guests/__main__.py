"""The launcher of one guest: USER GROUP [GROUP ...].

It starts as root with the agent's variables, loads all its code, and gives up root for good before
it reads a request. The guest can signal it, but not trace it or reach its memory or descriptors.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import signal
import socket
import struct
import sys
import threading
import time
from typing import NoReturn

from headrace.agent.launch.account import answer_to
from headrace.agent.launch.entrance import visiting
from headrace.agent.launch.guests import wire
from headrace.agent.launch.inheritance import AS_THE_AGENT, own_umask, prepare_to_borrow
from headrace.agent.launch.invocation import Environment, Invocation
from headrace.agent.launch.spawn import Spawn, spawn
from headrace.protocol import forks

_PR_SET_DUMPABLE = 4
_ENDED = struct.Struct("8xi4xi4xi100x")  # of `siginfo_t`: how, the pid, and the status or signal
_USAGE = struct.Struct("5q104x")  # of `rusage`: two times, each in two parts, and the peak memory
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT

_libc = ctypes.CDLL(None)


def main() -> NoReturn:
    user, group, *groups = map(int, sys.argv[1:])
    os.set_inheritable(forks.CHANNEL_FD, False)
    channel = socket.socket(fileno=forks.CHANNEL_FD)
    prepare_to_borrow()
    own_umask()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # as from `kill $PPID`
    os.setgroups(groups)
    os.setresgid(group, group, group)
    os.setresuid(user, user, user)
    try:
        if not _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
            gc.freeze()
            threading.Thread(target=_accept, args=(channel,)).start()
            _report(channel)  # until a heartbeat finds the agent gone
    finally:
        os._exit(0)


def _accept(channel: socket.socket) -> None:
    while (received := socket.recv_fds(channel, 1, 1))[0]:
        for fd in received[1]:
            connection = socket.socket(fileno=fd)
            connection.set_inheritable(False)
            try:
                threading.Thread(target=_Server(connection).run).start()
            except RuntimeError:  # the guest has no process to spare
                connection.close()


def _report(channel: socket.socket) -> NoReturn:
    """A child is reaped only after its exit is told, so its pid is its own while root may use it.

    Or a guest could stop this process in between, and have root signal the pid's next owner.
    """
    ended, usage = (ctypes.create_string_buffer(form.size) for form in (_ENDED, _USAGE))
    beat_at = 0.0
    while True:
        if (now := time.monotonic()) >= beat_at:
            beat_at = now + forks.HEARTBEAT_SECONDS
            channel.send(forks.HEARTBEAT)
        while not _libc.syscall(wire.WAITID, os.P_ALL, 0, ended, _PEEK, usage):
            how, pid, number = _ENDED.unpack_from(ended)
            if not pid:
                break
            user, user_micros, system, system_micros, peak = _USAGE.unpack_from(usage)
            status = number << 8 if how == os.CLD_EXITED else number
            times = user + user_micros / 1e6, system + system_micros / 1e6
            channel.send(forks.EXIT.pack(pid, status, *times, peak))
            with contextlib.suppress(ChildProcessError):  # `posix_spawn` reaps what did not start
                os.waitpid(pid, os.WNOHANG)
        signal.sigtimedwait((signal.SIGCHLD,), beat_at - now)


class _Server:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._shared, self._inheritance = Environment({}), AS_THE_AGENT  # of the latest task

    def run(self) -> None:
        with self._connection as connection, contextlib.suppress(OSError):
            wire.send(connection, wire.NUMBER.pack(threading.get_native_id()))
            while True:
                request, descriptors = wire.receive(connection)
                try:
                    answer, opened = self._answer(request, descriptors)
                except Exception:  # the agent then forks, and so finds the cause
                    answer, opened = b"", []
                _close(descriptors)
                try:
                    wire.send(connection, answer, opened)
                finally:
                    _close(opened)

    def _answer(self, request: bytes, descriptors: list[int]) -> tuple[bytes, list[int]]:
        kind, *parts = pickle.loads(request)
        if kind == wire.QUESTION:
            return answer_to(*parts)
        setting, path, arguments, own, directory, cpus, has_terminal, has_doors = parts
        if setting:
            self._shared, self._inheritance = Environment(setting[0]), setting[1]
        streams = tuple(descriptors[:-2] if has_doors else descriptors)
        invocation = Invocation(arguments, self._shared, own)
        task = Spawn(
            path, invocation, streams, directory, self._inheritance, cpus, has_terminal=has_terminal
        )
        pid = 0
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if has_doors:
                stack.enter_context(visiting((descriptors[-2], descriptors[-1])))
            pid = spawn(task)
        return wire.NUMBER.pack(pid), []


def _close(descriptors: list[int]) -> None:
    for fd in descriptors:
        os.close(fd)


main()
