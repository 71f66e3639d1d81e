"""A relay with no agent, for `proxy`. It reads a ticket on stdin, prints its URI, and lasts until
stdin is closed."""

import os
import sys
import tempfile

import msgspec
import zmq

from headrace.agent.link.relay import Relay
from headrace.protocol.agent_messages import FromManager, Relayed
from headrace.protocol.channel import Channel
from headrace.protocol.ticket import read_ticket
from headrace.system.reactor import Reactor
from headrace.system.statedir import URI_SCHEME, socket_parent, socket_path

_CONNECT_SECONDS = 15


def serve(directory: str) -> None:
    ticket, reactor = read_ticket(sys.stdin.buffer.readline()), Reactor()
    relay = Relay(
        reactor, socket_path(directory), lambda m: channel.send(msgspec.msgpack.encode(m))
    )
    give_up = reactor.after(_CONNECT_SECONDS, sys.exit)

    def on_link(up: bool) -> None:
        nonlocal give_up
        if up:
            give_up.cancel()
            relay.linked(multi_user=False)
            print(URI_SCHEME + socket_path(directory), flush=True)
        elif give_up.callback is None:
            relay.unlinked()
            give_up = reactor.after(_CONNECT_SECONDS, sys.exit)

    channel = Channel(reactor, zmq.DEALER, on_link)
    channel.socket.linger = 0
    channel.socket.connect(ticket.admit(channel.socket))
    reactor.watch(0, lambda: os.read(0, 1) or sys.exit())
    while True:
        reactor.dispatch(reactor.wait(0 if channel.readable() else _CONNECT_SECONDS))
        for _, data in channel.receive(64):
            if isinstance(message := msgspec.msgpack.decode(data, type=FromManager), Relayed):
                relay.deliver(message)


with tempfile.TemporaryDirectory(prefix="headrace-", dir=socket_parent()) as scratch:
    serve(scratch)
