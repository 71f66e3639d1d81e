"""A relay with no agent, by which commands reach a manager on another host.

It reads a ticket on stdin, prints its URI once the manager has answered, and lasts until there is
more on stdin, or its end. Its argument is how many seconds it waits for a manager that is away.
"""

import contextlib
import sys
import tempfile

import msgspec
import zmq

from headrace.agent.link.relay import Relay
from headrace.errors import HeadraceError
from headrace.protocol.agent_messages import FromManager, Relayed
from headrace.protocol.channel import Channel
from headrace.protocol.ticket import reachable, read_ticket
from headrace.system.reactor import Reactor
from headrace.system.statedir import URI_SCHEME, socket_parent, socket_path

_HANDSHAKE_SECONDS = 15
_SILENCE_MILLISECONDS = 30_000  # after which the manager's host is taken to be down


def serve(directory: str, patience: float) -> None:
    ticket, reactor = read_ticket(sys.stdin.buffer.readline()), Reactor()
    ticket = reachable(msgspec.structs.replace(ticket, give_up_seconds=patience or 1e-9))
    streams: set[int] = set()  # those that the manager takes to be open
    give_up = reactor.after(_HANDSHAKE_SECONDS, sys.exit)

    def send(message: Relayed) -> None:
        (streams.add if message.data else streams.discard)(message.stream)
        channel.send(msgspec.msgpack.encode(message))

    def on_link(up: bool) -> None:
        nonlocal give_up
        if up:
            give_up.cancel()
            relay.linked(multi_user=False)
            print(URI_SCHEME + socket_path(directory), flush=True)
        elif give_up.callback is None:
            if not patience:
                sys.exit()
            relay.unlinked()
            streams.clear()
            give_up = reactor.after(patience, sys.exit)

    def leave() -> None:
        for stream in list(streams):
            send(Relayed(stream, b""))
        channel.close(linger_ms=500)
        sys.exit()

    relay = Relay(reactor, socket_path(directory), send)
    channel = Channel(reactor, zmq.DEALER, on_link)
    channel.socket.linger = 0
    channel.socket.heartbeat_ivl = _SILENCE_MILLISECONDS // 3
    channel.socket.heartbeat_timeout = _SILENCE_MILLISECONDS
    channel.socket.connect(ticket.admit(channel.socket))
    reactor.watch(0, leave)
    while True:
        ready = reactor.wait(0 if channel.readable() else _HANDSHAKE_SECONDS)
        # Before the link's events, since a manager's last reply comes together with its end.
        for _, data in channel.receive(64):
            if isinstance(message := msgspec.msgpack.decode(data, type=FromManager), Relayed):
                relay.deliver(message)
        reactor.dispatch(ready)


with (
    contextlib.suppress(HeadraceError),  # whoever started us finds no URI
    tempfile.TemporaryDirectory(prefix="headrace-", dir=socket_parent()) as scratch,
):
    serve(scratch, float(sys.argv[1]))
