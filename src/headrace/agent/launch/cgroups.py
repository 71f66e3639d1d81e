"""Enforces the memory that jobs ask for, where a cgroup has been delegated to the agent.

It also says where a job can be frozen.
"""

import contextlib
import logging
import os
import subprocess
from pathlib import Path

from headrace.system.machine import own_cgroups

_DELEGATION_MARKS = ("user.delegate", "trusted.delegate")  # as systemd 251 and later set them
_SYSTEMCTL_SECONDS = 5

log = logging.getLogger(__name__)


class MemoryGroup:
    def __init__(self, path: Path, unified: bool, limit: int) -> None:
        path.mkdir(0o755, exist_ok=True)
        self._path = path
        self._counters = path / ("memory.events" if unified else "memory.oom_control")
        self.procs = str(path / "cgroup.procs")
        self._unified, self._limit = unified, 2**63
        self.set_limit(limit)

    def set_limit(self, limit: int) -> None:
        path, unified = self._path, self._unified
        writes = [(path / ("memory.max" if unified else "memory.limit_in_bytes"), limit)]
        # Limit swap too, where the kernel counts it, or the job would crawl instead of failing.
        swap = path / ("memory.swap.max" if unified else "memory.memsw.limit_in_bytes")
        if swap.exists():
            writes.append((swap, 0 if unified else limit))
        # In version 1, the limit with swap may never be the lower of the two.
        for file, value in reversed(writes) if limit > self._limit else writes:
            file.write_text(str(value))
        self._limit = limit

    def ran_out(self) -> bool:
        with contextlib.suppress(OSError):
            counters = dict(line.split() for line in self._counters.read_text().splitlines())
            return counters.get("oom_kill", "0") != "0"
        return False

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path.rmdir()


class Cgroups:
    def __init__(self, configured: str | None) -> None:
        self._base = Path(configured) if configured else _delegated()
        self._unified = bool(self._base and (self._base / "cgroup.controllers").exists())
        try:
            if self._base:
                self._prepare(self._base)
        except OSError as error:
            log.warning("memory is only counted, since %s cannot be used: %s", self._base, error)
            self._base = None

    @property
    def enforced(self) -> bool:
        return self._base is not None

    def limit(self, name: str, memory: int) -> MemoryGroup | None:
        if not (self._base and memory):
            return None
        return MemoryGroup(self._base / f"job.{name}", self._unified, memory)

    def freezer(self, name: str) -> Path | None:
        """Where version 2 limits the job's memory, it is that very cgroup."""
        base = self._base if self._base and self._unified else _own_freezer()
        return base and base / f"job.{name}"

    def thaw_all_of(self, incarnation: str) -> None:
        for path in self._all_of(incarnation):
            with contextlib.suppress(OSError):
                set_frozen(path, False)

    def remove_all_of(self, incarnation: str) -> None:
        for path in self._all_of(incarnation):
            with contextlib.suppress(OSError):
                path.rmdir()

    def _all_of(self, incarnation: str) -> list[Path]:
        bases = filter(None, (self._base, _own_freezer()))
        return [path for base in bases for path in base.glob(f"job.{incarnation}.*")]

    def _prepare(self, base: Path) -> None:
        if not os.access(base, os.W_OK):
            raise OSError("it is missing or not writable")
        if not self._unified:
            (base / "memory.limit_in_bytes").stat()
            return
        # A cgroup that hands out memory to its children may hold no process itself.
        for pid in (base / "cgroup.procs").read_text().split():
            (base / "headrace").mkdir(exist_ok=True)
            with contextlib.suppress(ProcessLookupError):
                (base / "headrace/cgroup.procs").write_text(pid)
        (base / "cgroup.subtree_control").write_text("+memory")


def freezer_switch(group: Path, frozen: bool) -> tuple[Path, str]:
    """The file that freezes or thaws it, and what to write there."""
    if (file := group / "freezer.state").exists():  # version 1
        return file, "FROZEN" if frozen else "THAWED"
    return group / "cgroup.freeze", str(int(frozen))


def set_frozen(group: Path, frozen: bool) -> None:
    file, value = freezer_switch(group, frozen)
    file.write_text(value)


def _own_freezer() -> Path | None:
    """A job that moves to a cgroup below the agent's own stays within all the limits of that."""
    usable = (own for own in own_cgroups("freezer") if os.access(own / "cgroup.procs", os.W_OK))
    return next((own for own in usable if os.access(own, os.W_OK)), None)


def _delegated() -> Path | None:
    for own in own_cgroups("memory"):
        group = own.parent if own.name == "headrace" else own
        for mark in _DELEGATION_MARKS:
            with contextlib.suppress(OSError):
                if os.getxattr(group, mark) == b"1":
                    return group
        if _systemd_says_delegated(group):
            return group
    return None


def _systemd_says_delegated(group: Path) -> bool:
    """An older systemd leaves no mark, so ask it about the unit whose cgroup this is."""
    unit = group.name
    is_a_unit = unit.endswith((".scope", ".service")) and not unit.startswith("user@")
    has_memory = any((group / name).exists() for name in ("memory.max", "memory.limit_in_bytes"))
    if not (is_a_unit and has_memory and os.access(group, os.W_OK)):
        return False
    whose = "--user" if any(part.startswith("user@") for part in group.parts) else "--system"
    question = ["systemctl", whose, "show", "--property=Delegate", "--", unit]
    try:
        answer = subprocess.run(question, capture_output=True, timeout=_SYSTEMCTL_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.stdout.strip() == b"Delegate=yes"
