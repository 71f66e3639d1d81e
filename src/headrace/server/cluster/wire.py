"""Opens the agents' socket to other machines. Without the instance's key, a peer gets nothing."""

import contextlib
import hmac
import json

import msgspec
import zmq
from zmq.utils import z85

from headrace.errors import FormatError, StateError
from headrace.protocol.channel import Channel
from headrace.protocol.ticket import ANYWHERE, Ticket, reach_at, read_ticket
from headrace.system.files import write_atomically
from headrace.system.reactor import Reactor
from headrace.system.statedir import StateDir


class Wire:
    def __init__(self, reactor: Reactor, channel: Channel, state: StateDir) -> None:
        self._keys = keys = _keys(state)
        _guard(reactor, channel, z85.decode(keys["public_key"].encode()))
        self._channel = channel
        router = channel.socket
        router.curve_secretkey, router.curve_server = keys.pop("manager_secret").encode(), True
        self._ports: dict[str, int] = {}  # by address

    def listen(self, address: str, files: StateDir, provider: str = "") -> Ticket:
        """Writes a ticket for `address`, which is HOST or HOST:PORT, among `files`.

        Without a port it takes that of the last ticket there, which agents know.
        """
        host, _, port = address.partition(":")
        fields = {"host": "", "port": 0, "anywhere": False, "provider": provider}
        ticket = reach_at(msgspec.convert(fields | self._keys, Ticket), host)
        if address not in self._ports:
            choices = [port] if port else [_last_port(files), "*"]
            interface = ANYWHERE if ticket.anywhere else host
            self._ports[address] = self._bind(address, interface, choices)
        ticket.port = self._ports[address]
        write_atomically(files.ticket, msgspec.json.encode(ticket))
        return ticket

    def _bind(self, address: str, interface: str, ports: list[str]) -> int:
        router = self._channel.socket
        for port in ports:
            try:
                router.bind(f"tcp://{interface}:{port}")
            except zmq.ZMQError as error:
                problem = error
            else:
                return int(router.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        raise StateError(f"cannot listen on {address}: {problem}")


def _keys(state: StateDir) -> dict[str, str]:
    path = state.join("keys.json")
    with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
        return dict(json.load(file))
    names = ("manager_key", "manager_secret", "public_key", "secret_key")
    values = (key.decode() for key in (*zmq.curve_keypair(), *zmq.curve_keypair()))
    keys = dict(zip(names, values, strict=True))
    write_atomically(path, json.dumps(keys).encode())
    return keys


def _last_port(state: StateDir) -> str:
    with contextlib.suppress(OSError, FormatError), open(state.ticket, "rb") as file:
        return str(read_ticket(file.read()).port)
    return "*"


def _guard(reactor: Reactor, channel: Channel, allowed: bytes) -> None:
    """CURVE alone lets in any client that knows the manager's public key. ZAP names the one."""
    handler = channel.companion(zmq.REP)
    handler.bind("inproc://zeromq.zap.01")

    def answer() -> None:
        while handler.poll(0):
            version, request, _, _, _, mechanism, *credentials = handler.recv_multipart()
            known = mechanism == b"CURVE" and hmac.compare_digest(credentials[0], allowed)
            handler.send_multipart([version, request, b"200" if known else b"400", b"", b"", b""])

    reactor.watch(handler.fileno(), answer)
    answer()
