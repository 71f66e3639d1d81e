"""Unix sockets on the reactor."""

import contextlib
import os
import resource
import socket
from collections.abc import Callable

from headrace.system.peers import peer_userid
from headrace.system.reactor import READ, WRITE, Reactor, Timer

_PAUSE_SECONDS = 0.1


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class Stream:
    """Reads nothing while it has something left to write, so its buffer stays bounded."""

    def __init__(
        self,
        reactor: Reactor,
        connection: socket.socket,
        on_data: Callable[[bytes], None],
        on_close: Callable[[], None],
    ) -> None:
        self._reactor = reactor
        self._socket = connection
        self._on_data = on_data
        self._on_close = on_close
        self._outbox = memoryview(b"")
        self._blocked = False
        connection.setblocking(False)
        reactor.watch(connection.fileno(), self._read)

    @property
    def unsent_bytes(self) -> int:
        return len(self._outbox)

    def send(self, data: bytes) -> None:
        self._outbox = memoryview(bytes(self._outbox) + data if self._outbox else data)
        self._write()

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._reactor.unwatch(self._socket.fileno())
            self._socket.close()
            self._on_close()

    def _read(self) -> None:
        try:
            data = self._socket.recv(2**18)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._on_data(data) if data else self.close()

    def _write(self) -> None:
        try:
            self._outbox = self._outbox[self._socket.send(self._outbox) :]
        except BlockingIOError:
            pass
        except OSError:
            self.close()
            return
        if self._blocked != bool(self._outbox):
            self._blocked = not self._blocked
            callback, events = (self._write, WRITE) if self._blocked else (self._read, READ)
            self._reactor.watch(self._socket.fileno(), callback, events)


class Doorway:
    """Binds at once, so that early clients queue up, and lets them in from `open` on.

    Clients never get the last quarter of the process's descriptors, nor guests the last half.
    One that comes then is sent `refusal(reason)`.
    """

    def __init__(
        self,
        reactor: Reactor,
        path: str,
        on_connection: Callable[[socket.socket, int], None],
        refusal: Callable[[str], bytes],
    ) -> None:
        self._refusal = refusal
        self._retry: Timer | None = None
        self._reactor = reactor
        self.socket_path = path
        self._on_connection = on_connection
        self._to_all = False
        self._socket = _listen(path)

    def bind_again(self) -> None:
        """For an open doorway whose socket was removed."""
        new = _listen(self.socket_path)
        self.pause()
        self._socket.close()
        self._socket = new
        self.open(self._to_all)

    def open(self, to_all: bool) -> None:
        """With `to_all`, everything else in the socket's directory must be private by itself."""
        self._to_all = to_all
        if to_all:
            os.chmod(self.socket_path, 0o666)
            os.chmod(os.path.dirname(self.socket_path), 0o711)
        self._reactor.watch(self._socket.fileno(), self._accept)

    def pause(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._reactor.unwatch(self._socket.fileno())

    def _accept(self) -> None:
        try:
            connection, _ = self._socket.accept()
        except BlockingIOError:
            return
        except OSError:  # no descriptor at all: the socket stays ready, so the loop would spin
            self.pause()
            self._retry = self._reactor.after(_PAUSE_SECONDS, lambda: self.open(self._to_all))
            return
        userid, limit = peer_userid(connection), descriptor_limit()
        is_owner = userid == os.geteuid()
        if not (self._to_all or is_owner):
            connection.close()
        # The kernel gives out the lowest free number, so all below this one are in use.
        elif connection.fileno() < (limit * 3 // 4 if is_owner else limit // 2):
            self._on_connection(connection, userid)
        else:
            reason = (
                f"the instance is at its limit of connections, which follows from {limit:,} "
                "open files; try again later, or start it under a higher `ulimit -Hn`"
            )
            with connection, contextlib.suppress(OSError):
                connection.send(self._refusal(reason), socket.MSG_DONTWAIT)


def _listen(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o600)
    listener.listen(socket.SOMAXCONN)
    listener.setblocking(False)
    return listener
