"""Opens the agents' socket to other machines. Without the instance's key, a peer gets nothing."""

import contextlib
import hmac
import ipaddress
import json
import socket

import msgspec
import zmq
from zmq.utils import z85

from headrace.errors import FormatError, StateError
from headrace.protocol.channel import Channel
from headrace.protocol.ticket import Ticket, read_ticket
from headrace.system.files import write_atomically
from headrace.system.reactor import Reactor
from headrace.system.statedir import StateDir

ANYWHERE = "*"


def listen(reactor: Reactor, channel: Channel, state: StateDir, address: str) -> Ticket:
    """`address` is HOST or HOST:PORT. Without a port it takes last time's, which agents know."""
    host, _, port = address.partition(":")
    keys = _keys(state)
    _guard(reactor, channel, z85.decode(keys["public_key"].encode()))
    router = channel.socket
    router.curve_secretkey, router.curve_server = keys.pop("manager_secret").encode(), True
    anywhere = host in (ANYWHERE, "0.0.0.0") or not _is_address(host)
    problem = None
    for choice in [port] if port else [_last_port(state), "*"]:
        try:
            router.bind(f"tcp://{ANYWHERE if anywhere else host}:{choice}")
            break
        except zmq.ZMQError as error:
            problem = error
    else:
        raise StateError(f"cannot listen on {address}: {problem}")
    bound = int(router.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
    named = socket.gethostname() if host in (ANYWHERE, "0.0.0.0") else host
    ticket = Ticket(host=named, port=bound, anywhere=anywhere, **keys)
    write_atomically(state.ticket, msgspec.json.encode(ticket))
    return ticket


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


def _is_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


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
