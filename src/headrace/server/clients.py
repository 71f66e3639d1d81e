"""The Unix socket, and the framing of each client's connection."""

import os
import socket
from collections.abc import Callable
from typing import Any

from headrace.formats import fastjson
from headrace.protocol.frames import HEADER, MAX_REQUEST_BYTES, frame
from headrace.system.peers import peer_userid
from headrace.system.reactor import READ, WRITE, Reactor

Reply = dict[str, Any]  # its "payload", if any, travels as raw bytes


class Client:
    """A client sends one request and waits for its reply, so both buffers stay bounded."""

    def __init__(self, listener: "Listener", connection: socket.socket, userid: int) -> None:
        self.userid = userid
        self.on_close: list[Callable[[], None]] = []
        self.closed = False
        self._listener = listener
        self._socket = connection
        self._inbox = bytearray()
        self._outbox = memoryview(b"")
        self._awaiting_reply = self._blocked = False
        connection.setblocking(False)
        listener.reactor.watch(connection.fileno(), self._read)

    def reply(self, reply: Reply) -> None:
        if not self.closed:
            payload = reply.pop("payload", b"")
            self._outbox = memoryview(frame(fastjson.dumps(reply), payload))
            self._awaiting_reply = False
            self._write()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._listener.reactor.unwatch(self._socket.fileno())
            self._socket.close()
            self._listener.clients.discard(self)
            for callback in self.on_close:
                callback()

    def _read(self) -> None:
        try:
            data = self._socket.recv(2**18)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data or self._awaiting_reply:
            self.close()
            return
        self._inbox += data
        if len(self._inbox) < HEADER.size:
            return
        message_bytes, payload_bytes = HEADER.unpack_from(self._inbox)
        middle, end = HEADER.size + message_bytes, HEADER.size + message_bytes + payload_bytes
        if end > MAX_REQUEST_BYTES:
            self.reply({"error": "the request is too large", "kind": "RefusedError"})
            self.close()
        elif len(self._inbox) >= end:
            request, self._inbox = bytes(self._inbox), bytearray()
            self._awaiting_reply = True
            self._listener.on_request(self, request[HEADER.size : middle], request[middle:end])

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
            self._listener.reactor.watch(self._socket.fileno(), callback, events)


class Listener:
    """Binds at once, so that early clients queue up, and serves them from `open` on."""

    def __init__(
        self, reactor: Reactor, path: str, on_request: Callable[[Client, bytes, bytes], None]
    ) -> None:
        self.reactor = reactor
        self.on_request = on_request
        self.clients: set[Client] = set()
        self.connections_made = 0
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(path)
        os.chmod(path, 0o600)
        self._socket.listen(socket.SOMAXCONN)
        self._socket.setblocking(False)

    def open(self) -> None:
        self.reactor.watch(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            connection, _ = self._socket.accept()
        except BlockingIOError:
            return
        except OSError:  # out of descriptors: let some clients finish
            self.reactor.unwatch(self._socket.fileno())
            self.reactor.after(0.1, self.open)
            return
        userid = peer_userid(connection)
        if userid == os.geteuid():
            self.connections_made += 1
            self.clients.add(Client(self, connection, userid))
        else:
            connection.close()
