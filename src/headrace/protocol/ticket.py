"""What an agent on another machine needs to reach its manager, and the keys behind that.

A ticket holds a secret key, so it travels in private files and pipes, never in a command line.
"""

import ipaddress
import re
import socket

import msgspec
import zmq

from headrace.errors import FormatError

_Z85_KEY = re.compile(r"[0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#-]{40}")


class Ticket(msgspec.Struct):
    host: str
    port: int
    manager_key: str
    public_key: str
    secret_key: str
    anywhere: bool  # the manager listens on all its addresses, so `host` may be replaced
    provider: str = ""  # the name of the one that hands it to agents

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


def read_ticket(data: bytes) -> Ticket:
    try:
        ticket = msgspec.json.decode(data, type=Ticket)
        keys = ticket.manager_key, ticket.public_key, ticket.secret_key
        if all(map(_Z85_KEY.fullmatch, keys)) and 0 < ticket.port < 2**16:
            return ticket
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    raise FormatError("that is not a ticket; copy ticket.json from the instance's state directory")
