"""ZeroMQ between a ROUTER and its DEALERs, as it behaves over links that stall and break.

- Within a connection, messages keep their order and each may be late by seconds.
- When a connection breaks or a process dies, each direction loses any tail of what was under way.
  Each end learns of the break by itself, so one goes on sending into the void, and messages of an
  old connection can arrive after those of a new one. A ROUTER reads its peers in any order.
- A DEALER reconnects as a new peer, and first sends what it queued meanwhile. What it had received
  stays readable, and its monitor's news of the link comes apart from the messages.
- A partition holds all messages and lets no connection be made.

ZeroMQ repeats nothing, but the protocol claims that repeated orders and reports are harmless. So a
message may come twice in a row, unless it is a `Hello` or has a `Signal` or a `PrefetchedLaunch`,
and `Reports` may come again at any time before the next `Hello`.
"""

from collections import deque
from itertools import count

import msgspec
import zmq

from headrace.model.orders import PrefetchedLaunch, Signal
from headrace.protocol.agent_messages import FromAgent, FromManager, Hello, Orders, Reports, Run

from simulation.fakes.daemon import this_daemon

_HEARTBEAT = msgspec.msgpack.encode(Reports(0, []))
_END = None  # of a connection, as the last thing that it carries

decode = msgspec.msgpack.Decoder(FromAgent | FromManager).decode


class _Peer(bytes):
    def __hash__(self):
        return int(self)  # that of bytes differs between processes, and with it the order of a set


class Network:
    def __init__(self, world):
        self.world = world
        self.router = None
        self.connections = {}  # those that have not broken, by peer
        self.peers = (_Peer(b"%d" % number) for number in count(1))
        self.lateness = self.repetition = 0.0  # the chance for each message


class Connection:
    def __init__(self, network, dealer):
        self.network, self.machine, self.peer = network, dealer.daemon.machine, next(network.peers)
        self.up, self.down = _Stream(self, network.router), _Stream(self, dealer)
        network.connections[self.peer] = self

    def cut(self, flushed=None):
        """`flushed` is a direction whose sender waited for its messages to leave."""
        if self.network.connections.pop(self.peer, None):
            for stream in (self.up, self.down):
                stream.end(whole=stream is flushed and not self.machine.partitioned)


class _Stream:
    def __init__(self, connection, receiver):
        self._connection, self._receiver = connection, receiver
        self._network, self._world = connection.network, connection.network.world
        self._under_way = deque()
        self._reports = []
        self._moving = self._ended = False

    def send(self, data):
        if self._ended:
            self._world.note("network", "message lost", data, decode)
            return
        self._under_way.append(data)
        if self._network.repetition and data != _HEARTBEAT:
            self._repeat(data)
        self._move()

    def end(self, whole):
        under_way, self._ended = self._under_way, True
        for _ in range(0 if whole else self._world.random.randint(0, len(under_way))):
            self._world.note("network", "message lost", under_way.pop(), decode)
        under_way.append(_END)
        self._move()

    def _repeat(self, data):
        message = decode(data)
        if isinstance(message, Hello):
            self._reports.clear()  # those that follow may be another incarnation's
            return
        if isinstance(message, Reports):
            self._reports.append(data)
            data = self._world.random.choice(self._reports)
        once = isinstance(message, Orders) and any(map(_is_sent_once, message.instructions))
        if not once and self._world.chance(self._network.repetition):
            self._world.note("network", "message repeated", data, decode)
            self._under_way.append(data)

    def _move(self):
        if self._under_way and not self._moving:
            self._moving, world = True, self._world
            if late := world.chance(self._network.lateness):
                world.note("network", "message late")
            world.after(world.span(0.005, 2) if late else world.span(1e-5, 1e-3), self._arrive)

    def _arrive(self):
        connection = self._connection
        if connection.machine.partitioned and self._under_way[0] is not _END:
            self._world.after(connection.machine.partitioned_until - self._world.now, self._arrive)
            return
        self._moving = False
        self._receiver.arrived(connection, self._under_way.popleft())
        self._move()


def _is_sent_once(order):
    return isinstance(order.launch if isinstance(order, Run) else order, Signal | PrefetchedLaunch)


class Channel:
    def __init__(self, reactor, kind, on_link):
        self.daemon = daemon = this_daemon()
        self.socket = self
        self._world, self._network = daemon.world, daemon.machine.cluster.network
        self._routed = kind == zmq.ROUTER
        self._on_link = on_link
        self._inboxes = {}  # by peer
        self._news = deque()
        self._connection = None  # a DEALER's, until it learns of the break
        self._queued = []
        self._closed = False
        daemon.at_exit.append(self.close)

    def bind(self, endpoint):
        self._network.router = self

    def connect(self, endpoint=None):
        if self._closed:
            return
        if self._network.router is None or self.daemon.machine.partitioned:
            self._world.after(self._world.span(0.05, 0.25), self.connect)
            return
        self._connection = Connection(self._network, self)
        self._network.router.monitor(True)
        self.monitor(True)
        while self._queued:
            self._world.note("network", "message carried over")
            self._connection.up.send(self._queued.pop(0))

    def readable(self):
        return bool(self._inboxes)

    def receive(self, limit):
        for _ in range(min(limit, sum(map(len, self._inboxes.values())))):
            peer = self._world.random.choice(list(self._inboxes))
            data = self._inboxes[peer].popleft()
            if not self._inboxes[peer]:
                del self._inboxes[peer]
            if data != _HEARTBEAT:
                self._world.note(self.daemon, "receives", data, decode)
                self.daemon.boundary("after a receive")
            yield peer, data

    def send(self, message, peer=b""):
        if eventful := message != _HEARTBEAT:
            self.daemon.boundary("before a send")
        if self._routed:
            if connection := self._network.connections.get(peer):
                connection.down.send(message)
        elif self._connection:
            self._connection.up.send(message)
        else:
            self._queued.append(message)
        if eventful:
            self.daemon.boundary("after a send")

    def close(self, linger_ms=0):
        self._closed = True
        if self._network.router is self:
            self._network.router = None
            for connection in list(self._network.connections.values()):
                connection.cut(connection.down if linger_ms else None)
        elif self._connection:
            self._connection.cut(self._connection.up if linger_ms else None)

    def arrived(self, connection, data):
        if self._closed:
            return
        if data is not _END:
            self._inboxes.setdefault(connection.peer if self._routed else b"", deque()).append(data)
            self.daemon.post(lambda: None)
            return
        self.monitor(False)
        if not self._routed:
            self._connection = None
            self._world.after(self._world.span(0.05, 0.25), self.connect)

    def monitor(self, up):
        self._news.append(up)
        lag = self._world.span(1e-5, 1e-3)
        self._world.after(lag, self.daemon.post, lambda: self._on_link(self._news.popleft()))
