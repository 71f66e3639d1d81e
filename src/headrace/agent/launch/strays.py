"""Processes that tasks leave behind.

The agent is a subreaper, so they become its own children. When a job's tasks have ended, one
read of its list of children shows whether there are any.
"""

import contextlib
import ctypes
import os
import signal
import threading
import time
from collections.abc import Collection, Container, Iterable

from headrace.agent.attempt import Attempt
from headrace.agent.launch.cgroups import take_out_of_jobs
from headrace.agent.launch.spawn import TAG_VARIABLE
from headrace.system.daemon import REVIVED_MANAGER

_PR_SET_CHILD_SUBREAPER = 36
_DYING_SECONDS = 10.0


class Strays:
    def __init__(self) -> None:
        if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
            raise OSError(ctypes.get_errno(), "cannot become a subreaper")
        try:  # orphans come to this thread, whichever started their ancestor
            children = f"/proc/self/task/{threading.get_native_id()}/children"
            self._children_fd: int | None = os.open(children, os.O_RDONLY)
        except FileNotFoundError:
            self._children_fd = None
        # By pid, the attempts that a stray may belong to. It is killed when the last of them ends.
        self._suspects: dict[int, set[Attempt]] = {}
        self._warned: set[int] = set()

    def notice(self, known: Iterable[Container[int]], attempts: Collection[Attempt]) -> None:
        for pid in self._children():
            if not any(pid in pids for pids in (*known, self._suspects)):
                self._suspects[pid] = _suspects_of(pid, attempts)
                if not self._suspects[pid] and _is_revived_manager(pid):
                    take_out_of_jobs(pid)

    def of(self, attempt: Attempt) -> list[int]:
        return [pid for pid, suspects in self._suspects.items() if suspects == {attempt}]

    def reaped(self, pid: int) -> Attempt | None:
        if pid not in self._suspects:
            return None
        self._warned.discard(pid)
        suspects = self._suspects.pop(pid)
        return suspects.pop() if len(suspects) == 1 else None

    def clear(self, attempt: Attempt) -> bool:
        """Signals the strays of an attempt whose tasks are gone. True once there are none."""
        gone = True
        for pid, suspects in self._suspects.items():
            if len(suspects) > 1:
                suspects.discard(attempt)
            elif attempt in suspects:
                gone = False
                self._signal(pid, attempt)
        return gone

    def _signal(self, pid: int, attempt: Attempt) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            group = os.getpgid(pid)
            if attempt.ending_signal == signal.SIGKILL:
                os.killpg(group, signal.SIGKILL)
            elif attempt.ending_signal and pid not in self._warned:
                self._warned.add(pid)
                if group not in attempt.sessions:  # a task's group has had the signal
                    os.killpg(group, attempt.ending_signal)

    def _children(self) -> list[int]:
        if self._children_fd is None:  # a kernel without CONFIG_PROC_CHILDREN
            import psutil

            return [child.pid for child in psutil.Process().children()]
        data = b""
        while more := os.pread(self._children_fd, 65536, len(data)):
            data += more
        return list(map(int, data.split()))


def kill_leftovers(incarnation: str) -> None:
    """Kills what a dead agent's tasks left running, and returns when it is all gone.

    It does not wait long for a process that hangs on a file system. That one can only die.
    """
    import psutil

    prefix = b"/" + incarnation.encode() + b"."
    sessions: set[int] = set()
    killed_at: dict[int, float] = {}
    while True:
        waiting = False
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                session = os.getsid(process.pid)
                marked = session in sessions or prefix in b"/" + _tag_in(_environ(process.pid))
                if marked and process.status() != psutil.STATUS_ZOMBIE:
                    sessions.add(session)
                    process.kill()
                    since = killed_at.setdefault(process.pid, time.monotonic())
                    waiting |= time.monotonic() - since < _DYING_SECONDS
        if not waiting:
            return
        time.sleep(0.01)


def _suspects_of(pid: int, attempts: Collection[Attempt]) -> set[Attempt]:
    """Goes by the session, then the tag, then the CPUs: a daemon may change the first two."""
    with contextlib.suppress(OSError):
        session = os.getsid(pid)
        if found := {attempt for attempt in attempts if session in attempt.sessions}:
            return found
        tag = _tag_in(_settled_environ(pid))
        if found := {
            attempt for attempt in attempts if (tag + b"/").startswith(attempt.tag + b"/")
        }:
            return found
        if tag.endswith((b".prolog", b".epilog", b".guard")):  # the node's, not a job's
            return set()
        if _is_revived_manager(pid):
            return set()
        cpus = os.sched_getaffinity(pid)
        if found := {attempt for attempt in attempts if cpus <= attempt.cpus}:
            return found
    return set(attempts)


def _is_revived_manager(pid: int) -> bool:
    """A guest could set the tag too, but cannot start a manager."""
    if not _tag_in(_environ(pid)).endswith(REVIVED_MANAGER.encode()):
        return False
    import psutil

    with contextlib.suppress(psutil.Error):
        return bool(psutil.Process(pid).uids().real == os.getuid())
    return False


def _tag_in(environ: bytes) -> bytes:
    return (b"\0" + environ).partition(b"\0" + TAG_VARIABLE + b"=")[2].partition(b"\0")[0]


def _environ(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return file.read()
    except OSError:
        return b""


def _settled_environ(pid: int) -> bytes:
    """Waits out an exec, during which the environment reads as empty; new strays often exec."""
    for _ in range(100):
        with open(f"/proc/{pid}/stat", "rb") as file:
            state = file.read().rpartition(b") ")[2][:1]
        environ = _environ(pid)
        if environ or state not in (b"R", b"D"):
            return environ
        time.sleep(0.001)
    return b""
