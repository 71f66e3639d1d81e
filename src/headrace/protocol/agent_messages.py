"""The messages between the manager and an agent, as msgpack over ZeroMQ.

ZeroMQ loses messages only when a connection breaks, and each new connection begins with `Hello`.
The manager answers by repeating its orders, and the agent by repeating its reports.
"""

import os

from msgspec import Struct

from headrace.core.orders import (
    AboutAttempt,
    AnyReport,
    Launch,
    NextInLine,
    Recall,
    RunScript,
    SetDuration,
    Signal,
    Terminate,
)
from headrace.formats.settings import NodeConfig

AGENT_PROTOCOL = 2


class Message(Struct, array_like=True, tag=True):
    pass


class Hello(Message):
    protocol: int
    rank: int
    host: str
    pid: int
    incarnation: str
    welcomed: bool  # whether this incarnation has ever been given work
    ncores: int
    ngpus: int
    # Set while this agent still has reports from the spool of one that died.
    predecessor: str | None
    memory: int = 0
    sockets: tuple[int, ...] = ()
    enforces_memory: bool = False


class Reports(Message):
    """Reports are numbered through an incarnation. With none, this is a heartbeat."""

    first: int
    reports: list[AnyReport]


class InputTaken(Message):
    job: int
    sender: str
    number: int


class Welcome(Message):
    incarnation: str  # whose reports are wanted: the agent's own, or first its predecessor's
    committed: int
    heartbeat_seconds: float
    config: NodeConfig


class Run(Message):
    launch: Launch | NextInLine
    command: bytes  # JSON, which unlike msgpack can hold text that is not UTF-8
    copy: int | None
    # The jobspec as JSON, unless this connection has carried the template before.
    jobspec: bytes | None


class ForgetTemplates(Message):
    pass


class Feed(AboutAttempt):
    sender: str
    number: int
    tasks: str | None
    data: bytes
    eof: bool


Instruction = Run | Recall | RunScript | SetDuration | Signal | Terminate | Feed | ForgetTemplates


class Orders(Message):
    committed: int  # the agent may forget its reports up to this one
    instructions: list[Instruction]


class Greet(Message):
    """The manager does not know this connection, and asks for a `Hello`."""


class Dismiss(Message):
    """Kill everything and leave."""

    reason: str


FromAgent = Hello | Reports | InputTaken
FromManager = Welcome | Orders | Greet | Dismiss


def agents_endpoint(runtime_dir: str) -> str:
    return "ipc://" + os.path.join(runtime_dir, "agents")
