"""Prologs and epilogs. One that outlasts its time is killed and reported, but never waited for."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Callable

from headrace.agent.launch.invocation import Environment, Invocation
from headrace.agent.launch.spawn import TAG_VARIABLE, Spawn, find_program
from headrace.agent.link.connection import Link
from headrace.agent.node import Node
from headrace.formats import duration
from headrace.formats.jobid import JobID
from headrace.formats.text import printable, to_bytes
from headrace.model.job.outcome import describe_end, exit_code_of
from headrace.model.orders import RunScript, ScriptEnded
from headrace.system.limits import SHORTAGES
from headrace.system.reactor import Reactor, Timer
from headrace.system.variables import revealed

_TAIL_BYTES = 200
_RETRY_SECONDS = 0.25
_NEVER_STARTED = "was still waiting for a process or a descriptor when its agent stopped"


class _Script:
    def __init__(self, order: RunScript, pid: int, output: int, limit: Timer) -> None:
        self.order, self.pid, self.output, self.limit = order, pid, output, limit
        self.on_end: Callable[[], None] | None = None  # called in the place of its report


class Scripts:
    def __init__(
        self, reactor: Reactor, link: Link, node: Node, start: Callable[[Spawn], int]
    ) -> None:
        self._start_process = start
        self._reactor = reactor
        self._link = link
        self._node = node
        self._by_attempt: dict[tuple[int, int], _Script] = {}
        self.by_pid: dict[int, _Script] = {}
        self._unstarted: dict[
            tuple[int, int], tuple[RunScript, Timer]
        ] = {}  # until a shortage passes

    def run(self, order: RunScript) -> None:
        key = order.job, order.attempt
        under_way = key in self._by_attempt or key in self._unstarted
        if under_way or self._link.outbox.has_ended(*key, order.kind):
            return
        if not order.command:  # the configuration has changed since the job began
            self._report(order, 0, "")
            return
        self._start(order, time.monotonic() + self._node.config.script_timeout_seconds)

    def _start(self, order: RunScript, give_up_at: float) -> None:
        """Retries during a shortage, since reporting a failure would drain the node."""
        key, output = (order.job, order.attempt), -1
        self._unstarted.pop(key, None)
        try:
            output = _unnamed_file()
            pid = self._spawn(order, output)
        except OSError as error:
            if output >= 0:
                os.close(output)
            note = f"could not start {order.command[0]}: {error.strerror}"
            if error.errno in SHORTAGES and time.monotonic() < give_up_at:
                retry = self._reactor.after(_RETRY_SECONDS, lambda: self._start(order, give_up_at))
                self._unstarted[key] = order, retry
            else:
                self._report(order, 127 << 8, note)
            return
        seconds = self._node.config.script_timeout_seconds
        note = f"ran past the script-timeout of {duration.encode(seconds)}"
        limit = self._reactor.after(seconds, lambda: self._give_up(self.by_pid[pid], note))
        self._by_attempt[key] = self.by_pid[pid] = _Script(order, pid, output, limit)

    def interrupt(self, key: tuple[int, int], then: Callable[[], None]) -> bool:
        """Kills the attempt's script after the grace period. Returns whether it has one.

        A prolog also gets SIGTERM now. That is no failure, so `then` is called and none reported.
        """
        if key in self._unstarted:
            order = self._abandon(key)
            if order.kind == "prolog":
                then()
            else:
                self._report(order, 127 << 8, _NEVER_STARTED)
            return True
        if (script := self._by_attempt.get(key)) is None:
            return False
        if script.order.kind == "prolog":
            script.on_end = then
            _signal(script.pid, signal.SIGTERM)

        def give_up() -> None:
            if self._by_attempt.get(key) is script:
                self._give_up(script, "was cut short by a shutdown")

        self._reactor.after(self._node.config.kill_grace_seconds, give_up)
        return True

    def kill_all(self) -> None:
        for key in list(self._unstarted):
            self._report(self._abandon(key), 127 << 8, _NEVER_STARTED)
        for script in list(self._by_attempt.values()):
            self._give_up(script, "was cut short when its agent stopped")

    def reaped(self, pid: int, status: int) -> bool:
        if (script := self.by_pid.pop(pid, None)) and script in self._by_attempt.values():
            status = exit_code_of(os.waitstatus_to_exitcode(status)) << 8
            self._end(script, status, describe_end(None, status))
        return script is not None

    def _spawn(self, order: RunScript, output: int) -> int:
        inherited = revealed(os.environ)  # in a nested instance, its job's
        environment = {os.fsencode(k): os.fsencode(v) for k, v in inherited.items()} | {
            b"FLUX_JOB_ID": JobID(order.job).f58plain.encode(),
            b"FLUX_JOB_USERID": b"%d" % order.userid,
            b"HEADRACE_URI": to_bytes(self._node.uri),
            b"HEADRACE_NODE_RANK": b"%d" % self._node.rank,
            b"HEADRACE_ATTEMPT": b"%d" % order.attempt_number,
            TAG_VARIABLE: self._node.tag(f"{self._link.identity.incarnation}.{order.kind}"),
        }
        with open(os.devnull, "rb") as null:
            script = Invocation(list(map(to_bytes, order.command)), Environment(environment), {})
            streams = null.fileno(), output, output
            os.chdir("/")
            return self._start_process(Spawn(find_program(script), script, streams))

    def _abandon(self, key: tuple[int, int]) -> RunScript:
        order, retry = self._unstarted.pop(key)
        retry.cancel()
        return order

    def _give_up(self, script: _Script, note: str) -> None:
        self._end(script, (128 + signal.SIGKILL) << 8, note)

    def _end(self, script: _Script, status: int, note: str) -> None:
        del self._by_attempt[script.order.job, script.order.attempt]
        script.limit.cancel()
        if status:  # one that succeeds may leave a daemon behind on purpose
            _signal(script.pid, signal.SIGKILL)
        start = max(0, os.fstat(script.output).st_size - _TAIL_BYTES)
        lines = os.pread(script.output, _TAIL_BYTES, start).decode(errors="replace").split("\n")
        os.close(script.output)
        if last := next((line.strip() for line in reversed(lines) if line.strip()), ""):
            note += f": {last}"
        if script.on_end:
            script.on_end()
        else:
            self._report(script.order, status, note)

    def _report(self, order: RunScript, status: int, note: str) -> None:
        note = printable(note) if status else ""
        self._link.report(
            ScriptEnded(order.job, order.attempt, time.time(), order.kind, status, note)
        )


def _unnamed_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _signal(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
