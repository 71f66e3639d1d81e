"""What the loop puts in place for an attempt's tasks, and what is checked after them.

`find_guest` and `missing_file` may block, so they are for a worker thread.
"""

import contextlib
import os
import time

from headrace.agent.io.stdio import Stdio
from headrace.agent.launch.account import OWN, Account, Guest
from headrace.agent.launch.cgroups import MemoryGroup
from headrace.agent.launch.entrance import Entrance
from headrace.agent.launch.nest import Nest
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.starter import Starter, StartError, TaskPlan
from headrace.agent.launch.tmpdirs import TmpDirs
from headrace.agent.mpi.service import MpiService
from headrace.agent.workers import Work
from headrace.formats.text import to_bytes
from headrace.system.files import DISK_FULL
from headrace.system.limits import SHORTAGES


class Preparation:
    def __init__(
        self, placement: Placement, stdio: Stdio, mpi: MpiService | None, nest: Nest | None
    ) -> None:
        self._placement = placement
        self._stdio = stdio
        self._mpi = mpi
        self._nest = nest
        umask, node = placement.program.inheritance.umask, placement.node
        self.account = OWN if umask is None else Account(umask)
        self.for_guest = node.multi_user and placement.launch.userid != node.owner
        self.memory: MemoryGroup | None = None
        self._ready_since = time.monotonic()

    def must_find_guest(self) -> bool:
        """Not if the user was looked up while this job was ready to start."""
        if self._placement.launch.after > 0:
            self._ready_since = time.monotonic()
        userid = self._placement.launch.userid
        return self.for_guest and not Guest.is_known(userid, self._ready_since)

    def find_guest(self, work: Work) -> None:
        placement = self._placement
        work.about_to("look up", f"user {placement.launch.userid}")
        try:
            Guest.look_up(placement.launch.userid)
        except OSError as error:
            raise StartError(f"on {placement.node.host}, {error.strerror}") from None

    def prepare(self, tmpdirs: TmpDirs) -> Starter:
        if self.for_guest:
            self.account = self._guest()
        self._stdio.account = self.account
        self._set_up(tmpdirs)
        has_task = self._placement.program.has_task or not self._nest
        plans = list(map(self._plan_task, range(len(self._placement.tasks)))) if has_task else []
        if self._placement.program.interpreter and self._can_be_forked(plans):
            with contextlib.suppress(OSError):  # it starts as any task does
                warm = self._placement.node.interpreters.of(self._placement, plans[0].invocation)
                plans = [plans[0]._replace(interpreter=warm)]
        return Starter(self._placement, self.account, self.cgroup, plans)

    @property
    def cgroup(self) -> Entrance | None:
        return self.memory.entrance if self.memory else None

    def missing_file(self, work: Work) -> str:
        for path in self._placement.program.made_files:
            work.about_to("look for", path)
            if not self.account.test(os.path.exists, path):
                return path
        return ""

    def _guest(self) -> Guest:
        placement = self._placement
        guest = Guest(
            placement.launch.userid, placement.program.inheritance.umask, self._ready_since
        )
        with contextlib.suppress(OSError):  # forked children do its work
            guest.launcher = placement.node.launchers.of(guest.credentials)
        return guest

    def _can_be_forked(self, plans: list[TaskPlan]) -> bool:
        """Not a guest's call, since root would signal whichever pids its interpreter named."""
        placement = self._placement
        is_alone = len(plans) == placement.launch.total_tasks == 1 and not plans[0].has_terminal
        return is_alone and not (self.for_guest or placement.program.expanded_variables)

    def _set_up(self, tmpdirs: TmpDirs) -> None:
        placement = self._placement
        try:
            tmpdirs.acquire(placement.tmpdir, self.for_guest)
            for name, mode, content in placement.program.files:
                with open(to_bytes(f"{placement.tmpdir}/{name}"), "wb") as file:
                    file.write(content)
                    self.account.give(file.fileno())
                    os.fchmod(file.fileno(), mode)
            self.account.give(placement.tmpdir)
            if self._nest:
                self._nest.listen(tmpdirs, self.account)
        except OSError as error:
            note = f"cannot set up the temporary directory: {error}"
            raise StartError(note, transient=error.errno in SHORTAGES + DISK_FULL) from None
        try:
            self.memory = placement.node.cgroups.limit(placement.name, placement.launch.memory)
        except OSError as error:
            raise StartError(f"cannot limit its memory: {error}") from None

    def _plan_task(self, local: int) -> TaskPlan:
        placement = self._placement
        try:
            streams, invocation = self._stdio.open_for(local), placement.invocation(local)
            if self._mpi:
                streams += (self._stdio.hand_over(self._mpi.pmi.open_for(local)),)
                invocation = self._mpi.pmix.offer_to(local, invocation, self.account)
        except OSError as error:
            note = f"{placement.task_name(local)}: cannot open a pipe: {error.strerror}"
            raise StartError(note, transient=error.errno in SHORTAGES) from None
        has_terminal = self._stdio.has_terminal(local)
        return TaskPlan(invocation, streams, placement.cpus(local), has_terminal)
