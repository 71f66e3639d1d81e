"""What a relay holds for a client that never reads, or a manager that never answers."""

import contextlib
import socket

import pytest

from headrace.agent.link import relay
from headrace.protocol.agent_messages import Relayed
from headrace.system.reactor import Reactor

MIB = 2**20


class Relaying:
    def __init__(self, path, stack):
        self._path, self._stack, self._reactor, self.sent = path, stack, Reactor(), []
        self.relay = relay.Relay(self._reactor, path, self.sent.append)
        self.relay.linked(multi_user=False)
        stack.callback(self.relay.doorway._socket.close)
        stack.callback(self.relay.unlinked)

    def ask(self, size):
        """A new client, once it has sent this much or been cut off."""
        client = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        client.connect(self._path)
        with contextlib.suppress(BrokenPipeError):
            for start in range(0, size, 65536):
                client.sendall(bytes(min(65536, size - start)))
                while ready := self._reactor.wait(0):
                    self._reactor.dispatch(ready)
        return client

    def passed_on(self, stream):
        return sum(len(message.data) for message in self.sent if message.stream == stream)


@pytest.fixture
def relaying(tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "_MOST_UNANSWERED_MIB", 2)
    with contextlib.ExitStack() as stack:
        yield Relaying(str(tmp_path / "s"), stack)


def test_large_requests_are_refused_until_the_manager_answers(relaying):
    assert b"await the manager's answer" in relaying.ask(3 * MIB).recv(1000)
    relaying.ask(MIB)
    relaying.ask(100)
    relaying.relay.deliver(Relayed(0, b""))
    relaying.ask(MIB)
    assert list(map(relaying.passed_on, range(4))) == [2 * MIB, 0, 100, MIB]


def test_a_client_that_reads_no_reply_is_dropped(relaying):
    relaying.ask(100)
    relaying.relay.deliver(Relayed(0, bytes(8 * MIB)))
    assert Relayed(0, b"") not in relaying.sent  # one reply may be of any size
    relaying.relay.deliver(Relayed(0, bytes(8 * MIB)))
    assert relaying.sent[-1] == Relayed(0, b"")
