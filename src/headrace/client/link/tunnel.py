"""A local socket that leads to a manager on another host, for as long as it is needed.

The wire needs ZeroMQ, which a client may not have. So it is a process, `agent/link/tunnel.py`.
"""

import contextlib
import os
import subprocess
import threading
import weakref

from headrace.system.daemon import python_command


class Tunnel:
    def __init__(self, patience_seconds: float = 0) -> None:
        """With no patience it ends with its manager, whose successor may be on another host."""
        self._command = python_command("headrace.agent.link.tunnel", str(patience_seconds))
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._end: weakref.finalize[..., Tunnel] | None = None
        self._uri: str | None = None

    def open(self, ticket: bytes) -> str | None:
        """Its URI, or None if the ticket's manager does not answer."""
        with self._lock:
            if not (self._process and self._process.poll() is None):
                self.close()
                self._uri = self._start(ticket)
            return self._uri

    def close(self) -> None:
        with self._lock:
            if self._end:
                self._end()
            self._process = self._end = self._uri = None

    def _start(self, ticket: bytes) -> str | None:
        pipe = subprocess.PIPE
        process = subprocess.Popen(self._command, 0, stdin=pipe, stdout=pipe, process_group=0)
        self._process, self._end = process, weakref.finalize(self, _end, process, os.getpid())
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(ticket.replace(b"\n", b"") + b"\n")
        return os.fsdecode(process.stdout.readline()).strip() or None


def _end(process: "subprocess.Popen[bytes]", parent: int) -> None:
    """It is told with a line, since a fork of ours may hold its stdin open."""
    assert process.stdin
    with process, contextlib.suppress(BrokenPipeError):
        if os.getpid() == parent:
            process.stdin.write(b"\n")
