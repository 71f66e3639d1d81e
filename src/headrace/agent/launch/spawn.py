"""Starts a task with `posix_spawn`: no Python runs between fork and exec, and no memory is copied.

The directory, the CPU binding and most limits are inherited, so the agent takes them on itself
for the moment of the spawn. `launchers.py` does the same without holding up the loop.
"""

import contextlib
import errno
import json
import math
import os
import resource
import stat
import sys
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from headrace.agent.launch.invocation import Environment, Invocation
from headrace.system.limits import RLIMIT_NUMBERS

TAG_VARIABLE = b"HEADRACE_TAG"  # marks every descendant of an attempt

# To borrow a limit is to set it on the agent during a spawn. These could kill it even so.
_NOT_TO_BORROW = ("as", "cpu", "data", "nproc", "rttime")
_LEAST_STACK_TO_BORROW = 2**20
_WRAPPER = os.path.join(os.path.dirname(__file__), "wrapper.py")

# The limit's number, the soft limit for the task, and the agent's own soft and hard limits.
_Change = tuple[int, int, int, int]


class LimitPlan(NamedTuple):
    changes: list[_Change]
    needs_wrapper: bool
    descriptors: float  # a descriptor this high cannot be passed on while the limit is borrowed
    harmless: bool  # whether the agent can go on with its work while it has borrowed them

    def borrow(self) -> None:
        for number, value, _, hard in self.changes:
            resource.setrlimit(number, (value, hard))

    def give_back(self) -> None:
        for number, _, soft, hard in self.changes:
            resource.setrlimit(number, (soft, hard))


NO_LIMITS = LimitPlan([], False, math.inf, True)


class Spawn(NamedTuple):
    path: bytes
    invocation: Invocation
    descriptors: tuple[int, ...]
    directory: bytes = b""  # for launcher threads; `spawn` needs the agent to be there
    limits: LimitPlan = NO_LIMITS
    cpus: frozenset[int] | None = None
    setup: Mapping[str, object] | None = None  # what else the wrapper has to do


def plan_limits(wanted: Mapping[str, int]) -> LimitPlan:
    """A soft limit above this node's hard limit is cut down to it."""
    changes, needs_wrapper, descriptors = [], False, math.inf
    for name, value in wanted.items():
        soft, hard = resource.getrlimit(RLIMIT_NUMBERS[name])
        if hard >= 0 and not 0 <= value <= hard:
            value = hard
        if value != soft:
            changes.append((RLIMIT_NUMBERS[name], value, soft, hard))
            needs_wrapper |= name in _NOT_TO_BORROW
            needs_wrapper |= name == "stack" and 0 <= value < _LEAST_STACK_TO_BORROW
            descriptors = value if name == "nofile" else descriptors
    harms_the_spool = any(change[0] == resource.RLIMIT_FSIZE for change in changes)
    return LimitPlan(changes, needs_wrapper, descriptors, not (needs_wrapper or harms_the_spool))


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
    path, invocation, descriptors, _, limits, cpus, setup = task
    orders = None
    if setup or limits.needs_wrapper or max(descriptors) >= limits.descriptors:
        orders = _orders_for_wrapper(path, invocation, limits, setup or {})
        invocation, descriptors = _wrapper(invocation, len(descriptors)), (*descriptors, orders)
        path, limits = invocation.arguments[0], NO_LIMITS
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
        limits.borrow()
        return invocation.start(path, descriptors)
    finally:
        limits.give_back()
        if cpus:
            os.sched_setaffinity(0, own_cpus)
        if orders is not None:
            os.close(orders)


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


def _orders_for_wrapper(
    path: bytes, task: Invocation, limits: LimitPlan, setup: Mapping[str, object]
) -> int:
    variables = task.variables.items()
    orders = {
        "command": [word.decode("latin-1") for word in (path, *task.arguments)],
        "variables": {name.decode("latin-1"): value.decode("latin-1") for name, value in variables},
        "limits": [change[:2] for change in limits.changes],
        **setup,
    }
    with open(os.memfd_create("orders"), "w+") as file:
        json.dump(orders, file)
        file.seek(0)
        return os.dup(file.fileno())


def _wrapper(task: Invocation, descriptors: int) -> Invocation:
    """It gets the agent's variables, which its Python may need, and the attempt's tag."""
    command = sys.executable, "-I", "-S", _WRAPPER, str(descriptors)
    mark = {TAG_VARIABLE: task.variables[TAG_VARIABLE]}
    return Invocation(list(map(os.fsencode, command)), Environment(dict(os.environb)), mark)
