"""The clients, on the Unix socket or through a relay, and the framing of their connections."""

import os
import socket
from collections.abc import Callable
from typing import Any

from headrace.errors import RefusedError
from headrace.formats import fastjson
from headrace.formats.text import shortened
from headrace.protocol.agent_messages import Relayed
from headrace.protocol.frames import HEADER, check_request_size, frame, refusal_frame
from headrace.protocol.outline import check_outline
from headrace.server.rpc.quotas import UNCOUNTED_BYTES, Quotas
from headrace.system.reactor import Reactor
from headrace.system.streams import Doorway, Stream, descriptor_limit

Reply = dict[str, Any]  # its "payload", if any, travels as raw bytes


class Client:
    """A client sends one request and waits for its reply, so both buffers stay bounded."""

    def __init__(self, listener: "Listener", userid: int) -> None:
        self.userid = userid
        self.is_owner = userid == os.geteuid()
        self.quotas = listener.quotas
        self.on_close: list[Callable[[], None]] = []
        self.send: Callable[[bytes], None]
        self.closed = False
        self._listener = listener
        self._guest = None if self.is_owner else userid
        self._inbox = bytearray()
        self._held_bytes = 0  # of its request, until that is answered
        self._awaiting_reply = False

    def enter(self) -> None:
        """Counts it against the quota, or turns it away. Set `send` and `on_close` first."""
        try:
            self.quotas.connections.take(self._guest)
        except RefusedError as error:
            self._turn_away(error)
        else:
            self._listener.connections_made += 1
            self._listener.clients.add(self)

    def reply(self, reply: Reply) -> None:
        if not self.closed:
            payload = reply.pop("payload", b"")
            if "error" in reply:  # it may quote a value of any size
                reply["error"] = shortened(reply["error"])
            self._awaiting_reply = False
            self._let_go()
            self.send(frame(fastjson.dumps(reply), payload))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._let_go()
            if self in self._listener.clients:
                self._listener.clients.remove(self)
                self.quotas.connections.give_back(self._guest)
            for callback in self.on_close:
                callback()

    def received(self, data: bytes) -> None:
        if self._awaiting_reply or self.closed:
            self.close()
            return
        self._inbox += data
        if len(self._inbox) < HEADER.size:
            return
        message_bytes, payload_bytes = HEADER.unpack_from(self._inbox)
        middle, end = HEADER.size + message_bytes, HEADER.size + message_bytes + payload_bytes
        try:
            check_request_size(end)
            if (more := len(self._inbox) - UNCOUNTED_BYTES - self._held_bytes) > 0:
                self.quotas.held_bytes.take(self._guest, more)
                self._held_bytes += more
        except RefusedError as error:
            self._turn_away(error)
            return
        if len(self._inbox) >= end:
            request, self._inbox = memoryview(self._inbox), bytearray()
            self._pass_on(bytes(request[HEADER.size : middle]), bytes(request[middle:end]))

    def _pass_on(self, message: bytes, payload: bytes) -> None:
        self._awaiting_reply = True
        try:
            check_outline(message)
        except RefusedError as error:
            self.reply({"error": str(error), "kind": RefusedError.__name__})
        else:
            self._listener.on_request(self, message, payload)

    def _turn_away(self, error: RefusedError) -> None:
        self.send(refusal_frame(str(error)))
        self.close()

    def _let_go(self) -> None:
        self._inbox.clear()
        if self._held_bytes:
            self.quotas.held_bytes.give_back(self._guest, self._held_bytes)
            self._held_bytes = 0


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
        self.quotas = Quotas(descriptor_limit())
        # By relay, then by stream. A client that we close stays here until the relay confirms it,
        # or the rest of its request would be read as the start of a new client's.
        self._relayed: dict[bytes, dict[int, Client]] = {}
        self.doorway = Doorway(reactor, path, self._accept, refusal_frame)

    def open(self) -> None:
        self.doorway.open(to_all=self._multi_user)

    def relayed(self, peer: bytes, message: Relayed, send: Callable[[Relayed], None]) -> None:
        """A relay holds the instance's key, so we trust it to name the client's user."""
        streams, number = self._relayed.setdefault(peer, {}), message.stream
        if not message.data or (message.guest is not None and not self._multi_user):
            client = streams.pop(number, None)
            client.close() if client else send(Relayed(number, b""))
            return
        if (client := streams.get(number)) is None:
            userid = os.geteuid() if message.guest is None else message.guest
            streams[number] = client = Client(self, userid)
            client.send = lambda data: send(Relayed(number, data))
            client.on_close.append(lambda: send(Relayed(number, b"")))
            client.enter()
        client.received(message.data)

    def relay_gone(self, peer: bytes) -> None:
        for client in self._relayed.pop(peer, {}).values():
            client.close()

    def _accept(self, connection: socket.socket, userid: int) -> None:
        client = Client(self, userid)
        stream = Stream(self._reactor, connection, client.received, client.close)
        client.send = stream.send
        client.on_close.append(stream.close)
        client.enter()
