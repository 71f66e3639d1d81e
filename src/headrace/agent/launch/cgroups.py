"""Enforces the memory that jobs ask for, where a cgroup has been delegated to the agent.

It also says where a job can be frozen.
"""

import contextlib
import logging
import os
import re
import subprocess
from pathlib import Path

from headrace.agent.launch.entrance import Entrance
from headrace.agent.launch.invocation import CAN_NAME_CGROUP
from headrace.system.machine import own_cgroups

_DELEGATION_MARKS = ("user.delegate", "trusted.delegate")  # as systemd 251 and later set them
_SYSTEMCTL_SECONDS = 5
_OOM_KILLS = re.compile(rb"^oom_kill [1-9]", re.MULTILINE)
# Until its exec a task shares the agent's memory, so it must not run out of its own before that.
_LEAST_TO_BE_BORN_IN = 8 << 20
_SPARES_VISITORS = 5, 3  # an older kernel's OOM killer may pick a thread whose process is outside

log = logging.getLogger(__name__)


class MemoryGroup:
    """Its paths are text, since `pathlib` would cost more than the kernel's part."""

    def __init__(self, entrance: Entrance, unified: bool, limit: int) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(entrance.cgroup, 0o755)
        self.entrance = entrance
        self.path = entrance.cgroup
        self.unified, self._limit = unified, 2**63
        self.set_limit(limit)

    def set_limit(self, limit: int) -> None:
        path, unified = self.path, self.unified
        writes = [(f"{path}/memory.{'max' if unified else 'limit_in_bytes'}", limit)]
        # Limit swap too, where the kernel counts it, or the job would crawl instead of failing.
        swap = f"{path}/memory.{'swap.max' if unified else 'memsw.limit_in_bytes'}"
        if os.access(swap, os.F_OK):
            writes.append((swap, 0 if unified else limit))
        # In version 1, the limit with swap may never be the lower of the two.
        for name, value in reversed(writes) if limit > self._limit else writes:
            with open(name, "wb", buffering=0) as file:
                file.write(b"%d" % value)
        self._limit = limit

    def ran_out(self) -> bool:
        name = f"{self.path}/memory.{'events' if self.unified else 'oom_control'}"
        with contextlib.suppress(OSError), open(name, "rb", buffering=0) as counters:
            return bool(_OOM_KILLS.search(counters.read(4096)))
        return False

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.path)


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
        self._way_back = _way_back() if self._base and not self._unified else ""

    @property
    def enforced(self) -> bool:
        return self._base is not None

    def limit(self, name: str, memory: int) -> MemoryGroup | None:
        if not (self._base and memory):
            return None
        entrance = Entrance(path := f"{self._base}/job.{name}")
        if memory >= _LEAST_TO_BE_BORN_IN:
            entrance = Entrance(path, self._way_back, self._unified and CAN_NAME_CGROUP)
        return MemoryGroup(entrance, self._unified, memory)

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


def take_out_of_jobs(pid: int) -> None:
    """Moves a process that was born in a job's cgroups to the agent's own."""
    for own in {*own_cgroups("freezer"), *own_cgroups("memory")}:
        with contextlib.suppress(OSError):
            descriptor = os.open(own / "cgroup.procs", os.O_WRONLY)
            with open(descriptor, "wb", buffering=0) as members:
                members.write(b"%d" % pid)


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


def _way_back() -> str:
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < _SPARES_VISITORS:
        return ""
    return next(
        (str(own) for own in own_cgroups("memory") if os.access(own / "tasks", os.W_OK)), ""
    )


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
