"""The agent's connection to whichever manager is running, if any.

Each connection starts with our `Hello`. The manager's `Welcome` says how many reports it has
committed, and the outbox resends the rest. The reports that a dead predecessor left go first, and
then a second `Hello` opens the way for our own. Orders are ignored until the latest is answered.
"""

import logging
import os
import time
from collections.abc import Callable

import msgspec
import zmq

from headrace.agent.link.identity import assume_identity, forget_identity
from headrace.agent.link.outbox import Outbox
from headrace.agent.link.relay import Relay
from headrace.agent.link.spool import Spool
from headrace.agent.node import Node
from headrace.model.orders import FINAL_RETURN, AnyReport, Returned
from headrace.protocol.agent_messages import (
    AGENT_PROTOCOL,
    UNREADABLE,
    Dismiss,
    FromAgent,
    FromManager,
    Greet,
    Hello,
    Instruction,
    Orders,
    Relayed,
    Reports,
    Welcome,
    agents_endpoint,
)
from headrace.protocol.channel import Channel
from headrace.system.reactor import Reactor, Timer
from headrace.system.statedir import is_private_dir, socket_path

_LAZY_SECONDS = 0.005  # how long a report may wait, to share a message and a commit with others
_LAZY_PREFETCH_SECONDS = 0.03  # the same, while prefetched jobs keep the cores busy
_FIRST_BEAT_SECONDS = 1.0  # until the manager has named its own interval

log = logging.getLogger(__name__)


class Link:
    def __init__(self, reactor: Reactor, node: Node) -> None:
        self._reactor = reactor
        self._node = node
        self.identity = identity = assume_identity(node.spool_dir)
        self.outbox = Outbox(Spool(node.spool_dir, identity.incarnation))
        self._inherited = (
            Outbox(Spool(node.spool_dir, identity.predecessor)) if identity.predecessor else None
        )
        if self._inherited and identity.spool_survived and self._inherited.spool.whole:
            self._inherited.add(Returned(FINAL_RETURN))
            self._inherited.write()
        self.dismissed: Dismiss | None = None
        self.has_prefetched = False
        self.before_sending: Callable[[], None] = lambda: None
        self.on_welcome: Callable[[], None] = lambda: None
        path = socket_path(node.runtime_dir)
        self._relay = Relay(reactor, path, self.send) if node.ticket else None
        self.alone_since: float | None = time.monotonic()
        self._sending: Outbox | None = None  # ours or the predecessor's, once we are welcomed
        self._due = self._trusted = self._awaits_welcome = False
        self._hellos = 0
        self._lazy: Timer | None = None
        self._heartbeat: Timer | None = None
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(FromManager).decode
        self.channel = Channel(reactor, zmq.DEALER, self._on_link)

    @property
    def congested(self) -> bool:
        """Whether tasks should wait to print. With no manager they print to the spool."""
        return self.outbox.memory_full or (self._sending is not None and self.outbox.window_full)

    def connect(self) -> None:
        socket, ticket = self.channel.socket, self._node.ticket
        socket.connect(ticket.admit(socket) if ticket else agents_endpoint(self._node.runtime_dir))

    def report(self, report: AnyReport, lazily: bool = False) -> None:
        self.outbox.add(report)
        self.send_soon(lazily)

    def send_soon(self, lazily: bool) -> None:
        if not lazily:
            self._due = True
        elif self._lazy is None:
            seconds = _LAZY_PREFETCH_SECONDS if self.has_prefetched else _LAZY_SECONDS
            self._lazy = self._reactor.after(seconds, self._make_due)

    def send(self, message: FromAgent) -> None:
        if self.alone_since is None:
            self.channel.send(self._encode(message))

    def receive(self, obey: Callable[[Instruction], None]) -> None:
        for _, data in self.channel.receive(64):
            if not self._trusted:
                continue
            try:
                message = self._decode(data)
            except UNREADABLE as error:
                message = Dismiss(f"the manager speaks another protocol ({error})", "refused")
            if self._is_stale(message):
                continue
            if isinstance(message, Orders):
                self._acknowledged(message.committed)
                for instruction in message.instructions:
                    obey(instruction)
            elif isinstance(message, Welcome):
                self._welcomed(message)
            elif isinstance(message, Greet):
                self._hello()
            elif isinstance(message, Relayed):
                if self._relay:
                    self._relay.deliver(message)
            else:
                log.info("dismissed: %s", message.reason)
                self.dismissed = message

    def flush(self) -> None:
        if self._due:
            self._due = False
            self.before_sending()
            self.outbox.write()
            if self._lazy:
                self._lazy.cancel()
                self._lazy = None
        # While lazy reports wait, hold back those already spooled too, to send them together.
        while self._sending and not self._lazy and (message := self._sending.next_message()):
            self.send(message)

    def close(self) -> None:
        """Call once nothing is running."""
        self.outbox.write()
        if self.dismissed:
            self.outbox.spool.discard()
            forget_identity(self._node.spool_dir)
        elif self.outbox.spool.sync():
            self.identity.left_in_order = True
            self.identity.save(self._node.spool_dir)
        self.channel.close(linger_ms=200 if self._sending else 0)

    def _is_stale(self, message: FromManager) -> bool:
        """The manager assumes that we have acted on nothing since our latest `Hello`."""
        if isinstance(message, Welcome):
            return message.hello not in (0, self._hellos)
        return self._awaits_welcome and isinstance(message, Orders)

    def _make_due(self) -> None:
        self._due = True

    def _on_link(self, up: bool) -> None:
        self._sending = None
        if self._relay:
            self._relay.unlinked()
        if up:
            self._trusted = is_private_dir(self._node.runtime_dir, searchable=True)
        if up and self._trusted:
            self.alone_since = None
            self._hello()
            if self._heartbeat is None:  # a manager that has lost track of us answers with `Greet`
                self._beat(_FIRST_BEAT_SECONDS)
        elif self.alone_since is None:
            self.alone_since = time.monotonic()

    def _hello(self) -> None:
        node, identity = self._node, self.identity
        if self._relay:
            self._relay.unlinked()
        self._sending, self._awaits_welcome = None, True
        self._hellos += 1
        self.send(
            Hello(
                AGENT_PROTOCOL,
                node.rank,
                node.host,
                os.getpid(),
                identity.incarnation,
                identity.welcomed,
                len(node.cores),
                len(node.gpus),
                identity.predecessor if self._inherited else None,
                node.memory,
                node.sockets,
                node.cgroups.enforced,
                node.member,
                node.group,
                node.address,
                self._hellos,
                node.numa,
                node.gpu_kinds,
            )
        )

    def _welcomed(self, welcome: Welcome) -> None:
        identity, node = self.identity, self._node
        self._awaits_welcome = False
        node.config, node.rank = welcome.config, welcome.rank
        node.owner, node.multi_user = welcome.owner, welcome.multi_user
        if self._relay:
            self._relay.linked(welcome.multi_user)
        if welcome.incarnation == identity.incarnation:
            self._sending = self.outbox
            self._drop_inheritance()
            if not identity.welcomed:
                identity.welcomed, identity.predecessor = True, None
                identity.save(self._node.spool_dir)
        else:
            self._sending = self._inherited
        if self._sending:
            self._sending.rewind(welcome.committed)
            self._acknowledged(welcome.committed)
        self._beat(welcome.heartbeat_seconds)
        self.on_welcome()

    def _acknowledged(self, committed: int) -> None:
        if self._sending:
            self._sending.acknowledge(committed)
            if self._sending is self._inherited and self._sending.delivered:
                self._drop_inheritance()
                self._hello()

    def _drop_inheritance(self) -> None:
        if self._inherited:
            self._inherited.spool.discard()
            self._inherited = None

    def _beat(self, seconds: float) -> None:
        def beat() -> None:
            self.send(Reports(0, []))
            self._beat(seconds)

        if self._heartbeat:
            self._heartbeat.cancel()
        self._heartbeat = self._reactor.after(seconds, beat)
