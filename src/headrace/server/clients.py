"""The clients, on the Unix socket or through a relay, and the framing of their connections."""

import os
import socket
from collections.abc import Callable
from typing import Any

from headrace.formats import fastjson
from headrace.protocol.agent_messages import Relayed
from headrace.protocol.frames import HEADER, MAX_REQUEST_BYTES, frame
from headrace.system.reactor import Reactor
from headrace.system.streams import Doorway, Stream

Reply = dict[str, Any]  # its "payload", if any, travels as raw bytes


class Client:
    """A client sends one request and waits for its reply, so both buffers stay bounded."""

    def __init__(self, listener: "Listener", userid: int) -> None:
        self.userid = userid
        self.is_owner = userid == os.geteuid()
        self.on_close: list[Callable[[], None]] = []
        self.send: Callable[[bytes], None]
        self.closed = False
        self._listener = listener
        self._inbox = bytearray()
        self._awaiting_reply = False
        listener.connections_made += 1
        listener.clients.add(self)

    def reply(self, reply: Reply) -> None:
        if not self.closed:
            payload = reply.pop("payload", b"")
            self._awaiting_reply = False
            self.send(frame(fastjson.dumps(reply), payload))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._listener.clients.discard(self)
            for callback in self.on_close:
                callback()

    def received(self, data: bytes) -> None:
        if self._awaiting_reply:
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


class Listener:
    def __init__(
        self,
        reactor: Reactor,
        path: str,
        multi_user: bool,
        on_request: Callable[[Client, bytes, bytes], None],
    ) -> None:
        self._reactor = reactor
        self._multi_user = multi_user
        self.on_request = on_request
        self.clients: set[Client] = set()
        self.connections_made = 0
        self._relayed: dict[bytes, dict[int, Client]] = {}  # by the relay's peer, then by stream
        self._doorway = Doorway(reactor, path, self._accept)

    def open(self) -> None:
        self._doorway.open(to_all=self._multi_user)

    def relayed(self, peer: bytes, message: Relayed, send: Callable[[Relayed], None]) -> None:
        """A relay has the instance's key, so its word on the user counts."""
        streams, number = self._relayed.setdefault(peer, {}), message.stream
        client = streams.get(number)
        if not message.data or (message.guest is not None and not self._multi_user):
            client.close() if client else send(Relayed(number, b""))
            return
        if client is None:
            userid = os.geteuid() if message.guest is None else message.guest
            streams[number] = client = Client(self, userid)
            client.send = lambda data: send(Relayed(number, data))
            client.on_close += [
                lambda: send(Relayed(number, b"")),
                lambda: streams.__delitem__(number),
            ]
        client.received(message.data)

    def relay_gone(self, peer: bytes) -> None:
        for client in list(self._relayed.pop(peer, {}).values()):
            client.close()

    def _accept(self, connection: socket.socket, userid: int) -> None:
        client = Client(self, userid)
        stream = Stream(self._reactor, connection, client.received, client.close)
        client.send = stream.send
        client.on_close.append(stream.close)
