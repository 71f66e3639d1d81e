"""What has to be in place before an attempt's tasks start, and the errors if it cannot be."""

import contextlib
import errno
import os

from headrace.agent.io.stdio import Stdio
from headrace.agent.launch.account import OWN, Account, Guest
from headrace.agent.launch.cgroups import MemoryGroup
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.spawn import Spawn, find_program
from headrace.agent.launch.tmpdirs import TmpDirs
from headrace.agent.mpi.pmi import Pmi
from headrace.formats import idset
from headrace.formats.text import to_bytes
from headrace.system.files import DISK_FULL
from headrace.system.limits import SHORTAGES


class StartError(Exception):
    def __init__(self, note: str, exit_code: int = 1, transient: bool = False) -> None:
        self.note, self.exit_code, self.transient = note, exit_code, transient


class Preparation:
    def __init__(self, placement: Placement, stdio: Stdio, pmi: Pmi | None) -> None:
        self._placement = placement
        self._stdio = stdio
        self._pmi = pmi
        self.account = OWN
        self.memory: MemoryGroup | None = None

    def set_up(self, tmpdirs: TmpDirs) -> None:
        placement = self._placement
        if (umask := placement.program.inheritance.umask) is not None:
            self._stdio.account = self.account = Account(umask)
        if guest := placement.node.multi_user and placement.launch.userid != placement.node.owner:
            try:
                self._stdio.account = self.account = Guest(placement.launch.userid, umask)
            except OSError as error:
                raise StartError(f"on {placement.node.host}, {error.strerror}") from None
        try:
            self.account.enter(placement.program.directory)
        except OSError as error:
            where = f"{placement.program.cwd} on {placement.node.host}"
            raise StartError(
                f"cannot enter the working directory {where}: {error.strerror}"
            ) from None
        if tmpdir := placement.program.tmpdir:
            self.account.test(_make_directory, tmpdir)
        try:
            tmpdirs.acquire(placement.tmpdir, guest)
            for name, mode, content in placement.program.files:
                with open(to_bytes(f"{placement.tmpdir}/{name}"), "wb") as file:
                    file.write(content)
                    self.account.give(file.fileno())
                    os.fchmod(file.fileno(), mode)
            self.account.give(placement.tmpdir)
        except OSError as error:
            note = f"cannot set up the temporary directory: {error}"
            raise StartError(note, transient=error.errno in SHORTAGES + DISK_FULL) from None
        try:
            self.memory = placement.node.cgroups.limit(placement.name, placement.launch.memory)
        except OSError as error:
            raise StartError(f"cannot limit its memory: {error}") from None

    def describe_task(self, local: int) -> Spawn:
        placement = self._placement
        task, cpus = placement.invocation(local), placement.cpus(local)
        try:
            descriptors: tuple[int, ...] = self._stdio.open_for(local)
            if self._pmi:
                descriptors += (self._stdio.hand_over(self._pmi.open_for(local)),)
        except OSError as error:
            what = os.fsdecode(error.filename) if error.filename else "a pipe"
            note = f"{self._placement.task_name(local)}: cannot open {what}: {error.strerror}"
            raise StartError(note, transient=error.errno in SHORTAGES) from None
        if cpus and not cpus <= placement.node.all_cpus:
            raise StartError(f"cpu-affinity names CPUs {idset.encode(cpus)}, which are not ours")
        if placement.program.verbose:
            self._say_placement(local, descriptors[2], cpus)
        try:
            path = self.account.look_up(lambda: find_program(task))
        except OSError as error:
            raise self.cannot_run(local, error) from None
        program = placement.program
        return Spawn(
            path,
            task,
            descriptors,
            program.directory,
            program.inheritance,
            cpus,
            cgroup=self.memory.procs if self.memory else None,
            credentials=self.account.credentials,
            has_terminal=self._stdio.has_terminal(local),
        )

    def cannot_run(self, local: int, error: OSError) -> StartError:
        name = os.fsdecode(self._placement.invocation(local).arguments[0])
        note = f"{self._placement.task_name(local)}: start failed: {name}: {error.strerror}"
        if error.errno == errno.EAGAIN:
            note += " (too many processes; see `ulimit -u`)"
        code = 127 if error.errno == errno.ENOENT else 126
        return StartError(note, code, transient=error.errno in SHORTAGES)

    def _say_placement(self, local: int, stderr: int, cpus: frozenset[int] | None) -> None:
        bound = idset.encode(cpus) if cpus else "any"
        task = self._placement.task_name(local)
        gpus = ",".join(self._placement.gpus(local)) or "none"
        with contextlib.suppress(OSError):
            os.write(stderr, f"headrace: {task}: CPUs {bound}, GPUs {gpus}\n".encode())


def _make_directory(path: str) -> bool:
    """For a TMPDIR, which is often on a disk that only the submitter's machine has."""
    if not os.path.isdir(name := to_bytes(path)):
        os.makedirs(name, 0o700, exist_ok=True)
    return True
