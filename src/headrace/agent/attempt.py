"""One attempt of a job on this node, from its launch to the report that all of it is gone."""

import contextlib
import errno
import os
import signal
import time
from collections.abc import Callable
from resource import struct_rusage
from typing import NamedTuple

from headrace.agent.cgroups import MemoryGroup
from headrace.agent.link import Link
from headrace.agent.pipes import OutputPipes
from headrace.agent.placement import Placement
from headrace.agent.spawn import spawn
from headrace.agent.stdio import Stdio
from headrace.agent.tmpdirs import TmpDirs
from headrace.core.orders import Exited, Raised, Stuck
from headrace.formats import idset
from headrace.formats.sizes import encode_size
from headrace.formats.text import printable, to_bytes
from headrace.system.reactor import Reactor, Timer

# After the tasks end by themselves, a `tee` or `gzip` that they fed has this long to finish.
_STRAY_LINGER_SECONDS = 0.2


class Services(NamedTuple):
    reactor: Reactor
    link: Link
    pipes: OutputPipes
    tmpdirs: TmpDirs
    request_sweep: Callable[[], None]


class _StartError(Exception):
    def __init__(self, note: str, exit_code: int = 1) -> None:
        self.note, self.exit_code = note, exit_code


class Attempt:
    def __init__(self, services: Services, placement: Placement) -> None:
        self._services = services
        self._placement = placement
        self.launch = launch = placement.launch
        self.key = launch.job, launch.attempt
        self.tag = placement.tag
        self.stdio = Stdio(services.reactor, services.link, services.pipes, placement, self._fail)
        self.tasks: set[int] = set()  # the pids of those that have not been reaped
        self.sessions: dict[int, int] = {}  # each task's pid, to its local rank
        self._worst_task = 0
        self.cpus: set[int] = set()
        self.ending_signal = 0  # what is left of the attempt gets this
        self._began = time.monotonic()
        self._exit_code = self._max_rss = 0
        self._cpu_time = 0.0
        self._limit: Timer | None = None
        self._kill: Timer | None = None
        self._stuck: Timer | None = None
        self._memory: MemoryGroup | None = None

    def start(self, command: list[str]) -> None:
        launch = self.launch
        self.set_duration(launch.duration)
        try:
            self._prepare()
            for local in range(len(self._placement.tasks)):
                self._start_task(command, local)
        except _StartError as error:
            self._exit_code = error.exit_code
            self._fail(error.note)
        finally:
            os.chdir("/")

    def set_duration(self, seconds: float) -> None:
        if self._limit:
            self._limit.cancel()
        if seconds:
            left = self._began + seconds - time.monotonic()
            self._limit = self._services.reactor.after(left, self._time_out)

    def signal(self, number: int) -> None:
        for pid in self.tasks:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, number)

    def terminate(self, number: int) -> None:
        if not self.ending_signal:
            self.ending_signal = number
            self.signal(number)
            self.signal(signal.SIGCONT)  # a stopped task could not act on it
            self._kill_after(self._placement.node.config.kill_grace_seconds)

    def kill(self) -> None:
        self.ending_signal = signal.SIGKILL
        self.signal(signal.SIGKILL)
        self._services.request_sweep()
        if self._stuck is None:
            self._stuck = self._services.reactor.after(
                self._placement.node.config.script_timeout_seconds,
                lambda: self._services.link.report(Stuck(*self.key, time.time())),
            )

    def reaped(self, pid: int, status: int, usage: struct_rusage) -> None:
        """A task or a stray has ended."""
        self._cpu_time += usage.ru_utime + usage.ru_stime
        self._max_rss = max(self._max_rss, usage.ru_maxrss * 1024)
        if pid in self.tasks:
            self.tasks.remove(pid)
            code = os.waitstatus_to_exitcode(status)
            # Tasks that we end because another could not start must not hide its code.
            code = code if code >= 0 else 128 - code
            if len(self.sessions) == len(self._placement.tasks) and code > self._exit_code:
                self._exit_code, self._worst_task = code, self.sessions[pid]
            self._check_memory()

    def wait_for_strays(self) -> None:
        self._kill_after(_STRAY_LINGER_SECONDS)

    def finish(self) -> Exited:
        self.stdio.close()
        for timer in (self._limit, self._kill, self._stuck):
            if timer:
                timer.cancel()
        if self._memory:
            self._check_memory()
            self._memory.remove()
        if self._placement.tmpdir:
            self._services.tmpdirs.release(self._placement.tmpdir)
        if self._exit_code or self.ending_signal:
            self.stdio.report_stderr_tail(self._worst_task)
        files = self._placement.program.made_files
        missing = next((path for path in files if not os.path.exists(path)), "")
        status, cpu_time = self._exit_code << 8, round(self._cpu_time, 6)
        return Exited(*self.key, time.time(), status, self._max_rss, cpu_time, missing)

    def _prepare(self) -> None:
        placement = self._placement
        try:
            os.chdir(to_bytes(placement.program.cwd))
        except OSError as error:
            where = f"{placement.program.cwd} on {placement.node.host}"
            raise _StartError(
                f"cannot enter the working directory {where}: {error.strerror}"
            ) from None
        try:
            placement.tmpdir = self._services.tmpdirs.acquire("{}.{}".format(*self.key))
            for name, mode, content in placement.program.files:
                with open(to_bytes(f"{placement.tmpdir}/{name}"), "wb") as file:
                    file.write(content)
                    os.fchmod(file.fileno(), mode)
        except OSError as error:
            raise _StartError(f"cannot set up the temporary directory: {error}") from None
        try:
            self._memory = placement.node.cgroups.limit(self.tag.decode(), self.launch.memory)
        except OSError as error:
            raise _StartError(f"cannot limit its memory: {error}") from None

    def _check_memory(self) -> None:
        if self._memory and self._memory.ran_out():
            limit = f"{encode_size(self.launch.memory)} on {self._placement.node.host}"
            note = f"it ran out of its memory, {limit}; ask for more with --mem"
            self._raise("oom", note, signal.SIGTERM)

    def _start_task(self, command: list[str], local: int) -> None:
        placement = self._placement
        arguments = placement.command(local, command)
        cpus = placement.cpus(local)
        try:
            descriptors = self.stdio.open_for(local)
        except OSError as error:
            what = os.fsdecode(error.filename) if error.filename else "a pipe"
            raise _StartError(
                f"{self._task(local)}: cannot open {what}: {error.strerror}"
            ) from None
        if cpus and not cpus <= placement.node.all_cpus:
            raise _StartError(f"cpu-affinity names CPUs {idset.encode(cpus)}, which are not ours")
        if placement.program.verbose:
            self._say_placement(local, descriptors[2], cpus)
        try:
            pid = spawn(
                arguments,
                placement.environment(local),
                descriptors,
                placement.program.limits,
                cpus,
                placement.node.all_cpus,
                {"cgroup": self._memory.procs} if self._memory else None,
            )
        except OSError as error:
            note = (
                f"{self._task(local)}: start failed: {os.fsdecode(arguments[0])}: {error.strerror}"
            )
            raise _StartError(note, 127 if error.errno == errno.ENOENT else 126) from None
        finally:
            self.stdio.close_task_ends()
        self.tasks.add(pid)
        self.sessions[pid] = local
        self.cpus |= cpus or placement.node.all_cpus

    def _task(self, local: int) -> str:
        return f"task {self._placement.rank(local)} (host {self._placement.node.host})"

    def _say_placement(self, local: int, stderr: int, cpus: frozenset[int] | None) -> None:
        bound = idset.encode(cpus) if cpus else "any"
        gpus = ",".join(self._placement.gpus(local)) or "none"
        with contextlib.suppress(OSError):
            os.write(stderr, f"headrace: {self._task(local)}: CPUs {bound}, GPUs {gpus}\n".encode())

    def _fail(self, note: str) -> None:
        self._raise("exec", note, signal.SIGTERM)

    def _time_out(self) -> None:
        if self.tasks:
            self._raise("timeout", "resource allocation expired", signal.SIGALRM)

    def _raise(self, kind: str, note: str, number: int) -> None:
        if not self.ending_signal:
            self._services.link.report(Raised(*self.key, time.time(), kind, printable(note)))
            self.terminate(number)

    def _kill_after(self, seconds: float) -> None:
        if self._kill is None:
            self._kill = self._services.reactor.after(seconds, self.kill)
