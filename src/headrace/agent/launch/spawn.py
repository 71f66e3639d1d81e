"""Starts a task. No program of ours runs between the agent and it.

Most tasks start by `posix_spawn`, which copies no memory. They inherit the CPU binding, the umask,
the limits and the cgroup, so the calling thread takes those on. A task that needs more is set up by
a forked child, which then execs. Several worker threads may be in here at once.
"""

import contextlib
import errno
import fcntl
import gc
import os
import signal
import stat
import termios
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from typing import NamedTuple, NoReturn

from headrace.agent.launch.entrance import Entrance, visiting
from headrace.agent.launch.inheritance import AS_THE_AGENT, LOAN, Inheritance, own_umask
from headrace.agent.launch.invocation import (
    CAN_CHANGE_DIRECTORY,
    Invocation,
    can_spawn,
    have_own_directory,
    reset_signals,
)

TAG_VARIABLE = b"HEADRACE_TAG"  # marks every descendant of an attempt

AboutTo = Callable[[str, bytes], None]

_SPARE_DESCRIPTORS = 256  # for the agent's own use, while it has taken on a task's limit
_RECOUNT_SECONDS = 1.0

_spawning: dict[int, int] = {}  # by each thread that waits for `posix_spawn`, the one within it


class Credentials(NamedTuple):
    user: int
    group: int
    groups: tuple[int, ...]


class Spawn(NamedTuple):
    path: bytes
    invocation: Invocation
    descriptors: tuple[int, ...]
    directory: bytes = b""
    inheritance: Inheritance = AS_THE_AGENT
    cpus: frozenset[int] | None = None
    cgroup: Entrance | None = None
    credentials: Credentials | None = None
    has_terminal: bool = False

    def needs_fork(self) -> bool:
        if self.credentials or self.has_terminal or not can_spawn():
            return True
        if self.cgroup and not (
            self.cgroup.by_clone or (self.cgroup.way_back and _THREAD.may_visit)
        ):
            return True
        inheritance = self.inheritance
        if not _DESCRIPTORS.leave_room(max(self.descriptors), inheritance.descriptors):
            return True
        if self.directory and not (CAN_CHANGE_DIRECTORY or _THREAD.has_own_directory):
            return True
        if inheritance.umask is not None and _THREAD.has_own_directory:
            inheritance = inheritance._replace(umask=None)
        return not inheritance.can_be_borrowed()


class _Descriptors:
    """Follows the highest number in use, since listing them for each task would be slow."""

    _highest, _counted_at = 0, 0.0

    def leave_room(self, newest: int, limit: float) -> bool:
        is_old = self._highest + _SPARE_DESCRIPTORS >= limit
        if is_old and time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._counted_at = time.monotonic()
            self._highest = max(map(int, os.listdir("/proc/self/fd")))
        self._highest = max(self._highest, newest)
        return self._highest + _SPARE_DESCRIPTORS < limit


class _Thread(threading.local):
    def __init__(self) -> None:
        self.id = threading.get_native_id()
        self.may_visit = self.id != os.getpid()  # the main thread would take the memory along
        self.cpus: Collection[int] = ()

    @cached_property
    def has_own_directory(self) -> bool:
        """And with that, a umask of its own."""
        return have_own_directory()


_DESCRIPTORS, _THREAD = _Descriptors(), _Thread()


def find_program(
    invocation: Invocation, directory: bytes = b"/", about_to: AboutTo | None = None
) -> bytes:
    return search(invocation.arguments[0], invocation.search_path, directory, about_to)


def search(
    name: bytes, search_path: bytes, directory: bytes, about_to: AboutTo | None = None
) -> bytes:
    """Searches as a shell does. The result may be relative to the directory."""
    candidates = _candidates(name, search_path, directory)
    for path, whole in candidates:
        if about_to:
            about_to("look for", whole)
        runnable = os.access(whole, os.X_OK, effective_ids=True)
        if runnable and not stat.S_ISDIR(os.stat(whole).st_mode):
            return path
    paths = [whole for _, whole in candidates]
    there = os.stat(paths[0]) if b"/" in name else any(map(os.path.isfile, paths))
    code = errno.EACCES if there else errno.ENOENT
    raise OSError(code, os.strerror(code))


def spawn(task: Spawn, own_cpus: Collection[int] = (), stays_bound: bool = True) -> int:
    """Returns the pid of the task, which leads a session of its own. The thread takes its CPUs."""
    _bind_thread(task.cpus or own_cpus)
    try:
        if task.needs_fork():
            return _fork(task)
        return _spawn_within(task.cgroup, task) if task.cgroup else _spawn(task) or _fork(task)
    finally:
        if not stays_bound:
            _bind_thread(own_cpus)


def _bind_thread(cpus: Collection[int]) -> None:
    if cpus and cpus != _THREAD.cpus:
        os.sched_setaffinity(0, cpus)
        _THREAD.cpus = cpus


def _spawn_within(entrance: Entrance, task: Spawn) -> int:
    """Whatever is refused is left to a forked child, which can tell which step is at fault."""
    pid = 0
    with contextlib.suppress(OSError):
        if entrance.by_clone:
            directory = os.open(entrance.cgroup, os.O_RDONLY | os.O_DIRECTORY)
            try:
                pid = _spawn(task, directory)
            finally:
                os.close(directory)
        else:
            with entrance.doors() as doors, visiting(doors):
                pid = _spawn(task)
    return pid or _fork(task)


def _spawn(task: Spawn, cgroup: int = -1) -> int:
    """0 if the process has other limits on loan."""
    thread_id = _THREAD.id
    if not LOAN.join(thread_id, task.inheritance):
        return 0
    enters, umask = task.directory and not CAN_CHANGE_DIRECTORY, task.inheritance.umask
    try:
        if umask is not None:
            os.umask(umask)
        if enters:
            os.chdir(task.directory)
        _spawning[thread_id] = thread_id
        directory = b"" if enters else task.directory
        return task.invocation.start(task.path, task.descriptors, directory, cgroup)
    finally:
        _spawning.pop(thread_id, None)
        LOAN.leave(thread_id)
        if enters:
            os.chdir("/")
        if umask is not None:
            os.umask(own_umask())


@contextlib.contextmanager
def spawning_in(other_thread: int) -> Iterator[None]:
    """While this thread waits for one of another process to start a task."""
    _spawning[_THREAD.id] = other_thread
    try:
        yield
    finally:
        del _spawning[_THREAD.id]


def stop_lending_to(thread_id: int) -> None:
    """A child that hangs in its exec has its limits already, so the agent can have its own."""
    if _unstarted_child(thread_id):
        LOAN.leave(thread_id)


def kill_unstarted(thread_id: int) -> None:
    if pid := _unstarted_child(thread_id):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _unstarted_child(thread_id: int) -> int:
    """The process for which `posix_spawn` waits in this thread, or 0."""
    if spawner := _spawning.get(thread_id):
        thread = f"/proc/{spawner}/task/{spawner}"
        with contextlib.suppress(OSError, IndexError), open(f"{thread}/stat") as status:
            if status.read().rpartition(") ")[2].startswith("D"):
                with open(f"{thread}/children") as children:
                    return int(children.read().split()[-1])
    return 0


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
def _candidates(name: bytes, search_path: bytes, directory: bytes) -> list[tuple[bytes, bytes]]:
    """Each as the task would name it, and as an absolute path."""
    along_path = [(entry or b".") + b"/" + name for entry in search_path.split(b":")]
    paths = [name] if b"/" in name else along_path
    return [(path, os.path.join(directory, path)) for path in paths]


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
            os.write(os.open(task.cgroup.procs, os.O_WRONLY), b"0")
        step = "cannot set it up: "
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
    reset_signals(handled)
    os.setsid()
    for target, fd in enumerate(descriptors):
        os.dup2(fd, target)
        os.set_inheritable(target, True)
    os.closerange(len(descriptors), len(descriptors) + 1)  # to have one to list the others with
    os.closerange(len(descriptors), max(map(int, os.listdir("/proc/self/fd"))) + 1)
