"""Everything that runs on the node: it carries out orders, reaps children, and reports.

A launch goes from `_accept`, perhaps by way of the prefetch queue or a wait for a shortage, to
`Attempt.start` and `_started`. `_sweep` reports its exit once no process of it is left, and starts
the next prefetched job. A repeated launch is dropped, so an attempt starts at most once.
An error in making an attempt, or in carrying out an order about it, fails that attempt alone.
"""

import os
import signal
import time
from functools import partial
from resource import struct_rusage

from headrace.agent.attempt import Attempt, Services, blame
from headrace.agent.io.pipes import OutputPipes
from headrace.agent.io.reading import FileReads
from headrace.agent.launch.guests.launchers import Launchers
from headrace.agent.launch.interpreters import Interpreters
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.prefetch import Prefetch, Unstartable
from headrace.agent.launch.program import Program
from headrace.agent.launch.scripts import Scripts
from headrace.agent.launch.shortage import Shortage
from headrace.agent.launch.spawn import spawn
from headrace.agent.launch.strays import Strays
from headrace.agent.launch.tmpdirs import TmpDirs
from headrace.agent.link.connection import Link
from headrace.agent.measure.meter import Meter
from headrace.agent.mpi.service import MpiService
from headrace.agent.node import Node
from headrace.agent.workers import Workers
from headrace.formats import fastjson
from headrace.formats.text import printable
from headrace.model.job.outcome import exit_code_of
from headrace.model.orders import (
    DECLINED,
    FINAL_RETURN,
    AboutAttempt,
    Exited,
    PassOn,
    PrefetchedLaunch,
    Raised,
    Rebind,
    Recall,
    Resume,
    RunScript,
    SetDuration,
    Signal,
    Started,
    Suspend,
    Terminate,
)
from headrace.protocol.agent_messages import (
    Farewell,
    Feed,
    ForgetTemplates,
    InputTaken,
    Instruction,
    PastBarrier,
    ReadFile,
    Run,
)
from headrace.system.reactor import Reactor

_SIGNAL_SKEW_SECONDS = 1.0
_SWEEP_EVERY = 6  # prefetched jobs accepted, so that no core idles while a long batch is read


class Supervisor:
    def __init__(self, reactor: Reactor, link: Link, node: Node) -> None:
        self._node = node
        self._link = link
        self._strays = Strays()
        self._workers = Workers(reactor)
        incarnation = link.identity.incarnation
        node.interpreters = Interpreters(reactor, node, incarnation, self._ended_elsewhere)
        node.launchers = Launchers(reactor, node, incarnation, self._ended_elsewhere)
        self._services = Services(
            reactor,
            link,
            OutputPipes(reactor),
            TmpDirs(incarnation),
            self._workers,
            self.want_sweep,
            self._started,
        )
        self._programs: dict[int, Program | Exception] = {}
        self._attempts: dict[tuple[int, int], Attempt] = {}
        self._owners: dict[int, Attempt] = {}  # by task pid
        # Children that ended before their thread had told us whose they are.
        self._unclaimed: dict[int, tuple[int, struct_rusage]] = {}
        self._ending: dict[Attempt, None] = {}  # those with no task left, in order
        self._prefetch = Prefetch(link)
        self._reads = FileReads(link, node, self._workers)
        self._scripts = Scripts(reactor, link, node, spawn)
        self._shortage = Shortage(reactor, link, self._owners, self._try_to_start)
        running = self._attempts.values()
        self._meter = Meter(reactor, link, node, running, self._notice_strays, self._strays.of)
        self._sweep_wanted = self._leaving = False
        self._accepted = 0
        link.before_sending = self._before_sending
        link.on_welcome = self._welcomed

    @property
    def idle(self) -> bool:
        return not self._attempts

    def obey(self, instruction: Instruction) -> None:
        if not isinstance(instruction, Run):
            self._workers.collect()
        if isinstance(instruction, Run):
            self._accept(instruction)
        elif isinstance(instruction, Recall):
            self._prefetch.recall(instruction.token, instruction.jobs)
        elif isinstance(instruction, ForgetTemplates):
            self._programs.clear()
        elif isinstance(instruction, Farewell):
            self._prefetch.recall(FINAL_RETURN)
        elif isinstance(instruction, ReadFile):
            self._reads.answer(instruction, self._is_starting(instruction.job))
        elif isinstance(instruction, RunScript):
            if not self._leaving:
                self._scripts.run(instruction)
        else:
            self._steer(instruction)

    def _is_starting(self, job: int) -> bool:
        starting = (key for key, attempt in self._attempts.items() if attempt.starting)
        return any(key[0] == job for key in (*starting, *self._shortage.waiting))

    def _steer(self, instruction: AboutAttempt) -> None:
        key = instruction.job, instruction.attempt
        attempt, wait = self._attempts.get(key), self._shortage.waiting.get(key)
        if isinstance(instruction, PassOn):
            if holder := wait.attempt if wait else attempt:
                holder.launch.stream = instruction.stream
        elif attempt and attempt.starting:
            self._workers.hurry()
            if isinstance(instruction, Terminate | SetDuration):
                self._apply(instruction)
            else:
                attempt.deferred.append(instruction)
        elif wait:
            if isinstance(instruction, Terminate):
                self._cancel_waiting(wait.attempt, instruction.number)
            else:
                wait.instructions.append(instruction)
        else:
            self._apply(instruction)

    def want_sweep(self) -> None:
        self._sweep_wanted = True

    def catch_up(self) -> None:
        """Call at the end of each turn of the loop."""
        self._workers.collect()
        while self._sweep_wanted:
            self._sweep()
            self._workers.collect()
        if self._unclaimed and not self._workers.busy:
            self._unclaimed.clear()

    def resume_all(self) -> None:
        for attempt in self._attempts.values():
            attempt.resume()

    def pause_output(self, paused: bool) -> None:
        self._services.pipes.set_paused(paused)

    def stop_all(self, reason: str, with_allocation: bool = False) -> None:
        self._leaving = True
        self._scripts.kill_all()
        self._workers.hurry()
        self._workers.collect()
        for key, wait in list(self._shortage.waiting.items()):
            if key not in self._attempts:
                self._decline(key)
                self._cancel_waiting(wait.attempt, signal.SIGTERM)
        for attempt in list(self._attempts.values()):
            if with_allocation:
                attempt.cut_off()
                continue
            if attempt.tasks or attempt.starting or attempt.stalled:
                note = f"the agent on {self._node.host} stopped: {reason}"
                self._link.report(Raised(*attempt.key, time.time(), "exec", note))
            attempt.stop()

    def close(self) -> None:
        self._node.interpreters.close()
        self._node.launchers.close()
        self._services.tmpdirs.close()

    def _apply(self, instruction: AboutAttempt) -> None:
        key = instruction.job, instruction.attempt
        try:
            self._carry_out(key, instruction)
        except Exception as error:
            if key not in self._attempts:
                raise
            self._attempts[key].fail(blame(error, "steer", self._node.host))

    def _carry_out(self, key: tuple[int, int], instruction: AboutAttempt) -> None:
        match instruction, self._attempts.get(key):
            case Rebind() as order, Attempt() as attempt:
                attempt.rebind(order)
            case Terminate(number=number, grace=grace), Attempt() as attempt:
                self._reap()  # a task that has ended by itself was not interrupted
                attempt.terminate(number, grace)
                self.want_sweep()
            case Terminate(number=number), None:
                if not self._scripts.interrupt(key, lambda: self._never_launched(key, number)):
                    self._never_launched(key, number)
            case Signal(number=number), Attempt() as attempt:
                attempt.signal(number)
            case Suspend(), Attempt() as attempt:
                self._suspend(attempt)
            case Resume(), Attempt() as attempt:
                attempt.resume()
            case SetDuration(duration=seconds), Attempt() as attempt:
                attempt.set_duration(seconds)
            case PastBarrier() as barrier, Attempt(mpi=MpiService() as mpi):
                mpi.pmi.passed(barrier)
            case Feed() as feed, Attempt() as attempt:
                attempt.stdio.feed(feed)
            case Feed() as feed, None:
                self._link.send(InputTaken(feed.job, feed.sender, feed.number))

    def _suspend(self, attempt: Attempt) -> None:
        def strays() -> list[int]:
            self._notice_strays()
            return self._strays.of(attempt)

        attempt.suspend(strays)

    def _notice_strays(self) -> None:
        self._strays.notice((self._owners, self._scripts.by_pid), self._attempts.values())

    def _never_launched(self, key: tuple[int, int], number: int) -> None:
        if not self._link.outbox.has_ended(*key):
            self._link.report(
                Exited(*key, time.time(), (128 + number) << 8, 0, 0.0, interrupted=True)
            )

    def _accept(self, run: Run) -> None:
        launch = run.launch
        if run.jobspec is not None:
            try:
                self._programs[launch.template] = Program(fastjson.loads(run.jobspec), self._node)
            except Exception as error:
                self._programs[launch.template] = error
        key = launch.job, launch.attempt
        if (
            key in self._attempts
            or key in self._shortage.waiting
            or self._link.outbox.has_ended(*key)
        ):
            return
        if self._leaving and not isinstance(launch, PrefetchedLaunch):
            self._decline(key)
            self._never_launched(key, signal.SIGTERM)
            return
        attempt: Attempt | Unstartable
        try:
            if isinstance(program := self._programs[launch.template], Exception):
                raise program.with_traceback(None)
            placement = Placement(self._node, program, run, self._link.identity.incarnation)
            attempt, port = Attempt(self._services, placement), placement.port
        except Exception as error:
            attempt, port = Unstartable(launch, blame(error, "start", self._node.host)), 0
        if isinstance(launch, PrefetchedLaunch):
            self._prefetch.add(attempt)
            self._accepted += 1
            if self._accepted % _SWEEP_EVERY == 0:
                self._sweep()
        else:
            # The first node reports the port on which the tasks meet; the others wait for it.
            port = 0 if launch.node_index else port
            self._link.report(Started(*key, time.time(), port), lazily=not launch.awaited)
            self._start(attempt)

    def _start(self, attempt: Attempt | Unstartable) -> None:
        if isinstance(attempt, Unstartable):
            key = attempt.launch.job, attempt.launch.attempt
            self._link.report(Raised(*key, time.time(), "exec", printable(attempt.note)))
            self._link.report(Exited(*key, time.time(), 1 << 8, 0, 0.0))
            return
        self._try_to_start(attempt)

    def _try_to_start(self, attempt: Attempt) -> None:
        if cause := self._shortage.foresee(attempt):
            self._shortage.hold(attempt, cause)
        else:
            self._attempts[attempt.key] = attempt
            attempt.start()

    def _started(self, attempt: Attempt) -> None:
        if attempt.shortage:
            del self._attempts[attempt.key]
            self._shortage.hold(attempt.for_another_try(), attempt.shortage)
            self._shortage.waiting[attempt.key].instructions += attempt.deferred
            return
        for pid in (*attempt.tasks, *attempt.writer_pids):
            if pid in self._unclaimed and not _is_child(pid):
                attempt.reaped(pid, *self._unclaimed.pop(pid))
            else:
                self._owners[pid] = attempt
        if attempt.tasks:
            self._meter.started(attempt)
        else:
            self._ending[attempt] = None
            self.want_sweep()
        if attempt.key in self._shortage.waiting:
            self._end_wait(attempt)
        if attempt.is_suspended:  # a client has just had its instance started
            self._suspend(attempt)
        while attempt.deferred:
            self._apply(attempt.deferred.pop(0))

    def _cancel_waiting(self, attempt: Attempt, number: int) -> None:
        self._never_launched(attempt.key, number)
        self._end_wait(attempt)

    def _end_wait(self, attempt: Attempt) -> None:
        for instruction in self._shortage.release(attempt.key):
            self._apply(instruction)

    def _decline(self, key: tuple[int, int]) -> None:
        self._link.report(Raised(*key, time.time(), DECLINED, f"{self._node.host} was leaving"))

    def _before_sending(self) -> None:
        """Lets go of ended jobs' directories before their exits are known, once for a batch."""
        self._services.tmpdirs.set_aside()

    def _welcomed(self) -> None:
        self._meter.repeat()
        for wait in self._shortage.waiting.values():
            wait.attempt.launch.stream = 0
        for attempt in self._attempts.values():
            attempt.wait.repeat()
            attempt.launch.stream = 0  # a new manager counts its streams anew
            if attempt.mpi:
                attempt.mpi.pmi.repeat_barriers()

    def _sweep(self) -> None:
        """Reaps children, and finishes each attempt of which no process is left."""
        self._sweep_wanted = False
        self._reap()
        if self._ending:
            self._notice_strays()
        for attempt in list(self._ending):
            if not self._strays.clear(attempt):
                attempt.wait_for_strays()
            elif attempt.wind_up():
                del self._ending[attempt], self._attempts[attempt.key]
                if self._leaving:
                    attempt.launch.stream = 0
                if heir := self._prefetch.report_exit(attempt, self._meter.finish(attempt)):
                    self._start(heir)
                self._shortage.retry_soon()

    def _reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if not self._scripts.reaped(pid, status):
                self._ended(pid, status, usage)

    def _ended_elsewhere(self, pid: int, status: int, usage: struct_rusage) -> None:
        """A deputy has reaped a task."""
        self._ended(pid, status, usage)
        self.want_sweep()

    def _ended(self, pid: int, status: int, usage: struct_rusage) -> None:
        if pid not in self._owners:
            self._workers.collect()
        suspect = self._strays.reaped(pid)  # a task may have been taken for a stray
        if pid not in self._owners and self._workers.busy:
            self._unclaimed[pid] = status, usage
            self._workers.hurry()
        if attempt := self._owners.pop(pid, None if suspect and suspect.starting else suspect):
            if self._may_herald_the_end(attempt, pid, status):
                later = partial(self._reaped_late, attempt, pid, status, usage)
                self._services.reactor.after(_SIGNAL_SKEW_SECONDS, later)
            else:
                self._reaped(attempt, pid, status, usage)

    def _may_herald_the_end(self, attempt: Attempt, pid: int, status: int) -> bool:
        """A batch system that ends an allocation may signal the tasks before it signals us."""
        if not (status and self._node.in_allocation) or attempt.ending_signal:
            return False
        code = exit_code_of(os.waitstatus_to_exitcode(status))
        return pid in attempt.tasks and code - 128 in (signal.SIGTERM, signal.SIGKILL)

    def _reaped_late(self, attempt: Attempt, pid: int, status: int, usage: struct_rusage) -> None:
        self._reaped(attempt, pid, status, usage)
        self.want_sweep()

    def _reaped(self, attempt: Attempt, pid: int, status: int, usage: struct_rusage) -> None:
        attempt.reaped(pid, status, usage)
        if not attempt.tasks and self._attempts.get(attempt.key) is attempt:
            self._ending[attempt] = None


def _is_child(pid: int) -> bool:
    """So that an old exit is not taken for that of a new task with the same pid."""
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
