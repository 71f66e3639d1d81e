"""Pipes from and to tasks."""

import contextlib
import fcntl
import os
from collections import deque
from collections.abc import Callable
from functools import partial

from headrace.system.reactor import WRITE, Reactor

_READ_BYTES = 2**18
_DEFAULT_PIPE_BYTES = 2**16

Sink = Callable[[bytes], None]


class OutputPipes:
    """Every pipe that the agent reads. While paused, tasks that print much have to wait."""

    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._sinks: dict[int, Sink] = {}
        self._paused = False
        self._held: set[int] = set()

    def adopt(self, reader: int, sink: Sink) -> None:
        os.set_blocking(reader, False)
        self._sinks[reader] = sink
        if not self._paused:
            self._reactor.watch(reader, partial(self._read, reader))

    def close(self, reader: int) -> None:
        """Passes on what is left, without waiting for a writer that may never close its end."""
        reads = 8  # no pipe holds more than this
        while reads and self._read(reader):
            reads -= 1
        self._reactor.unwatch(reader)
        del self._sinks[reader]
        self._held.discard(reader)
        os.close(reader)

    def hold(self, reader: int) -> None:
        """Pauses this pipe alone, until `release`."""
        self._held.add(reader)
        self._reactor.unwatch(reader)

    def release(self, reader: int) -> None:
        if reader in self._held:
            self._held.remove(reader)
            if not self._paused:
                self._reactor.watch(reader, partial(self._read, reader))

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            for reader in self._sinks.keys() - self._held:
                if paused:
                    self._reactor.unwatch(reader)
                else:
                    self._reactor.watch(reader, partial(self._read, reader))

    def _read(self, reader: int) -> bool:
        try:
            data = os.read(reader, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # a terminal gives EIO once its other end is closed
            data = b""
        if not data:
            self._reactor.unwatch(reader)
            return False
        if len(data) == _DEFAULT_PIPE_BYTES:
            _enlarge(reader)
        self._sinks[reader](data)
        return True


class InputPipe:
    """A task's standard input. It stays open until someone sends end-of-file."""

    def __init__(self, reactor: Reactor, writer: int, on_progress: Callable[[], None]) -> None:
        self._reactor = reactor
        self._writer: int | None = writer
        self._on_progress = on_progress
        self._chunks: deque[memoryview] = deque()
        self._eof = False
        self.waiting_bytes = 0

    def feed(self, data: bytes, eof: bool) -> None:
        if self._writer is None or self._eof:
            return
        if data:
            self._chunks.append(memoryview(data))
            self.waiting_bytes += len(data)
        if len(data) > _DEFAULT_PIPE_BYTES:
            _enlarge(self._writer)
        self._eof = eof
        os.set_blocking(self._writer, False)
        self._reactor.watch(self._writer, self._write, WRITE)

    def close(self) -> None:
        if self._writer is not None:
            self._reactor.unwatch(self._writer)
            os.close(self._writer)
            self._writer, self.waiting_bytes = None, 0
            self._chunks.clear()

    def _write(self) -> None:
        assert self._writer is not None
        try:
            while self._chunks:
                written = os.write(self._writer, self._chunks[0])
                self.waiting_bytes -= written
                if rest := self._chunks.popleft()[written:]:
                    self._chunks.appendleft(rest)
            self._reactor.unwatch(self._writer)
            if self._eof:
                self.close()
        except BlockingIOError:
            pass
        except OSError:
            self.close()
        self._on_progress()


def _enlarge(fd: int) -> None:
    with contextlib.suppress(OSError):  # past the user's quota of pipe memory
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _READ_BYTES)
