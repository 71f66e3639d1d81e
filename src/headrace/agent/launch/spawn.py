"""Starts a task. No program of ours runs between the agent and it.

Most tasks start by `posix_spawn`, which copies no memory. They inherit the directory, the CPU
binding and the limits, so the agent takes those on for the moment; `launchers.py` does the same
without holding up the loop. A task that needs more is set up by a forked child, which then execs.
"""

import contextlib
import errno
import fcntl
import gc
import os
import signal
import stat
import termios
import warnings
from collections.abc import Collection, Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple, NoReturn

from headrace.agent.launch.inheritance import AS_THE_AGENT, Inheritance
from headrace.agent.launch.invocation import Invocation, can_spawn

TAG_VARIABLE = b"HEADRACE_TAG"  # marks every descendant of an attempt


class Credentials(NamedTuple):
    user: int
    group: int
    groups: list[int]


class Spawn(NamedTuple):
    path: bytes
    invocation: Invocation
    descriptors: tuple[int, ...]
    directory: bytes = b""  # for threads and forks; otherwise the agent has to be there
    inheritance: Inheritance = AS_THE_AGENT
    cpus: frozenset[int] | None = None
    cgroup: str | None = None  # the path of its cgroup.procs
    credentials: Credentials | None = None
    has_terminal: bool = False

    def needs_fork(self) -> bool:
        if self.cgroup or self.credentials or self.has_terminal or not can_spawn():
            return True
        inheritance = self.inheritance
        return max(self.descriptors) >= inheritance.descriptors or not inheritance.can_be_borrowed()


def find_program(invocation: Invocation) -> bytes:
    """Searches as a shell does, from the current directory."""
    name = invocation.arguments[0]
    if b"/" in name:
        candidates: Iterable[bytes] = (name,)
    else:
        candidates = _along_path(name, invocation.search_path)
    for path in candidates:
        if os.access(path, os.X_OK, effective_ids=True) and not stat.S_ISDIR(os.stat(path).st_mode):
            return path
    there = os.stat(name) if b"/" in name else any(map(os.path.isfile, candidates))
    code = errno.EACCES if there else errno.ENOENT
    raise OSError(code, os.strerror(code))


def spawn(task: Spawn, own_cpus: Collection[int] = ()) -> int:
    """Returns the pid of the task, which leads a session of its own."""
    if task.needs_fork():
        return _fork(task)
    try:
        if task.cpus:
            os.sched_setaffinity(0, task.cpus)
        task.inheritance.borrow()
        return task.invocation.start(task.path, task.descriptors)
    finally:
        task.inheritance.give_back()
        if task.cpus:
            os.sched_setaffinity(0, own_cpus)


def rebind_sessions(cpus: Mapping[int, Collection[int]]) -> None:
    """Moves every thread of every process in these sessions, since each has its own binding."""
    if not cpus:
        return
    for name in os.listdir("/proc"):
        with contextlib.suppress(OSError):
            if name.isdigit() and (wanted := cpus.get(os.getsid(int(name)))):
                for thread in os.listdir(f"/proc/{name}/task"):
                    os.sched_setaffinity(int(thread), wanted)


@lru_cache(maxsize=64)
def _along_path(name: bytes, search_path: bytes) -> list[bytes]:
    return [(directory or b".") + b"/" + name for directory in search_path.split(b":")]


@cache
def _handled_signals() -> list[int]:
    """Those that the agent catches, and those that it, Python or `nohup` ignores."""
    return [int(n) for n in signal.valid_signals() if signal.getsignal(n) != signal.SIG_DFL]


def _fork(task: Spawn) -> int:
    """Waits only until the child can be signalled as a task, and never for a file system.

    So a child that cannot exec says why on its stderr, and exits as a shell would.
    """
    handled = _handled_signals()
    detached, attached = os.pipe()
    try:
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                if not (pid := os.fork()):  # the child takes no lock that a thread could hold
                    _become(task, handled)
        finally:
            os.close(attached)
        os.read(detached, 1)
    finally:
        os.close(detached)
    return pid


def _become(task: Spawn, handled: Iterable[int]) -> NoReturn:
    status, step = 126, "cannot set it up: "
    try:
        gc.disable()  # finalizers are the agent's business
        _detach(task.descriptors, handled)
        if task.cgroup:
            step = "cannot limit its memory: "
            os.write(os.open(task.cgroup, os.O_WRONLY), b"0")
        step = "cannot set it up: "
        if task.cpus:
            os.sched_setaffinity(0, task.cpus)
        if task.has_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if task.credentials:
            os.setgroups(task.credentials.groups)
            os.setgid(task.credentials.group)
            os.setuid(task.credentials.user)
        step = "cannot enter the working directory: "
        os.chdir(task.directory or b".")
        step = ""
        task.inheritance.adopt()
        task.invocation.replace_process(task.path)
    except (OSError, ValueError, MemoryError) as error:
        cause = "its memory limit is too low" if isinstance(error, MemoryError) else error.args[-1]
        status = 127 if isinstance(error, FileNotFoundError) and not step else 126
        os.write(2, b"headrace: start failed: %s: %s\n" % (task.path, f"{step}{cause}".encode()))
    finally:
        os._exit(status)


def _detach(descriptors: tuple[int, ...], handled: Iterable[int]) -> None:
    """Leaves the child with none of the agent's signal handlers or descriptors, nor its session."""
    for number in handled:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.setsid()
    for target, fd in enumerate(descriptors):
        os.dup2(fd, target)
        os.set_inheritable(target, True)
    os.closerange(len(descriptors), len(descriptors) + 1)  # to have one to list the others with
    os.closerange(len(descriptors), max(map(int, os.listdir("/proc/self/fd"))) + 1)
