"""The part of an attempt's start that touches the job's paths. It runs on a worker thread."""

import contextlib
import errno
import os
from collections.abc import Sequence
from typing import NamedTuple

from headrace.agent.io.stdio import File, Streams
from headrace.agent.launch.account import Account
from headrace.agent.launch.entrance import Entrance
from headrace.agent.launch.fifos import await_writer, open_for_reader
from headrace.agent.launch.interpreters import Interpreter
from headrace.agent.launch.invocation import Invocation
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.spawn import Spawn, spawn
from headrace.agent.workers import AbandonedError, Work
from headrace.formats import idset
from headrace.formats.text import to_bytes
from headrace.system.limits import SHORTAGES


class StartError(Exception):
    def __init__(self, note: str, exit_code: int = 1, transient: bool = False) -> None:
        self.note, self.exit_code, self.transient = note, exit_code, transient


class TaskPlan(NamedTuple):
    invocation: Invocation
    streams: Streams
    cpus: frozenset[int] | None
    has_terminal: bool
    interpreter: Interpreter | None = None  # from which it can be forked


class Starter:
    def __init__(
        self, placement: Placement, account: Account, cgroup: Entrance | None, plans: list[TaskPlan]
    ) -> None:
        self._placement = placement
        self._account = account
        self._cgroup = cgroup
        self.plans = plans
        self.pids: list[int] = []  # by local rank. The loop reads it, also if the start stalls.
        self.input_stamps: list[str] = []  # from just before the first task
        self._outputs: dict[str, int] = {}  # by path
        self._input = -1
        self._inputs: set[str] = set()  # a FIFO's writer may be gone when a later task opens it

    def start(self, work: Work) -> None:
        """Raises a StartError, which it has also written to the task's stderr if that is a file."""
        local = 0
        try:
            self._enter_directory(work)
            if paths := self._placement.program.stamped_inputs:
                self.input_stamps = self._account.stamps(paths, work.about_to)
            for local, plan in enumerate(self.plans):
                self.pids.append(self._start_task(work, local, plan))
        except StartError as error:
            if self.plans and not error.transient:
                self._write_error(work, self.plans[local].streams, error.note)
            raise
        finally:
            for path, fd in self._outputs.items():
                work.activity = "close", path
                with contextlib.suppress(OSError):
                    os.close(fd)

    def _enter_directory(self, work: Work) -> None:
        program = self._placement.program
        work.about_to("enter", program.directory)
        try:
            self._account.check_directory(program.directory)
        except OSError as error:
            where = f"{program.cwd} on {self._placement.node.host}"
            raise StartError(
                f"cannot enter the working directory {where}: {error.strerror}"
            ) from None
        if program.tmpdir:
            work.about_to("make", tmpdir := os.path.join("/", program.cwd, program.tmpdir))
            self._account.make_tmpdir(tmpdir)

    def _start_task(self, work: Work, local: int, plan: TaskPlan) -> int:
        placement, program = self._placement, self._placement.program
        if plan.cpus and not plan.cpus <= placement.node.all_cpus:
            cpus = idset.encode(plan.cpus)
            raise StartError(f"cpu-affinity names CPUs {cpus}, which are not ours")
        try:
            # Search first, so that no file is open meanwhile for other jobs' tasks to inherit.
            work.about_to("look for", plan.invocation.arguments[0])
            path = self._account.find_program(plan.invocation, program.directory, work.about_to)
            descriptors = self._open_streams(work, local, plan.streams)
            if program.verbose:
                self._say_placement(local, descriptors[2], plan.cpus)
            work.about_to("run", path)
            task = Spawn(
                path,
                plan.invocation,
                descriptors,
                program.directory,
                program.inheritance,
                plan.cpus,
                cgroup=self._cgroup,
                has_terminal=plan.has_terminal,
            )
            if plan.interpreter and (pid := plan.interpreter.fork(work, task)):
                return pid
            return self._account.spawn(task, placement.node.all_cpus)
        except OSError as error:
            raise self._cannot_run(local, plan, error) from None
        finally:
            if self._input >= 0:
                fd, self._input = self._input, -1
                os.close(fd)

    def _open_streams(self, work: Work, local: int, streams: Streams) -> tuple[int, ...]:
        descriptors = []
        for stream in streams:
            try:
                descriptors.append(self._open(work, stream) if isinstance(stream, File) else stream)
            except OSError as error:
                assert isinstance(stream, File)
                task = self._placement.task_name(local)
                note = f"{task}: cannot open {stream.name}: {error.strerror}"
                raise StartError(note, transient=error.errno in SHORTAGES) from None
        return tuple(descriptors)

    def _open(self, work: Work, file: File) -> int:
        """Returns the descriptor for the task."""
        if not file.flags & os.O_WRONLY:
            work.about_to("open", file.path)
            self._input = self._account.open(file.path, file.flags)
            if file.path not in self._inputs:
                self._inputs.add(file.path)
                await_writer(work, self._input)
            return self._input
        fd = self._open_output(work, file)
        if file.writer is None:
            return fd
        if not file.writer.pid:
            cat = file.writer.describe(fd, self._placement.tag)
            file.writer.pid = spawn(cat, self._placement.node.all_cpus)
        return file.pipe

    def _open_output(self, work: Work, file: File) -> int:
        if file.path not in self._outputs:
            if self._placement.program.makes_folders:
                work.about_to("make", folder := os.path.dirname(file.path))
                self._account.make_folders(folder)
            work.about_to("open", file.path)
            self._outputs[file.path] = open_for_reader(work, self._account, file.path, file.flags)
        return self._outputs[file.path]

    def _write_error(self, work: Work, streams: Sequence[int | File], note: str) -> None:
        """The output is emptied too, or an earlier run's would pass for this one's."""
        for stream, line in zip(streams[1:3], ("", f"headrace: {note}\n"), strict=True):
            with contextlib.suppress(OSError, AbandonedError):
                if isinstance(stream, File):
                    work.about_to("open", stream.path)
                    if (fd := self._outputs.get(stream.path)) is None:  # with no wait for a reader
                        fd = self._account.open(stream.path, stream.flags)
                        self._outputs[stream.path] = fd
                    work.about_to("write to", stream.path)
                    os.write(fd, to_bytes(line))

    def _cannot_run(self, local: int, plan: TaskPlan, error: OSError) -> StartError:
        name = os.fsdecode(plan.invocation.arguments[0])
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
