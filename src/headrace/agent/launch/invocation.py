"""A command and its environment in the form that the C library's `posix_spawn` takes.

`os.posix_spawn` converts them within each call, holds the GIL throughout, and cannot set the
directory.
"""

import ctypes
import errno
import os
import signal
import time
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NoReturn

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80  # the same in glibc and musl
_SETCGROUP = 0x100
_CLONE_FS = 0x200
_OPAQUE_BYTES = 1024  # more than any of the library's structures takes
# A script that the agent has just written stays open for a moment in a child of another thread.
_PAUSES_WHILE_BUSY = (0.001, 0.004, 0.015, 0.06, 0.25, 1.0, 0)
_NO_SIGNAL, _SETMASK = bytes(_OPAQUE_BYTES), int(signal.SIG_SETMASK)
_SHELL, _DEFAULT_PATH = b"/bin/sh", os.defpath.encode()

_Vector = ctypes.Array[ctypes.c_char_p]

_libc = ctypes.CDLL(None)
_signal, _sigprocmask = _libc.signal, _libc.sigprocmask
_execve = ctypes.CDLL(None, use_errno=True).execve

CAN_CHANGE_DIRECTORY = hasattr(_libc, "posix_spawn_file_actions_addchdir_np")  # glibc 2.29
CAN_NAME_CGROUP = hasattr(_libc, "posix_spawnattr_setcgroup_np")  # glibc 2.39


class Environment:
    """Variables that many tasks share, converted once."""

    def __init__(self, variables: dict[bytes, bytes]) -> None:
        self.variables = variables
        self._vectors: dict[
            tuple[bytes, ...], _Vector
        ] = {}  # by the names that it leaves slots for

    def vector_with(self, own: dict[bytes, bytes]) -> _Vector:
        """The result points into this object, which must outlive it."""
        if (shared := self._vectors.get(names := tuple(own))) is None:
            others = [item for item in self.variables.items() if item[0] not in own]
            shared = self._vectors[names] = _vector([*names, *map(b"=".join, others)])
        vector = type(shared).from_buffer_copy(shared)
        vector[: len(names)] = list(map(b"=".join, own.items()))
        return vector


class Invocation:
    __slots__ = ("_argv", "_envp", "arguments", "own", "shared")

    def __init__(
        self, arguments: list[bytes], shared: Environment, own: dict[bytes, bytes]
    ) -> None:
        self.arguments, self.shared, self.own = arguments, shared, own
        self._argv, self._envp = _vector(arguments), shared.vector_with(own)

    @property
    def variables(self) -> dict[bytes, bytes]:
        return self.shared.variables | self.own

    def with_variables(self, more: dict[bytes, bytes]) -> "Invocation":
        return Invocation(self.arguments, self.shared, self.own | more)

    @property
    def search_path(self) -> bytes:
        return self.own.get(b"PATH", self.shared.variables.get(b"PATH", _DEFAULT_PATH))

    def start(
        self, path: bytes, descriptors: tuple[int, ...], directory: bytes = b"", cgroup: int = -1
    ) -> int:
        """Returns the pid of a process that leads a session, with these as 0, 1, 2 and so on.

        `cgroup` is the open directory of one of version 2.
        """
        pid, steps, attributes = ctypes.c_int(), _steps(descriptors, directory), _attributes(cgroup)
        for pause in _PAUSES_WHILE_BUSY:
            code = _libc.posix_spawn(
                ctypes.byref(pid), path, steps.actions, attributes, self._argv, self._envp
            )
            if code != errno.ETXTBSY:
                break
            time.sleep(pause)
        if code == errno.ENOEXEC and path != _SHELL:
            return self._by_the_shell(path).start(_SHELL, descriptors, directory, cgroup)
        if code:
            raise _exec_error(code)
        return pid.value

    def replace_process(self, path: bytes) -> NoReturn:
        """Unlike `os.execve` it allocates nothing, so it works under a tight memory limit."""
        for pause in _PAUSES_WHILE_BUSY:
            _execve(path, self._argv, self._envp)
            if (code := ctypes.get_errno()) != errno.ETXTBSY:
                break
            time.sleep(pause)
        if code == errno.ENOEXEC and path != _SHELL:
            self._by_the_shell(path).replace_process(_SHELL)
        raise _exec_error(code)

    def _by_the_shell(self, path: bytes) -> "Invocation":
        """For a script without a #! line, as execvp does."""
        return Invocation([_SHELL, path, *self.arguments[1:]], self.shared, self.own)


@cache
def can_spawn() -> bool:
    """Before glibc 2.26, `posix_spawn` cannot give a task a session of its own."""
    attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
    _check(_libc.posix_spawnattr_init(attributes))
    return not _libc.posix_spawnattr_setflags(attributes, _SETSID)


def have_own_directory() -> bool:
    """Lets this thread change its directory without the others. Containers may forbid that."""
    return not _libc.unshare(_CLONE_FS)


def reset_signals(handled: Iterable[int]) -> None:
    """For a forked child. `signal` would make an enum of each, and so copy many pages."""
    for number in handled:
        _signal(number, None)
    _sigprocmask(_SETMASK, _NO_SIGNAL, None)


def _exec_error(code: int) -> OSError:
    missing = code == errno.ENOENT  # the file itself has been found
    return OSError(
        code, "the interpreter that it names is missing" if missing else os.strerror(code)
    )


class _Steps:
    """What the child does before it runs the program."""

    def __init__(self, descriptors: tuple[int, ...], directory: bytes) -> None:
        self.actions = ctypes.create_string_buffer(_OPAQUE_BYTES)
        self._destroy = _libc.posix_spawn_file_actions_destroy  # the module may be gone by then
        _check(_libc.posix_spawn_file_actions_init(self.actions))
        for target, fd in enumerate(descriptors):
            _check(_libc.posix_spawn_file_actions_adddup2(self.actions, fd, target))
        if hasattr(_libc, "posix_spawn_file_actions_addclosefrom_np"):  # glibc 2.34
            # Now and not at the exec, which may stall: it has a copy of other jobs' pipes.
            _check(_libc.posix_spawn_file_actions_addclosefrom_np(self.actions, len(descriptors)))
        if directory:
            _check(_libc.posix_spawn_file_actions_addchdir_np(self.actions, directory))

    def __del__(self) -> None:
        self._destroy(self.actions)


_steps = lru_cache(maxsize=256)(_Steps)  # the same few descriptor numbers recur


@lru_cache(maxsize=256)
def _attributes(cgroup: int) -> object:
    """Signals that Python or `nohup` ignores would otherwise be ignored by a task too."""
    attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
    every_signal = b"\xff" * _OPAQUE_BYTES
    _check(_libc.posix_spawnattr_init(attributes))
    _check(_libc.posix_spawnattr_setsigmask(attributes, _NO_SIGNAL))
    _check(_libc.posix_spawnattr_setsigdefault(attributes, every_signal))
    flags = _SETSIGDEF | _SETSIGMASK | _SETSID
    if cgroup >= 0:
        _check(_libc.posix_spawnattr_setcgroup_np(attributes, cgroup))
        flags |= _SETCGROUP
    _check(_libc.posix_spawnattr_setflags(attributes, flags))
    return attributes


def _vector(words: Iterable[bytes]) -> _Vector:
    pointers: list[Any] = [*words, None]
    vector = _vector_type(len(pointers))()
    vector[:] = pointers
    return vector


@lru_cache(maxsize=256)  # ctypes holds its array types only weakly, and they are slow to make
def _vector_type(length: int) -> type[_Vector]:
    return ctypes.c_char_p * length


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))
