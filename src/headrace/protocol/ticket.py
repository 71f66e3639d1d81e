"""What an agent on another machine needs to reach its manager, and the keys behind that.

A ticket holds a secret key, so it travels in private files and pipes, never in a command line.
"""

import contextlib
import ipaddress
import re
import socket
import time

import msgspec
import zmq

from headrace.errors import FormatError, UnreachableError
from headrace.system.network import own_addresses

ANYWHERE, LOOPBACK = "*", "127.0.0.1"

_PROBE_SECONDS = 3.0
_PROBE_PAUSE_SECONDS = 0.5
_Z85_KEY = re.compile(r"[0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#-]{40}")


class Ticket(msgspec.Struct):
    host: str
    port: int
    manager_key: str
    public_key: str
    secret_key: str
    anywhere: bool  # the manager listens on all its addresses, so `host` may be replaced
    provider: str = ""  # the name of the one that hands it to agents
    addresses: list[str] = []  # to try if `host` cannot be reached
    give_up_seconds: float = 0  # how long a node that is paid for tries to reach it; 0 is no limit

    def admit(self, channel: "zmq.Socket[bytes]") -> str:
        """Gives the socket the keys, and returns the endpoint to connect it to."""
        channel.curve_serverkey = self.manager_key.encode()
        channel.curve_publickey = self.public_key.encode()
        channel.curve_secretkey = self.secret_key.encode()
        # Data that goes unacknowledged ends the connection. TCP's own back-off would leave a link
        # silent for as long again after a partition had healed.
        channel.tcp_maxrt = channel.connect_timeout = 3000
        return f"tcp://{self.host}:{self.port}"

    def own_address(self) -> str:
        """Where other nodes reach this one: its end of the route to the manager."""
        try:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((self.host, self.port))  # which sends nothing
                address = str(probe.getsockname()[0])
        except OSError:
            return socket.gethostname()
        return self.host if self.anywhere and ipaddress.ip_address(address).is_loopback else address


def reach_at(ticket: Ticket, host: str) -> Ticket:
    """The ticket for a listener on this machine. `host` is its name, one address, or ANYWHERE."""
    unspecified = host in (ANYWHERE, "0.0.0.0")
    anywhere = unspecified or not _is_address(host)
    return msgspec.structs.replace(
        ticket,
        host=socket.gethostname() if unspecified else host,
        anywhere=anywhere,
        addresses=own_addresses() if anywhere else [],
    )


def reachable(ticket: Ticket) -> Ticket:
    """The ticket with the first of its addresses that answers from here."""
    give_up = time.monotonic() + ticket.give_up_seconds
    while ticket.addresses or ticket.give_up_seconds:
        failures = []
        for host in dict.fromkeys((ticket.host, *ticket.addresses)):
            if not (failure := _probe(host, ticket.port)):
                return msgspec.structs.replace(ticket, host=host)
            failures.append(f"{host} ({failure})")
        if not ticket.give_up_seconds:
            break
        if time.monotonic() > give_up:
            raise UnreachableError(
                f"the nodes cannot reach port {ticket.port} of {' or '.join(failures)}; in the "
                "provider's table, set `listen` to a HOST:PORT that they can reach"
            )
        time.sleep(_PROBE_PAUSE_SECONDS)
    return ticket


def _probe(host: str, port: int) -> str | None:
    """What goes wrong, if anything."""
    with socket.socket(socket.AF_INET) as probe:
        probe.settimeout(_PROBE_SECONDS)
        try:
            probe.connect((host, port))
        except OSError as error:
            return error.strerror or "no answer"
    return None


def _is_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def read_ticket(data: bytes) -> Ticket:
    try:
        ticket = msgspec.json.decode(data, type=Ticket)
        keys = ticket.manager_key, ticket.public_key, ticket.secret_key
        if all(map(_Z85_KEY.fullmatch, keys)) and 0 < ticket.port < 2**16:
            return ticket
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    raise FormatError("that is not a ticket; copy ticket.json from the instance's state directory")
