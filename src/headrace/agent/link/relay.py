"""A local socket that leads to a manager on another machine, so that tasks there can use the CLI.

It passes bytes on unread, with the user that the kernel names for each connection.
"""

import os
import socket
from collections.abc import Callable
from itertools import count

from headrace.protocol.agent_messages import Relayed
from headrace.protocol.frames import refusal_frame
from headrace.system.reactor import Reactor
from headrace.system.streams import Doorway, Stream


class Relay:
    def __init__(self, reactor: Reactor, path: str, send: Callable[[Relayed], None]) -> None:
        self._reactor = reactor
        self._send = send
        self._streams: dict[int, Stream] = {}
        self._numbers = count()
        self.doorway = Doorway(reactor, path, self._accept, refusal_frame)

    def linked(self, multi_user: bool) -> None:
        self.doorway.open(to_all=multi_user and os.geteuid() == 0)

    def unlinked(self) -> None:
        """Drops the clients. They reconnect, as after a restart, and wait until `linked`."""
        self.doorway.pause()
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            stream.close()

    def deliver(self, message: Relayed) -> None:
        if stream := self._streams.get(message.stream):
            if message.data:
                stream.send(message.data)
            else:
                stream.close()

    def _accept(self, connection: socket.socket, userid: int) -> None:
        number, guest = next(self._numbers), None if userid == os.geteuid() else userid

        def closed() -> None:
            if self._streams.pop(number, None):
                self._send(Relayed(number, b""))

        self._streams[number] = Stream(
            self._reactor, connection, lambda data: self._send(Relayed(number, data, guest)), closed
        )
