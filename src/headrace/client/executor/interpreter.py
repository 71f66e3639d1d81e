"""A warm interpreter: imports modules once, then forks a task for each call: SETTINGS-AS-JSON.

The agent starts it (`agent/launch/interpreters.py`), and `protocol/forks.py` has what they say.
Each page of memory that a child writes to is copied, so a child does as little as it can.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import json
import os
import select
import signal
import site
import socket
import sys
import sysconfig
import threading
import time
from array import array
from typing import Any, NoReturn

from headrace.client.executor import worker
from headrace.protocol import forks

_DESCRIPTORS = 4  # of a request: three streams, and the socket for the answer
_REHEARSALS = 20
_RIGHTS_BYTES = socket.CMSG_SPACE(4 * _DESCRIPTORS)

_NATIVE = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom  # files that can hold back data
_UNBLOCK = int(signal.SIG_UNBLOCK)

_libc = ctypes.CDLL(None)
_exit_as_c_does = _libc.exit  # which writes out the buffers of C and Fortran
_change_mask = _libc.sigprocmask  # `signal` would make enums, and so copy many pages
_libc.sigaddset(_ONLY_SIGCHLD := ctypes.create_string_buffer(128), int(signal.SIGCHLD))


def main() -> int:
    settings = json.loads(sys.argv.pop())
    os.set_inheritable(forks.CHANNEL_FD, False)
    channel, own_modules = socket.socket(fileno=forks.CHANNEL_FD), set(sys.modules)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # before an import starts a thread
    worker.warm_up(settings["path"], settings["preload"])
    _Server(channel, _editable_files(sys.modules.keys() - own_modules)).run()
    os._exit(0)  # what the modules would do at the exit, each call has done


class _Server:
    def __init__(self, channel: socket.socket, files: list[str]) -> None:
        self._channel = channel
        self._files, self._as_imported = files, _marks(files)
        self._children: set[int] = set()
        self._takes_calls = True
        self._wake = _libc.signalfd(-1, _ONLY_SIGCHLD, os.O_CLOEXEC)
        self._poll = select.poll()

    def run(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, exits would be lost
        self._poll.register(self._wake, select.POLLIN)
        self._poll.register(self._channel, select.POLLIN)
        os.chdir("/")
        _rehearse()
        gc.collect()
        gc.freeze()
        busy_at, beat_at = time.monotonic(), 0.0
        with contextlib.suppress(ConnectionError):  # the agent has gone
            while self._children or self._takes_calls:
                if (now := time.monotonic()) >= beat_at:
                    beat_at = now + forks.HEARTBEAT_SECONDS
                    self._channel.send(forks.HEARTBEAT)
                    if not self._children and now - busy_at > forks.IDLE_SECONDS:
                        return
                for fd, _ in self._poll.poll((beat_at - now) * 1000):
                    self._reap() if fd == self._wake else self._take_call()
                    busy_at = time.monotonic()

    def _take_call(self) -> None:
        message, rights, _, _ = self._channel.recvmsg(forks.MOST_FORK_BYTES, _RIGHTS_BYTES)
        descriptors = array("i", rights[0][2] if rights else b"")
        if not message:
            self._takes_calls = False
            self._poll.unregister(self._channel)
        elif self._files and _marks(self._files) != self._as_imported:
            os._exit(0)  # the calls that run become the agent's children, and it starts another
        elif len(descriptors) == _DESCRIPTORS:
            with contextlib.suppress(OSError):  # the agent then starts the task itself
                if not (pid := os.fork()):
                    self._be_task(message, descriptors)
                self._children.add(pid)
        for fd in descriptors:
            os.close(fd)

    def _reap(self) -> None:
        os.read(self._wake, 4096)
        while self._children:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            if not pid:
                return
            self._children.discard(pid)
            used = usage.ru_utime, usage.ru_stime, usage.ru_maxrss
            self._channel.send(forks.EXIT.pack(pid, status, *used))

    def _be_task(self, message: bytes, descriptors: "array[int]") -> NoReturn:
        status = 1
        try:
            _change_mask(_UNBLOCK, _ONLY_SIGCHLD, None)
            os.close(self._channel.detach())
            os.close(self._wake)
            _set_up(forks.Fork.decode(message), descriptors)
            status = worker.main()
            _finalize()
            _exit_as_c_does(status)
        finally:
            os._exit(status)


def _rehearse() -> None:
    """Python rewrites the code that it runs often, and fills caches. A child would do that anew."""
    for _ in range(_REHEARSALS):
        forks.Fork.decode(forks.Fork(b"", b"", [0], []).encode())
        worker.rehearse()
        _flush(sys.stdout, sys.stderr)


def _set_up(fork: forks.Fork, descriptors: "array[int]") -> None:
    os.setsid()
    if fork.cgroup:
        with open(fork.cgroup, "wb", buffering=0) as procs:
            procs.write(b"0")
    os.sched_setaffinity(0, fork.cpus)
    os.chdir(fork.directory)
    for target in range(3):
        os.dup2(descriptors[target], target)
    os.write(descriptors[3], forks.PID.pack(os.getpid()))  # it fails if the start was given up
    for fd in descriptors:
        os.close(fd)
    for entry in fork.variables:
        name, _, value = entry.partition(b"=")
        os.environb[name] = value
    if generator := sys.modules.get("numpy.random"):  # Python's own reseeds itself at a fork
        generator.seed()


def _finalize() -> None:
    """What a call can notice of an interpreter's exit. The rest would take longer than the fork."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    made_by_the_call = gc.get_objects()  # the others are frozen
    files = [o for o in made_by_the_call if io.IOBase in type(o).__mro__ or type(o) in _NATIVE]
    _flush(sys.stdout, sys.stderr, *files)
    if files:
        _close_from_outside(files)


def _close_from_outside(files: list[Any]) -> None:
    """A compressed file gets its end when it is closed, so the file beneath must still be open."""
    left = {id(file): file for file in files}
    beneath = {key: _held_by(file) & left.keys() for key, file in left.items()}
    while left:
        outermost = left.keys() - set().union(*(beneath[key] for key in left))
        # Since Python 3.12, `gzip` and its buffer hold each other.
        for key in outermost or [max(left, key=lambda key: len(beneath[key]))]:
            with contextlib.suppress(Exception):
                left.pop(key).close()


def _held_by(value: object) -> set[int]:
    held = gc.get_referents(value)
    return set(map(id, held + gc.get_referents(*(each for each in held if type(each) is dict))))


def _flush(*files: object) -> None:
    for file in files:
        with contextlib.suppress(Exception):
            file.flush()  # type: ignore[attr-defined]


def _editable_files(modules: set[str]) -> list[str]:
    """Installed packages are left out, since looking at their files would slow every call."""
    installed = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in modules)
    return [path for path in files if isinstance(path, str) and not path.startswith(installed)]


def _marks(files: list[str]) -> list[tuple[int, int, int] | None]:
    marks: list[tuple[int, int, int] | None] = []
    for path in files:
        try:
            status = os.stat(path)
            marks.append((status.st_mtime_ns, status.st_size, status.st_ino))
        except OSError:
            marks.append(None)
    return marks
