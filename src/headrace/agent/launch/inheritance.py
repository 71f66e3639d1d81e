"""The limits, umask and niceness that a task takes from its submitter, and not from its agent.

`posix_spawn` can set none of them. So the agent borrows a task's limits: it sets them on itself
for the moment of the spawn. What it cannot take on safely, or undo, is left to a forked child.
"""

import contextlib
import ctypes
import math
import os
import resource
import signal
import threading
import time
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from headrace.model.jobspec.inherited import Inherited
from headrace.system.limits import RLIMIT_NUMBERS, UNLIMITED, as_number, current_umask

# For a limit that a job does not carry. Any other is as high as the node allows.
_DEFAULT_LIMITS = {"core": 0, "stack": 8 << 20}
# The agent could not work, or would be killed, if it lowered its own limit below this.
_LEAST_TO_BORROW = {
    **dict.fromkeys(("as", "data", "rttime"), math.inf),
    "stack": 1 << 20,
    "nproc": 1024,
}
_SPARE_CPU_SECONDS = 10
_LOAN_WAIT_SECONDS = 0.01
# glibc keeps two signals for itself, and leaves them ignored in whatever `make` or the like starts.
# Its `sigaction` refuses them, but not this one. Before 2.34 it catches both, so exec resets them.
_GLIBC_SIGNALS = 32, 33
_set_any_signal = getattr(ctypes.CDLL(None), "__libc_sigaction", None)
_DEFAULT_ACTION = bytes(1024)


class _Change(NamedTuple):
    limit: int
    tasks: int  # the soft limit
    soft: int  # the agent's own
    hard: int


class Inheritance(NamedTuple):
    """How a task differs from the agent."""

    changes: tuple[_Change, ...] = ()
    umask: int | None = None
    nice: int | None = None
    too_tight: bool = False  # to borrow
    cpu_seconds: float = math.inf
    descriptors: float = math.inf  # one this high cannot be passed on while the limit is borrowed
    harmless: bool = True  # whether the agent can go on with its work while it has borrowed them

    def can_be_borrowed(self) -> bool:
        if self.too_tight or not self.harmless or self.umask is not None or self.nice is not None:
            return False
        limit = self.cpu_seconds
        return limit == math.inf or limit > time.process_time() + _SPARE_CPU_SECONDS

    def borrow(self) -> None:
        for limit, tasks, _, hard in self.changes:
            resource.setrlimit(limit, (tasks, hard))

    def give_back(self) -> None:
        for limit, _, soft, hard in self.changes:
            resource.setrlimit(limit, (soft, hard))

    def adopt(self) -> None:
        """For good, in a forked child."""
        if _set_any_signal:
            for number in _GLIBC_SIGNALS:
                _set_any_signal(number, _DEFAULT_ACTION, None)
        if self.umask is not None:
            os.umask(self.umask)
        if self.nice is not None:
            os.setpriority(os.PRIO_PROCESS, 0, self.nice)
        LOAN.borrowed.give_back()  # another thread may have been starting another job's task
        self.borrow()


AS_THE_AGENT = Inheritance()


class _Loan:
    """Limits belong to the process, so only starts that want the same ones can overlap."""

    def __init__(self) -> None:
        self.borrowed = AS_THE_AGENT
        self._threads: set[int] = set()
        self._lock = threading.Lock()

    def join(self, thread_id: int, wanted: Inheritance) -> bool:
        """False if other limits are in use, and not given back in a moment."""
        give_up_at = 0.0
        while True:
            with self._lock:
                if wanted.changes and not self._threads:
                    self.borrowed = wanted
                    wanted.borrow()
                if self.borrowed.changes == wanted.changes:
                    self._threads.add(thread_id)
                    return True
            give_up_at = give_up_at or time.monotonic() + _LOAN_WAIT_SECONDS
            if time.monotonic() > give_up_at:
                return False
            time.sleep(_LOAN_WAIT_SECONDS / 20)

    def leave(self, thread_id: int) -> None:
        with self._lock:
            self._threads.discard(thread_id)
            if self.borrowed.changes and not self._threads:
                self.borrowed.give_back()
                self.borrowed = AS_THE_AGENT


LOAN = _Loan()


def plan_inheritance(limits: Mapping[str, int], inherited: Inherited, lent: bool) -> Inheritance:
    """A `lent` node is not the submitter's machine, so what only suits that one stays behind."""
    if lent:
        limits = {name: value for name, value in limits.items() if name not in inherited.rlimits}
    changes, lowered = [], {}
    for name, (soft, hard) in _own_limits().items():
        wanted = limits.get(name, _DEFAULT_LIMITS.get(name, UNLIMITED))
        value = min(as_number(wanted), as_number(hard))
        if value != as_number(soft):
            tasks = hard if value == as_number(hard) else wanted
            changes.append(_Change(RLIMIT_NUMBERS[name], tasks, soft, hard))
        if value < as_number(soft):
            lowered[name] = value
    is_nicer = not lent and inherited.nice > os.getpriority(os.PRIO_PROCESS, 0)
    return Inheritance(
        tuple(changes),
        umask=None if inherited.umask == own_umask() else inherited.umask,
        nice=inherited.nice if is_nicer else None,
        too_tight=any(value < _LEAST_TO_BORROW.get(name, 0) for name, value in lowered.items()),
        cpu_seconds=lowered.get("cpu", math.inf),
        descriptors=lowered.get("nofile", math.inf),
        harmless="fsize" not in lowered,  # the spool must be able to grow
    )


def shed_starters_priorities() -> None:
    """Undoes `nice`, `ionice`, `chrt` and `choom` on whatever started us, where the kernel lets us.

    Call it before any thread starts, since most of these belong to a thread.
    """
    import psutil

    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    with contextlib.suppress(OSError, psutil.Error):
        psutil.Process().ionice(psutil.IOPRIO_CLASS_NONE)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("0")


def prepare_to_borrow() -> None:
    """A start that hangs must not let a borrowed CPU limit kill the agent."""
    signal.signal(signal.SIGXCPU, signal.SIG_IGN)
    _own_limits()


own_umask = cache(current_umask)


@cache  # the first call comes before any limit is borrowed
def _own_limits() -> dict[str, tuple[int, int]]:
    return {name: resource.getrlimit(number) for name, number in RLIMIT_NUMBERS.items()}
