"""What a tunnel and its gateway say to each other."""

from typing import Any

from msgspec import Struct

from headrace.protocol.ticket import Ticket
from headrace.providers.site import Outcome

# The gateway's first line. What comes before it is the chatter of a login shell.
GREETING, PROTOCOL = b"headrace gateway, protocol ", b"1"


class Message(Struct, tag=True):
    pass


class Open(Message):
    """The first message to a gateway."""

    name: str  # for its files; the same in each session of one instance, provider and host
    listen: str  # HOST or HOST:PORT
    ticket: Ticket
    agent: dict[str, Any] | None  # the options of one to keep running there


class Ready(Message):
    ticket: Ticket  # which leads to the gateway
    python: str
    userid: int
    directory: str


class Run(Message):
    number: int
    command: list[str]
    stdin: str
    variables: dict[str, str]


class Ran(Message):
    number: int
    outcome: Outcome | None
    error: str = ""


class Trouble(Message):
    problem: str | None  # None when it is over


class Stop(Message):
    """The instance is done with the host."""


class Connected(Message):
    stream: int


class Data(Message):
    stream: int
    data: bytes  # with none, the stream has ended


class Beat(Message):
    pass


AnyMessage = Open | Ready | Run | Ran | Trouble | Stop | Connected | Data | Beat
