"""A ZeroMQ socket on the reactor."""

import struct
from collections.abc import Callable, Iterator

import zmq

from headrace.system.reactor import Reactor

# Plain integers: pyzmq's enums cost more than the calls that take them.
_EVENTS, _POLLIN, _MORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.SNDMORE)


class Channel:
    def __init__(self, reactor: Reactor, kind: int, on_link: Callable[[bool], None]) -> None:
        """`on_link` hears of each connection that is made (True) or broken (False)."""
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._known_empty = False
        self._socket = self._context.socket(kind)
        # Both sides bound what they send, and ZeroMQ would drop what passed a limit of its own.
        self.socket.sndhwm = self.socket.rcvhwm = 0
        self.socket.reconnect_ivl = 50
        self.socket.reconnect_ivl_max = 250
        self._on_link = on_link
        self._companions: list[zmq.Socket[bytes]] = []
        self._routed = kind == zmq.ROUTER
        self._monitor = self.socket.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        )
        reactor.watch(self._monitor.fileno(), self._read_monitor)
        # ZeroMQ's descriptor is edge-triggered, and a send can consume the edge. So it only wakes
        # the loop, which asks `readable` before it sleeps.
        reactor.watch(self.socket.fileno(), self._mark_dirty)
        self._read_monitor()

    @property
    def socket(self) -> "zmq.Socket[bytes]":
        self._mark_dirty()  # any use of the socket may consume an edge
        return self._socket

    def companion(self, kind: int) -> "zmq.Socket[bytes]":
        """Another socket that can reach this one's in-process endpoints, and closes with it."""
        self._companions.append(self._context.socket(kind))
        return self._companions[-1]

    def readable(self) -> bool:
        if not self._known_empty:  # asking costs system calls
            self._known_empty = not self._socket.get(_EVENTS) & _POLLIN  # type: ignore[operator]
        return not self._known_empty

    def receive(self, limit: int) -> Iterator[tuple[bytes, bytes]]:
        """Up to `limit` waiting messages, each with its peer."""
        for _ in range(limit):
            if not self.readable():
                return
            yield (self.socket.recv() if self._routed else b""), self.socket.recv()

    def send(self, message: bytes, peer: bytes = b"") -> None:
        if peer:
            self.socket.send(peer, _MORE)
        self.socket.send(message)

    def close(self, linger_ms: int = 0) -> None:
        self.socket.disable_monitor()
        self._monitor.close(linger=0)
        self.socket.close(linger=linger_ms)
        for companion in self._companions:
            companion.close(linger=0)
        self._context.term()

    def _mark_dirty(self) -> None:
        self._known_empty = False

    def _read_monitor(self) -> None:
        while self._monitor.poll(0):
            # pyzmq's own reader imports asyncio, which is a quarter of an agent's start-up time.
            (event,) = struct.unpack_from("=H", self._monitor.recv_multipart()[0])
            self._on_link(event == zmq.EVENT_HANDSHAKE_SUCCEEDED)
