"""A local socket that leads to a manager on another machine, so that tasks there can use the CLI.

It passes bytes on unread, with the user that the kernel names for each connection. What it
holds is bounded both ways, whatever a client does and however long the manager takes.
"""

import os
import socket
from collections import Counter
from collections.abc import Callable
from itertools import count

from headrace.protocol.agent_messages import Relayed
from headrace.protocol.frames import refusal_frame
from headrace.system.reactor import Reactor
from headrace.system.streams import Doorway, Stream

_MOST_UNANSWERED_MIB = 512  # as much as a manager takes, so only a stalled one brings us to it
_SMALL_REQUEST_BYTES = 4096  # always passed on, so that `jobs` and `cancel` get through
_MOST_UNREAD_BYTES = 2**20  # of earlier replies, which a client reads before it asks again


class Relay:
    def __init__(self, reactor: Reactor, path: str, send: Callable[[Relayed], None]) -> None:
        self._reactor = reactor
        self._send = send
        self._streams: dict[int, Stream] = {}
        self._numbers = count()
        # By stream. ZeroMQ may still hold these bytes, even if their client has left.
        self._unanswered: Counter[int] = Counter()
        self._unanswered_bytes = 0
        self.doorway = Doorway(reactor, path, self._accept, refusal_frame)

    def linked(self, multi_user: bool) -> None:
        self.doorway.open(to_all=multi_user and os.geteuid() == 0)

    def unlinked(self) -> None:
        """Drops the clients. They reconnect, as after a restart, and wait until `linked`."""
        self.doorway.pause()
        streams, self._streams = self._streams, {}
        self._unanswered.clear()
        self._unanswered_bytes = 0
        for stream in streams.values():
            stream.close()

    def deliver(self, message: Relayed) -> None:
        self._unanswered_bytes -= self._unanswered.pop(message.stream, 0)
        if stream := self._streams.get(message.stream):
            if message.data and stream.unsent_bytes <= _MOST_UNREAD_BYTES:
                stream.send(message.data)
            else:
                stream.close()

    def _accept(self, connection: socket.socket, userid: int) -> None:
        number, guest = next(self._numbers), None if userid == os.geteuid() else userid

        def closed() -> None:
            if self._streams.pop(number, None):
                self._send(Relayed(number, b""))

        def received(data: bytes) -> None:
            is_small = self._unanswered[number] + len(data) <= _SMALL_REQUEST_BYTES
            if is_small or self._unanswered_bytes + len(data) <= _MOST_UNANSWERED_MIB << 20:
                self._unanswered[number] += len(data)
                self._unanswered_bytes += len(data)
                self._send(Relayed(number, data, guest))
                return
            reason = f"{_MOST_UNANSWERED_MIB} MiB of requests from here await the manager's answer"
            stream.send(refusal_frame(f"{reason}; try again later"))
            stream.close()

        self._streams[number] = stream = Stream(self._reactor, connection, received, closed)
