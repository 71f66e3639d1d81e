"""Stops all processes of an attempt, and lets them go on.

A cgroup's freezer does that unseen by them, where there is one that the agent may use. Otherwise
they get SIGSTOP, which a parent can notice. Processes are gathered only at a suspension, so a job
that has none pays nothing.
"""

import contextlib
import logging
import os
import signal
from collections.abc import Callable, Iterable
from pathlib import Path

from headrace.agent.launch.cgroups import set_frozen

log = logging.getLogger(__name__)


class Freezer:
    def __init__(self, group: Path | None) -> None:
        """`group` is made if it is not there."""
        self._group = group
        self._stopped: list[tuple[int, bytes]] = []  # by signal, parents first: pid and start

    def freeze(self, roots: Callable[[], Iterable[int]]) -> None:
        """`roots` gives the processes from which all the others descend."""
        if self._group:
            try:
                self._group.mkdir(0o755, exist_ok=True)
                set_frozen(self._group, True)
                _visit(roots, _mover_into(self._group))
                return
            except OSError as error:
                log.warning("using signals, since %s cannot be frozen: %s", self._group, error)
                self.thaw()
                self._group = None
        _visit(roots, self._stop)

    def thaw(self) -> None:
        if self._group:
            with contextlib.suppress(OSError):
                set_frozen(self._group, False)
        while self._stopped:  # children first, so that no parent finds one stopped
            pid, started = self._stopped.pop()
            with contextlib.suppress(OSError):
                if _status(pid)[1] == started:  # or it was killed, and this is another
                    os.kill(pid, signal.SIGCONT)

    def remove(self) -> None:
        if self._group:
            with contextlib.suppress(OSError):
                self._group.rmdir()

    def _stop(self, pid: int) -> None:
        """One that is stopped already, as by a nested instance, is not ours to continue."""
        with contextlib.suppress(OSError):
            state, started = _status(pid)
            if state != b"T":
                os.kill(pid, signal.SIGSTOP)
                self._stopped.append((pid, started))


def _mover_into(group: Path) -> Callable[[int], None]:
    procs = group / "cgroup.procs"
    members = set(map(int, procs.read_text().split()))

    def move(pid: int) -> None:
        if pid not in members:
            with contextlib.suppress(ProcessLookupError):
                procs.write_text(str(pid))

    return move


def _visit(roots: Callable[[], Iterable[int]], stop: Callable[[int], None]) -> None:
    """Stops each before it looks for its children, and goes round until it finds no new one."""
    seen: set[int] = set()
    while True:
        known, todo = len(seen), list(roots())
        while todo:
            if (pid := todo.pop()) not in seen:
                seen.add(pid)
                stop(pid)
            todo += _children_of(pid)
        if len(seen) == known:
            return


def _status(pid: int) -> tuple[bytes, bytes]:
    """Its state, and when it started."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    return fields[0], fields[19]


def _children_of(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # a kernel without CONFIG_PROC_CHILDREN
        import psutil

        return [
            process.pid for process in psutil.process_iter(["ppid"]) if process.info["ppid"] == pid
        ]
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                children += map(
                    int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split()
                )
    return children
