"""Writes to a job's file what has passed through the agent, by way of a `cat`.

A thread would not do. It could not be killed, and each task that started meanwhile would inherit
the file's descriptor and have to close it, which on NFS waits for the server.
"""

import contextlib
import errno
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable

from headrace.agent.launch.invocation import Environment, Invocation
from headrace.agent.launch.spawn import TAG_VARIABLE, Spawn, find_program
from headrace.agent.workers import STALL_SECONDS
from headrace.system.reactor import WRITE, Reactor, Timer


class FileWriter:
    def __init__(self, reactor: Reactor, by_lines: bool, on_change: Callable[[], None]) -> None:
        """`on_change` is called when it stalls, and when it has caught up."""
        self._reactor = reactor
        self._by_lines = by_lines
        self._on_change = on_change
        source, self._pipe = os.pipe()
        try:
            self._complaints, stderr = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        except OSError:
            os.close(source)
            os.close(self._pipe)
            raise
        os.set_blocking(self._pipe, False)
        self.its_ends = source, stderr  # for the caller to close, once it has been started
        self.pid = 0
        self.stalled = self._closing = False
        self._blocks: deque[bytes] = deque()
        self._offset = 0  # into the first block
        self._moved_at = 0.0
        self._timer: Timer | None = None

    @property
    def backed_up(self) -> bool:
        return bool(self._blocks)

    def describe(self, file: int, tag: bytes) -> Spawn:
        variables = {b"PATH": os.defpath.encode() + b":" + os.environb.get(b"PATH", b"")}
        cat = Invocation([b"cat"], Environment(variables), {TAG_VARIABLE: tag})
        return Spawn(find_program(cat), cat, (self.its_ends[0], file, self.its_ends[1]))

    def write(self, data: bytes) -> None:
        if data and self._pipe >= 0:
            self._blocks.append(data)
            if len(self._blocks) == 1 and not self._send():
                self._reactor.watch(self._pipe, self._resume, WRITE)
                self._watch_for_stall()

    def close(self) -> None:
        """The process ends once it has written everything."""
        self._closing = True
        if not self._blocks:
            self._close_pipe()
            self._moved_at = time.monotonic()
        self._watch_for_stall()

    def ended(self, status: int) -> str:
        """Returns why the file could not be written, if so."""
        self.pid, complaint = 0, b""
        with contextlib.suppress(OSError):
            complaint = os.read(self._complaints, 1024) if status else b""
        self.abandon()
        self._on_change()
        if not os.WIFSIGNALED(status):
            return complaint.decode(errors="replace").rpartition(": ")[2].strip()
        if (number := os.WTERMSIG(status)) == signal.SIGPIPE:
            return os.strerror(errno.EPIPE)
        return signal.strsignal(number) or f"signal {number}"

    def abandon(self) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.pid, self.stalled = 0, False
        self._close_pipe()
        if self._timer:
            self._timer.cancel()
        if self._complaints >= 0:
            os.close(self._complaints)
            self._complaints = -1

    def _send(self) -> bool:
        """Returns whether nothing is left."""
        try:
            while self._blocks:
                block, start = self._blocks[0], self._offset
                stop = len(block)
                if self._by_lines:
                    # A pipe never splits this much, so others who append cannot break a line.
                    limit = start + select.PIPE_BUF
                    stop = (
                        block.rfind(b"\n", start, limit) + 1 or block.find(b"\n", limit) + 1 or stop
                    )
                self._offset += os.write(self._pipe, memoryview(block)[start:stop])
                self._moved_at = time.monotonic()
                if self._offset == len(block):
                    self._blocks.popleft()
                    self._offset = 0
        except BlockingIOError:
            return False
        except OSError:  # the process has ended, and its status will say why
            self._close_pipe()
        return True

    def _resume(self) -> None:
        caught_up = self._send()
        if caught_up:
            self._close_pipe() if self._closing else self._reactor.unwatch(self._pipe)
        if caught_up or self.stalled:
            self.stalled = False
            self._watch_for_stall()
            self._on_change()

    def _watch_for_stall(self) -> None:
        if self._timer and self._timer.callback:
            return
        if self._blocks or (self._closing and self.pid):
            self._timer = self._reactor.after(STALL_SECONDS, self._check)

    def _check(self) -> None:
        waits = self._blocks or self._closing
        if waits and time.monotonic() - self._moved_at >= STALL_SECONDS:
            self.stalled = True
            self._on_change()
        else:
            self._watch_for_stall()

    def _close_pipe(self) -> None:
        self._blocks.clear()
        if self._pipe >= 0:
            self._reactor.unwatch(self._pipe)
            os.close(self._pipe)
            self._pipe = -1
