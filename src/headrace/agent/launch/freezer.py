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

from headrace.agent.launch.cgroups import freezer_switch, set_frozen
from headrace.agent.launch.spawn import TAG_VARIABLE
from headrace.agent.measure.processes import children_of

# It reads the pids that were stopped. If its input ends before it is dismissed, the agent has died.
_GUARD = """
while read -r pid; do [ "$pid" = dismissed ] && exit; pids="$pid $pids"; done
[ -z "$1" ] || echo "$2" > "$1"
[ -z "$pids" ] || kill -CONT $pids
"""

log = logging.getLogger(__name__)


class Freezer:
    def __init__(self, group: Path | None, guard_tag: bytes) -> None:
        """`group` is made if it is not there."""
        self._group = group
        self._guard_tag = guard_tag
        self._guard: int | None = None  # the pipe to it
        self._stopped: list[tuple[int, bytes]] = []  # by signal, parents first: pid and start

    def freeze(self, roots: Callable[[], Iterable[int]]) -> None:
        """`roots` gives the processes from which all the others descend."""
        if group := self._group:
            try:
                group.mkdir(0o755, exist_ok=True)
                self._post_guard(*map(str, freezer_switch(group, False)))
                set_frozen(group, True)
                _visit(roots, _mover_into(group))
                return
            except OSError as error:
                log.warning("using signals, since %s cannot be frozen: %s", group, error)
                self.thaw()
                self.remove()
                self._group = None
        self._post_guard()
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
        if self._guard is not None:
            self._tell_guard("dismissed")
            os.close(self._guard)
            self._guard = None

    def remove(self) -> None:
        if self._group:
            with contextlib.suppress(OSError):
                self._group.rmdir()

    def _stop(self, pid: int) -> None:
        """One that is stopped already, as by a nested instance, is not ours to continue."""
        with contextlib.suppress(OSError):
            state, started = _status(pid)
            if state != b"T":
                self._tell_guard(str(pid))
                os.kill(pid, signal.SIGSTOP)
                self._stopped.append((pid, started))

    def _post_guard(self, *arguments: str) -> None:
        """A machine that is short of processes or descriptors has to do without."""
        if self._guard is None:
            with contextlib.suppress(OSError):
                reader, self._guard = os.pipe()
                try:
                    os.posix_spawn(
                        "/bin/sh",
                        ["sh", "-c", _GUARD, "headrace-guard", *arguments],
                        {TAG_VARIABLE: self._guard_tag},
                        file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0)],
                        setsid=True,
                    )
                finally:
                    os.close(reader)

    def _tell_guard(self, line: str) -> None:
        if self._guard is not None:
            with contextlib.suppress(OSError):
                os.write(self._guard, f"{line}\n".encode())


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
            todo += children_of(pid)
        if len(seen) == known:
            return


def _status(pid: int) -> tuple[bytes, bytes]:
    """Its state, and when it started."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    return fields[0], fields[19]
