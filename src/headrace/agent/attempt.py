"""One attempt of a job on this node, from its launch until its last process is gone.

The supervisor calls `start`, then `reaped` for each process that ends, then `wind_up` until that
is done, then `finish`, which frees everything and returns the one `Exited` report. In between,
`terminate` signals the tasks, and `kill` follows after the grace. Only the first cause of failure
is reported.

The start and the winding up may wait on a file for ever. Once the attempt has been told to end, it
gives up such a wait.
"""

import contextlib
import logging
import math
import os
import signal
import time
from collections.abc import Callable, Iterable
from functools import partial
from resource import struct_rusage
from typing import NamedTuple

from headrace.agent.io.pipes import OutputPipes
from headrace.agent.io.stdio import Stdio
from headrace.agent.launch.cgroups import MemoryGroup
from headrace.agent.launch.nest import Nest
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.preparation import Preparation
from headrace.agent.launch.spawn import rebind_sessions
from headrace.agent.launch.starter import Starter, StartError
from headrace.agent.launch.tmpdirs import TmpDirs
from headrace.agent.link.connection import Link
from headrace.agent.mpi.service import MpiService
from headrace.agent.suspension import Suspension
from headrace.agent.time_limit import TimeLimit
from headrace.agent.waits import FileWait
from headrace.agent.workers import Work, Workers
from headrace.config.settings import OPEN_NEST_SIGNAL
from headrace.formats.duration import to_microseconds
from headrace.formats.sizes import encode_size
from headrace.formats.text import printable
from headrace.model.job.outcome import ALLOCATION_END, describe_end, exit_code_of
from headrace.model.orders import (
    AboutAttempt,
    Exited,
    FileStamps,
    FirstExit,
    Output,
    Raised,
    Rebind,
    Stuck,
)
from headrace.system.reactor import Reactor, Timer

# After the tasks end by themselves, a `tee` or `gzip` that they fed has this long to finish.
_STRAY_LINGER_SECONDS = 0.2

log = logging.getLogger(__name__)

_Findings = tuple[str, list[str], Output | None]  # a missing file, stamps and the end of stderr


class Services(NamedTuple):
    reactor: Reactor
    link: Link
    pipes: OutputPipes
    tmpdirs: TmpDirs
    workers: Workers
    request_sweep: Callable[[], None]
    on_started: Callable[["Attempt"], None]  # after `start`, and after a nest's late opening


def blame(error: Exception, doing: str, host: str) -> str:
    """The note for an error that nothing expected, which fails the one job that met it."""
    log.error("could not %s a job", doing, exc_info=error)
    return f"its agent on {host} could not {doing} it: {type(error).__name__}: {error}"


class Attempt:
    def __init__(self, services: Services, placement: Placement) -> None:
        self._services = services
        self._placement = placement
        self.launch = launch = placement.launch
        self.key = launch.job, launch.attempt
        self.tag = placement.tag
        self.stdio = Stdio(
            services.reactor, services.link, services.pipes, placement, self._check_stall
        )
        self.tasks: set[int] = set()  # the pids of those that have not been reaped
        self.sessions: dict[int, int] = {}  # each task's pid, to its local rank
        self._worst_task = 0
        self.cpus: set[int] = set()
        self.ending_signal = 0  # once it is being ended, the signal for its tasks and strays
        self.task_count = len(placement.tasks)
        self.may_wait = True  # for a shortage to pass, rather than fail
        self.shortage = ""  # what kept its first task from starting, if it may try again
        self.starting = False
        self.deferred: list[AboutAttempt] = []  # orders that need its tasks, until it has started
        self.wait = FileWait(services.link, services.workers, self.key)
        self._starter: Starter | None = None
        self._missing = ""
        self._stamps = FileStamps([], [])
        self.began = 0.0
        self._exit_code = self._max_rss = 0
        self.cpu_time = 0.0  # of the processes that have been reaped
        self._limit: TimeLimit | None = None
        self._suspension: Suspension | None = None
        self._kill: Timer | None = None
        self._stuck: Timer | None = None
        self._one_has_ended = self._interrupted = self._start_failed = False
        self._told_to_end = self._out_of_grace = self._drained = self._inspected = False
        self._signals_due: list[int] = []  # once it has started
        self._kill_at = math.inf
        self.mpi: MpiService | None = None
        if placement.speaks_pmi and placement.tasks:
            parts = services.reactor, services.link, services.workers
            self.mpi = MpiService(*parts, placement, self._fail_by_mpi)
        self._nest: Nest | None = None
        if placement.nest_directory:
            self._nest = Nest(services.reactor, placement, self._on_nest_wanted)
        self._preparation = Preparation(placement, self.stdio, self.mpi, self._nest)

    def start(self) -> None:
        """Nothing is held before this, so an attempt that never starts needs no cleaning up."""
        self.began = time.monotonic()
        if self.launch.duration:
            self.set_duration(self.launch.duration)
        self.starting = True
        if self._preparation.must_find_guest():
            self.wait.begin(self._preparation.find_guest, self._start_tasks, self._check_stall)
        else:
            self._start_tasks(None)

    @property
    def stalled(self) -> bool:
        return bool(self.wait.activity)

    @property
    def was_stopped(self) -> bool:
        """Whether it was told to end, or failed for another reason than its exit code."""
        return self._told_to_end

    @property
    def writer_pids(self) -> list[int]:
        return [writer.pid for writer in self.stdio.file_writers.values() if writer.pid]

    @property
    def memory_group(self) -> MemoryGroup | None:
        return self._preparation.memory

    @property
    def is_held_to_memory(self) -> bool:
        return self._placement.program.is_held_to_memory

    @property
    def first_task(self) -> int:
        return self._placement.rank(0)

    def for_another_try(self) -> "Attempt":
        """Frees what this one holds, and returns a copy that has not been started."""
        self.stdio.close()
        self.finish()
        return Attempt(self._services, self._placement)

    def set_duration(self, seconds: float) -> None:
        if self._limit is None:
            warning, reactor = self._placement.program.warning, self._services.reactor
            notice = warning[1] if warning else None
            self._limit = TimeLimit(reactor, self.began, notice, self._warn, self._time_out)
        self._limit.set(seconds)

    @property
    def is_suspended(self) -> bool:
        return self._suspension is not None and self._suspension.since is not None

    def suspend(self, strays: Callable[[], Iterable[int]]) -> None:
        if self.tasks and not self.ending_signal:
            self._suspension = self._suspension or Suspension(self._placement)
            self._suspension.begin(lambda: (*self.tasks, *strays()))
            if self._limit:
                self._limit.pause()

    def resume(self) -> None:
        if self._suspension:
            self._suspension.end()
        if self._limit:
            self._limit.go_on()

    def signal(self, number: int) -> None:
        if self.starting:
            self._signals_due.append(number)
        elif number == signal.SIGCONT and self.is_suspended:
            return
        elif self._nest and number == OPEN_NEST_SIGNAL:
            self._nest.want()
        elif self._nest:
            self._nest.signal(self.tasks, number)
        else:
            for pid in self.tasks:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, number)
        if number == signal.SIGKILL:  # which a frozen process would not act on
            self.resume()

    def terminate(self, number: int, grace: float | None = None) -> None:
        """A second order may shorten the grace, as when a job is canceled while it checkpoints."""
        self._told_to_end = True
        if not self.ending_signal:
            self.ending_signal, self._interrupted = number, bool(self.tasks)
            self.signal(number)
            self.resume()
            self.signal(signal.SIGCONT)  # a stopped task could not act on it
        self._kill_after(self._placement.node.config.kill_grace_seconds if grace is None else grace)
        self._check_stall()

    def rebind(self, order: Rebind) -> None:
        launch, node = self.launch, self._placement.node
        launch.cores, launch.gpus, launch.memory = order.cores, order.gpus, order.memory
        launch.gpu_shares = order.gpu_shares
        if memory := self._preparation.memory:
            with contextlib.suppress(OSError):  # it uses more already, so the old limit stays
                memory.set_limit(order.memory)
        bound = {pid: self._placement.cpus(local) for pid, local in self.sessions.items()}
        self.cpus = set().union(*(cpus or node.all_cpus for cpus in bound.values()))
        rebind_sessions({pid: cpus for pid, cpus in bound.items() if cpus})

    def cut_off(self) -> None:
        """The allocation is ending. The tasks have their grace, or as much as it leaves them."""
        if (self.tasks or self.starting or self.stalled) and not self._told_to_end:
            report = Raised(*self.key, time.time(), ALLOCATION_END, "its allocation ended")
            self._services.link.report(report)
            self.terminate(signal.SIGTERM, self._placement.program.grace)

    def stop(self) -> None:
        """Ends it with no grace."""
        self._told_to_end = True
        self.kill()

    def kill(self) -> None:
        self.ending_signal, self._kill_at = signal.SIGKILL, math.inf
        self._out_of_grace = self._told_to_end
        self.signal(signal.SIGKILL)
        self._check_stall()
        self._services.request_sweep()
        if self._stuck is None and not self._drained:
            self._stuck = self._services.reactor.after(
                self._placement.node.config.script_timeout_seconds,
                lambda: self._services.link.report(Stuck(*self.key, time.time())),
            )

    def reaped(self, pid: int, status: int, usage: struct_rusage) -> None:
        """A task, a stray or a file's writer has ended."""
        for path, writer in self.stdio.file_writers.items():
            if writer.pid == pid:
                if cause := writer.ended(status):
                    self.fail(f"cannot write {path}: {cause}")
                return
        self.cpu_time += usage.ru_utime + usage.ru_stime
        self._max_rss = max(self._max_rss, usage.ru_maxrss * 1024)
        if pid in self.tasks:
            self.tasks.remove(pid)
            code = exit_code_of(os.waitstatus_to_exitcode(status))
            if self._nest:
                self.check_cgroup()
                if failure := self._nest.reaped(pid, code):
                    self.fail(failure)
                if self.tasks:  # the script and the leader end as one task
                    return
                code = self._nest.exit_code
            # Tasks that we end because another could not start must not hide its code.
            if not self._start_failed and code > self._exit_code:
                self._exit_code, self._worst_task = code, self.sessions[pid]
            self.check_cgroup()
            if not self.ending_signal:
                self._task_ended(self.sessions[pid], code)
            if self.mpi and not self.tasks:
                self.mpi.close()  # its PMIx server would stay as a stray

    def wait_for_strays(self) -> None:
        if not self.ending_signal:
            self._kill_after(_STRAY_LINGER_SECONDS)

    def wind_up(self) -> bool:
        """Call when no process of the job is left. True once all is done with its files."""
        if not self._drained:
            self._drained = True
            if self._stuck:
                self._stuck.cancel()
            self.stdio.close()
        if self.stdio.file_writers and self.writer_pids:
            return False
        if not self._inspected:
            self._inspected = True
            failed = self.sessions and (self._exit_code or self.ending_signal)
            wants_tail = bool(failed) and self.stdio.has_stderr_file(self._worst_task)
            program = self._placement.program
            wants_files = program.stamped_outputs if self._exit_code else program.made_files
            if wants_tail or wants_files:
                inspect = partial(self._inspect, wants_tail)
                self.wait.begin(inspect, self._take_findings, self._check_stall)
        return self.wait.work is None

    def fail(self, note: str) -> None:
        self._raise("exec", note, signal.SIGTERM)

    def fail_for_memory(self, used: int, limit: int) -> None:
        """For a job that no cgroup holds to its limit."""
        sizes = f"{encode_size(used)} of memory on {self._placement.node.host}"
        note = f"it used {sizes}, and had asked for {encode_size(limit)}"
        self._raise("oom", note, signal.SIGTERM)

    def check_cgroup(self) -> None:
        """Fails the job if the kernel has killed any of its processes for lack of memory."""
        if (memory := self._preparation.memory) and memory.ran_out():
            limit = f"{encode_size(self.launch.memory)} on {self._placement.node.host}"
            self._raise("oom", f"it ran out of its memory, {limit}", signal.SIGTERM)

    def finish(self) -> Exited:
        self.stdio.discard()
        if self.mpi:
            self.mpi.close()
        if self._nest:
            self._nest.close()
        for timer in (self._limit, self._kill, self._stuck):
            if timer:
                timer.cancel()
        if memory := self._preparation.memory:
            self.check_cgroup()
            memory.remove()
        if self._suspension:
            self._suspension.close()
        self._services.tmpdirs.release(self._placement.tmpdir)
        status, cpu_time = self._exit_code << 8, to_microseconds(self.cpu_time)
        without_mpi = bool(self.mpi and not self.mpi.pmi.used and self.launch.nnodes > 1)
        return Exited(
            *self.key,
            time.time(),
            status,
            self._max_rss,
            cpu_time,
            self._missing,
            without_mpi,
            self._interrupted,
            files=self._stamps if self._stamps.needed or self._stamps.made else None,
        )

    def _start_tasks(self, lookup_error: Exception | None) -> None:
        try:
            if lookup_error:
                raise lookup_error
            self._starter = starter = self._preparation.prepare(self._services.tmpdirs)
        except Exception as error:
            self._end_start(error)
            return
        for plan in starter.plans:
            self.cpus |= plan.cpus or self._placement.node.all_cpus
        # The loop will hear of a lone task by its output or its exit.
        quiet = self.task_count == 1 and not (self.stdio.file_writers or self._nest)
        binding = frozenset(self.cpus)
        self.wait.begin(starter.start, self._end_start, self._check_stall, binding, quiet)

    def _end_start(self, error: Exception | None) -> None:
        self.starting = False
        self.stdio.close_task_ends()
        if self._starter:
            self.sessions = {pid: local for local, pid in enumerate(self._starter.pids[:])}
            self._stamps.needed = self._starter.input_stamps
            self.tasks, self._starter = set(self.sessions), None
        if error:
            self._fail_to_start(error)
        elif self._nest and self._nest.is_wanted and not self._told_to_end:
            self._open_nest(self._nest)
        self._services.on_started(self)
        self._interrupted |= self._told_to_end and bool(self.tasks)
        while self._signals_due:
            self.signal(self._signals_due.pop(0))

    def _on_nest_wanted(self) -> None:
        if self._nest and self.tasks and not self._nest.leader:
            self._open_nest(self._nest)
            self._services.on_started(self)

    def _open_nest(self, nest: Nest) -> None:
        if failure := nest.open(self._preparation.cgroup):
            self._exit_code = 1
            self.fail(failure)
        else:
            self.sessions[nest.leader] = 0
            self.tasks.add(nest.leader)

    def _fail_to_start(self, error: Exception) -> None:
        if not isinstance(error, StartError):
            error = StartError(blame(error, "start", self._placement.node.host))
        if error.transient and self.may_wait and not (self.sessions or self._told_to_end):
            self.shortage = printable(error.note)
        else:
            self._exit_code, self._start_failed = error.exit_code, True
            self.fail(error.note)

    def _inspect(self, wants_tail: bool, work: Work) -> _Findings:
        tail = self.stdio.read_stderr_tail(work, self._worst_task) if wants_tail else None
        outputs = self._placement.program.stamped_outputs
        stamps = self._preparation.account.stamps(outputs, work.about_to)
        return self._preparation.missing_file(work), stamps, tail

    def _take_findings(self, findings: _Findings | Exception) -> None:
        if isinstance(findings, Exception):
            self.fail(blame(findings, "finish", self._placement.node.host))
        else:
            self._missing, self._stamps.made, tail = findings
            if tail:
                self._services.link.report(tail, lazily=True)
        self._services.request_sweep()

    def _check_stall(self) -> None:
        """Reports what it waits on, or gives up the wait if it has been told to end."""
        self.wait.update(self.stdio.stalled_file)
        if self.wait.work:
            has_failed = self._drained and self._exit_code  # only its last words are awaited
            if self.wait.work.stalled and (self._told_to_end or has_failed):
                self._abandon_wait()
        elif self.stalled and self._out_of_grace:
            for writer in self.stdio.file_writers.values():
                writer.abandon()
            self._inspected = self._interrupted = True
            self._services.request_sweep()

    def _abandon_wait(self) -> None:
        starter, known = self._starter, len(self._starter.pids) if self._starter else 0
        ends = self.stdio.take_task_ends()

        def clean_up() -> None:
            for fd in ends:
                os.close(fd)
            for pid in starter.pids[known:] if starter else ():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)

        self.wait.abandon(clean_up)
        self._inspected = True
        self._interrupted |= self._told_to_end
        if self.starting:
            self._exit_code = 128 + self.ending_signal
            self._end_start(None)
        self._services.request_sweep()

    def _time_out(self) -> None:
        if self.tasks or self.wait.work or self.writer_pids:
            waiting = f" while it waited to {self.wait.activity}" if self.stalled else ""
            number = self._placement.program.limit_signal
            self._raise("timeout", f"resource allocation expired{waiting}", number)
            self.terminate(number)  # a grace to checkpoint in does not extend the limit

    def _warn(self) -> None:
        # In a nested instance only the first node runs the script; the others run node lenders.
        is_lender = self._placement.program.instance is not None and self.launch.node_index
        if (warning := self._placement.program.warning) and not is_lender:
            number = warning[0]
            if self._nest and self._placement.program.warns_only:
                self._nest.warn(self.tasks, number)
            else:
                self.signal(number)

    def _task_ended(self, local: int, code: int) -> None:
        program = self._placement.program
        if self.mpi:
            self.mpi.pmi.task_ended(local, code)
        if code and program.exit_on_error:
            note = f"{self._placement.task_name(local)} {describe_end(None, code << 8)}"
            self._raise("exec", note, signal.SIGTERM, code)
        if program.reports_first_exit and not self._one_has_ended:
            self._one_has_ended = True
            self._services.link.report(FirstExit(*self.key, time.time()))

    def _fail_by_mpi(self, note: str, code: int) -> None:
        self._raise("mpi", note, signal.SIGTERM, code)

    def _raise(self, kind: str, note: str, number: int, code: int = 0) -> None:
        if not self._told_to_end:
            report = Raised(*self.key, time.time(), kind, printable(note), code << 8)
            self._services.link.report(report)
            self.terminate(number)

    def _kill_after(self, seconds: float) -> None:
        if time.monotonic() + seconds < self._kill_at:
            if self._kill:
                self._kill.cancel()
            self._kill_at = time.monotonic() + seconds
            self._kill = self._services.reactor.after(seconds, self.kill)
