"""Starts a task with `posix_spawn`: no Python runs between fork and exec, and no memory is copied.

The directory, the CPU binding and most limits are inherited, so the agent takes them on itself
for the moment of the spawn.
"""

import contextlib
import errno
import json
import os
import resource
import signal
import stat
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from headrace.system.limits import RLIMIT_NUMBERS

TAG_VARIABLE = b"HEADRACE_TAG"  # marks every descendant of an attempt

# These would bite the agent itself, however briefly it took them on.
_NOT_TO_BORROW = ("as", "cpu", "data", "nproc", "rttime")
_LEAST_STACK_TO_BORROW = 2**20
_WRAPPER = os.path.join(os.path.dirname(__file__), "wrapper.py")

# The limit's number, the soft limit for the task, and the agent's own soft and hard limits.
_Change = tuple[int, int, int, int]


class LimitPlan(NamedTuple):
    changes: list[_Change]
    needs_wrapper: bool
    descriptors: float  # a descriptor this high cannot be passed on while the limit is borrowed


def plan_limits(wanted: Mapping[str, int]) -> LimitPlan:
    """A soft limit above this node's hard limit is cut down to it."""
    changes, needs_wrapper, descriptors = [], False, float("inf")
    for name, value in wanted.items():
        soft, hard = resource.getrlimit(RLIMIT_NUMBERS[name])
        if hard >= 0 and not 0 <= value <= hard:
            value = hard
        if value != soft:
            changes.append((RLIMIT_NUMBERS[name], value, soft, hard))
            needs_wrapper |= name in _NOT_TO_BORROW
            needs_wrapper |= name == "stack" and 0 <= value < _LEAST_STACK_TO_BORROW
            descriptors = value if name == "nofile" else descriptors
    return LimitPlan(changes, needs_wrapper, descriptors)


def find_program(name: bytes, environment: Mapping[bytes, bytes]) -> bytes:
    """Searches as a shell does, from the current directory."""
    search_path = environment.get(b"PATH", os.defpath.encode())
    if b"/" in name:
        os.stat(name)
        candidates = [name]
    else:
        candidates = [(directory or b".") + b"/" + name for directory in search_path.split(b":")]
    for path in candidates:
        if os.access(path, os.X_OK, effective_ids=True) and not stat.S_ISDIR(os.stat(path).st_mode):
            return path
    there = b"/" in name or any(os.path.isfile(path) for path in candidates)
    code = errno.EACCES if there else errno.ENOENT
    raise OSError(code, os.strerror(code))


def spawn(
    path: bytes,
    arguments: list[bytes],
    environment: dict[bytes, bytes],
    descriptors: Sequence[int],
    limits: LimitPlan,
    cpus: Collection[int] | None,
    own_cpus: Collection[int],
    setup: Mapping[str, object] | None = None,
) -> int:
    """Returns the pid of the task, which leads a session of its own.

    `setup` is what else the wrapper has to do.
    """
    borrowed, orders = limits.changes, None
    if setup or limits.needs_wrapper or max(descriptors) >= limits.descriptors:
        orders = _orders_for_wrapper([path, *arguments], environment, limits, setup or {})
        wrapper = (sys.executable, "-I", "-S", _WRAPPER, str(len(descriptors)))
        arguments, descriptors = list(map(os.fsencode, wrapper)), [*descriptors, orders]
        path, environment, borrowed = arguments[0], _wrapper_environment(environment), []
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
        for number, value, _, hard in borrowed:
            resource.setrlimit(number, (value, hard))
        try:
            return _posix_spawn(path, arguments, environment, descriptors)
        except OSError as error:
            if error.errno == errno.ENOENT:
                raise OSError(error.errno, "the interpreter that it names is missing") from None
            if error.errno != errno.ENOEXEC:
                raise
            # A script without a #! line, which execvp too would hand to the shell.
            script = [b"/bin/sh", path, *arguments[1:]]
            return _posix_spawn(script[0], script, environment, descriptors)
    finally:
        for number, _, soft, hard in borrowed:
            resource.setrlimit(number, (soft, hard))
        if cpus:
            os.sched_setaffinity(0, own_cpus)
        if orders is not None:
            os.close(orders)


def rebind_sessions(cpus: Mapping[int, Collection[int]]) -> None:
    """Moves every thread of every process in these sessions, since children keep their own."""
    for name in os.listdir("/proc") if cpus else ():
        with contextlib.suppress(OSError):
            if name.isdigit() and (wanted := cpus.get(os.getsid(int(name)))):
                for thread in os.listdir(f"/proc/{name}/task"):
                    os.sched_setaffinity(int(thread), wanted)


def _orders_for_wrapper(
    command: list[bytes],
    environment: dict[bytes, bytes],
    limits: LimitPlan,
    setup: Mapping[str, object],
) -> int:
    orders = {
        "command": [word.decode("latin-1") for word in command],
        "variables": {k.decode("latin-1"): v.decode("latin-1") for k, v in environment.items()},
        "limits": [change[:2] for change in limits.changes],
        **setup,
    }
    with open(os.memfd_create("orders"), "w+") as file:
        json.dump(orders, file)
        file.seek(0)
        return os.dup(file.fileno())


def _wrapper_environment(task: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """The agent's own, which its Python may need, and the mark by which a stray is known."""
    return dict(os.environb) | {TAG_VARIABLE: task[TAG_VARIABLE]}


def _posix_spawn(
    path: bytes, arguments: list[bytes], environment: dict[bytes, bytes], descriptors: Sequence[int]
) -> int:
    actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(descriptors)]
    return os.posix_spawn(
        path, arguments, environment, file_actions=actions, setsid=True, setsigdef=_ignored()
    )


@cache
def _ignored() -> list[int]:
    """Signals that Python or `nohup` ignores, and that a task would otherwise ignore too."""
    return [int(n) for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN]
