"""One attempt of a job on this node, from its launch until its last process is gone.

The supervisor calls `start`, then `reaped` for each process that ends, then `finish`, which frees
everything and returns the one `Exited` report. In between, `terminate` signals the tasks, and
`kill` follows after the grace. Only the first cause of failure is reported.
"""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable
from resource import struct_rusage
from typing import NamedTuple

from headrace.agent.io.pipes import OutputPipes
from headrace.agent.io.stdio import Stdio
from headrace.agent.launch.launchers import Launchers
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.preparation import Preparation, StartError
from headrace.agent.launch.spawn import Spawn, rebind_sessions
from headrace.agent.launch.tmpdirs import TmpDirs
from headrace.agent.link.connection import Link
from headrace.agent.mpi.pmi import Pmi
from headrace.formats.duration import to_microseconds
from headrace.formats.sizes import encode_size
from headrace.formats.text import printable
from headrace.model.job.outcome import describe_end, exit_code_of
from headrace.model.orders import Exited, FirstExit, Raised, Rebind, Stuck
from headrace.system.reactor import Reactor, Timer

# After the tasks end by themselves, a `tee` or `gzip` that they fed has this long to finish.
_STRAY_LINGER_SECONDS = 0.2


class Services(NamedTuple):
    reactor: Reactor
    link: Link
    pipes: OutputPipes
    tmpdirs: TmpDirs
    launchers: Launchers
    request_sweep: Callable[[], None]
    on_started: Callable[["Attempt"], None]  # once `start` has succeeded or failed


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
        self.ending_signal = 0  # once it is being ended, the signal for its tasks and strays
        self.task_count = len(placement.tasks)
        self.may_wait = True  # for a shortage to pass, rather than fail
        self.shortage = ""  # what kept its first task from starting, if it may try again
        self._began = 0.0
        self._exit_code = self._max_rss = 0
        self._cpu_time = 0.0
        self._limit: Timer | None = None
        self._kill: Timer | None = None
        self._stuck: Timer | None = None
        self._warning: Timer | None = None
        self._starting = self._warned = self._one_has_ended = self._interrupted = False
        self._kill_at = math.inf
        pmi = placement.speaks_pmi and placement.tasks
        self.pmi = (
            Pmi(services.reactor, services.link, placement, self._fail_by_mpi) if pmi else None
        )
        self._preparation = Preparation(placement, self.stdio, self.pmi)

    def start(self) -> None:
        """Nothing is held before this, so an attempt that never starts needs no cleaning up."""
        self._began = time.monotonic()
        if self.launch.duration:
            self.set_duration(self.launch.duration)
        try:
            self._preparation.set_up(self._services.tmpdirs)
            if self.task_count == 1:
                task = self._describe_task(0)
                self._starting = True
                self._services.launchers.start_soon(task, self._finish_starting)
                return
            for local in range(self.task_count):
                self._start_task(local)
        except StartError as error:
            self._fail_to_start(error)
        self._services.on_started(self)

    def await_start(self) -> None:
        """Waits for the launcher thread, so that `tasks` and `sessions` are complete."""
        if self._starting:
            self._services.launchers.collect(until=lambda: not self._starting)

    @property
    def first_task(self) -> int:
        return self._placement.rank(0)

    def for_another_try(self) -> "Attempt":
        """Frees what this one holds, and returns a copy that has not been started."""
        self.finish()
        return Attempt(self._services, self._placement)

    def set_duration(self, seconds: float) -> None:
        for timer in (self._limit, self._warning):
            if timer:
                timer.cancel()
        if seconds:
            left, reactor = self._began + seconds - time.monotonic(), self._services.reactor
            self._limit = reactor.after(left, self._time_out)
            if warning := self._placement.program.warning:
                self._warned &= left <= warning[1]  # warn again if the limit was extended
                self._warning = reactor.after(left - warning[1], lambda: self._warn(warning[0]))

    def signal(self, number: int) -> None:
        self.await_start()
        for pid in self.tasks:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, number)

    def terminate(self, number: int, grace: float | None = None) -> None:
        """A second order may shorten the grace, as when a job is canceled while it checkpoints."""
        self.await_start()
        if not self.ending_signal:
            self.ending_signal, self._interrupted = number, bool(self.tasks)
            self.signal(number)
            self.signal(signal.SIGCONT)  # a stopped task could not act on it
        self._kill_after(self._placement.node.config.kill_grace_seconds if grace is None else grace)

    def rebind(self, order: Rebind) -> None:
        launch, node = self.launch, self._placement.node
        launch.cores, launch.gpus, launch.memory = order.cores, order.gpus, order.memory
        if memory := self._preparation.memory:
            with contextlib.suppress(OSError):  # it uses more already, so the old limit stays
                memory.set_limit(order.memory)
        bound = {pid: self._placement.cpus(local) for pid, local in self.sessions.items()}
        self.cpus = set().union(*(cpus or node.all_cpus for cpus in bound.values()))
        rebind_sessions({pid: cpus for pid, cpus in bound.items() if cpus})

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
            code = exit_code_of(os.waitstatus_to_exitcode(status))
            # Tasks that we end because another could not start must not hide its code.
            if len(self.sessions) == self.task_count and code > self._exit_code:
                self._exit_code, self._worst_task = code, self.sessions[pid]
            self._check_memory()
            if not self.ending_signal:
                self._task_ended(self.sessions[pid], code)

    def wait_for_strays(self) -> None:
        if not self.ending_signal:
            self._kill_after(_STRAY_LINGER_SECONDS)

    def finish(self) -> Exited:
        self.stdio.close()
        if self.pmi:
            self.pmi.close()
        for timer in filter(None, (self._limit, self._warning, self._kill, self._stuck)):
            timer.cancel()
        if memory := self._preparation.memory:
            self._check_memory()
            memory.remove()
        self._services.tmpdirs.release(self._placement.tmpdir)
        if self._exit_code or self.ending_signal:
            self.stdio.report_stderr_tail(self._worst_task)
        status, cpu_time = self._exit_code << 8, to_microseconds(self._cpu_time)
        without_mpi = bool(self.pmi and not self.pmi.used and self.launch.nnodes > 1)
        return Exited(
            *self.key,
            time.time(),
            status,
            self._max_rss,
            cpu_time,
            self._missing_file(),
            without_mpi,
            self._interrupted,
        )

    def _missing_file(self) -> str:
        for path in self._placement.program.made_files:
            if not self._preparation.account.test(os.path.exists, path):
                return path
        return ""

    def _check_memory(self) -> None:
        if (memory := self._preparation.memory) and memory.ran_out():
            limit = f"{encode_size(self.launch.memory)} on {self._placement.node.host}"
            note = f"it ran out of its memory, {limit}; ask for more with --mem"
            self._raise("oom", note, signal.SIGTERM)

    def _describe_task(self, local: int) -> Spawn:
        task = self._preparation.describe_task(local)
        self.cpus |= task.cpus or self._placement.node.all_cpus
        return task

    def _start_task(self, local: int) -> None:
        task = self._describe_task(local)
        try:
            self._add_task(self._services.launchers.start_now(task), local)
        except OSError as error:
            raise self._preparation.cannot_run(local, error) from None
        finally:
            self.stdio.close_task_ends()

    def _finish_starting(self, result: int | OSError) -> None:
        self._starting = False
        self.stdio.close_task_ends()
        if isinstance(result, OSError):
            self._fail_to_start(self._preparation.cannot_run(0, result))
        else:
            self._add_task(result, 0)
        self._services.on_started(self)

    def _add_task(self, pid: int, local: int) -> None:
        self.tasks.add(pid)
        self.sessions[pid] = local

    def _fail_to_start(self, error: StartError) -> None:
        if error.transient and self.may_wait and not self.sessions:
            self.shortage = printable(error.note)
        else:
            self._exit_code = error.exit_code
            self._fail(error.note)

    def _fail(self, note: str) -> None:
        self._raise("exec", note, signal.SIGTERM)

    def _time_out(self) -> None:
        self.await_start()
        if self.tasks:
            self._raise("timeout", "resource allocation expired", signal.SIGALRM)
            self.terminate(signal.SIGALRM)  # a grace to checkpoint in does not extend the limit

    def _warn(self, number: int) -> None:
        # In a nested instance only the first node runs the script; the others run node lenders.
        is_lender = self._placement.program.instance is not None and self.launch.node_index
        if not (self._warned or is_lender):
            self._warned = True
            self.signal(number)

    def _task_ended(self, local: int, code: int) -> None:
        program = self._placement.program
        if self.pmi:
            self.pmi.task_ended(local, code)
        if code and program.exit_on_error:
            note = f"{self._placement.task_name(local)} {describe_end(None, code << 8)}"
            self._raise("exec", note, signal.SIGTERM, code)
        if program.reports_first_exit and not self._one_has_ended:
            self._one_has_ended = True
            self._services.link.report(FirstExit(*self.key, time.time()))

    def _fail_by_mpi(self, local: int, when: str, code: int) -> None:
        ending = describe_end(None, code << 8) if code else "exited"
        what = f"{ending} {when}" if when else f"called MPI_Abort with code {code}"
        self._raise("mpi", f"{self._placement.task_name(local)} {what}", signal.SIGTERM, code or 1)

    def _raise(self, kind: str, note: str, number: int, code: int = 0) -> None:
        if not self.ending_signal:
            report = Raised(*self.key, time.time(), kind, printable(note), code << 8)
            self._services.link.report(report)
            self.terminate(number)

    def _kill_after(self, seconds: float) -> None:
        if time.monotonic() + seconds < self._kill_at:
            if self._kill:
                self._kill.cancel()
            self._kill_at = time.monotonic() + seconds
            self._kill = self._services.reactor.after(seconds, self.kill)
