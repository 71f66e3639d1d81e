"""The messages between the manager and an agent, as msgpack over ZeroMQ.

ZeroMQ loses messages only when a connection breaks, and each new connection begins with `Hello`.
The manager answers by repeating its orders, and the agent by repeating its reports.
"""

import os
from typing import Literal

from msgspec import DecodeError, Struct

from headrace.config.settings import NodeConfig
from headrace.model.orders import (
    AboutAttempt,
    AnyReport,
    Launch,
    PassOn,
    PrefetchedLaunch,
    Rebind,
    Recall,
    Resume,
    RunScript,
    SetDuration,
    Signal,
    Suspend,
    Terminate,
)
from headrace.model.resources.gpus import Gpu
from headrace.model.resources.numa import UNIFORM, NumaMap

AGENT_PROTOCOL = 3
UNREADABLE = (DecodeError, RecursionError)  # what decoding a message may raise

# The exit codes by which a dismissed agent tells its watchdog what to do.
EXIT_REJOIN, EXIT_REFUSED = 75, 76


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
    # Set if a provider started the agent. The manager may then give it another rank.
    member: str = ""
    group: str = ""
    address: str = ""
    number: int = 0  # counts this process's greetings
    numa: NumaMap = UNIFORM
    gpus: tuple[Gpu, ...] = ()


class Reports(Message):
    """Reports are numbered through an incarnation. With none, this is a heartbeat."""

    first: int
    reports: list[AnyReport]


class InputTaken(Message):
    job: int
    sender: str
    number: int


class FilePiece(Message):
    """The answer to `ReadFile`."""

    job: int
    token: str
    cause: str = ""  # why it could not be read
    too_early: bool = False  # the job has yet to open it
    data: bytes = b""
    file_size: int = 0
    identity: int = 0


class Relayed(Message):
    """Bytes between a client and the manager. With none, the stream has ended."""

    stream: int
    data: bytes
    guest: int | None = None  # the client's user, unless that is the agent's own


class AtBarrier(AboutAttempt):
    """All of this node's tasks are waiting, and have put these keys since the last barrier."""

    number: int
    nodes: int
    keys: dict[str, str]


class PastBarrier(AboutAttempt):
    number: int
    keys: dict[str, str]


class Farewell(Message):
    """The agent is leaving. The manager echoes this after its last launch for that agent."""


class Welcome(Message):
    incarnation: str  # whose reports are wanted: the agent's own, or first its predecessor's
    committed: int
    heartbeat_seconds: float
    config: NodeConfig
    rank: int
    owner: int
    multi_user: bool
    hello: int = 0  # the number of the greeting that it answers


class Run(Message):
    launch: Launch | PrefetchedLaunch
    command: bytes  # JSON, which unlike msgpack can hold text that is not UTF-8
    copy: int | None
    # The jobspec as JSON, unless this connection has carried the template before.
    jobspec: bytes | None
    slurm: dict[str, str] | None = None  # Slurm's variables, for a job from its commands


class ForgetTemplates(Message):
    pass


class Feed(AboutAttempt):
    sender: str
    number: int
    tasks: str | None
    data: bytes
    eof: bool
    window: tuple[int, int] | None = None


class ReadFile(Message):
    """Read this much of a job's output file, with the rights of that user."""

    job: int
    token: str
    userid: int
    path: bytes
    offset: int
    size: int


Instruction = (
    Run
    | PassOn
    | Rebind
    | Recall
    | Resume
    | RunScript
    | SetDuration
    | Signal
    | Suspend
    | Terminate
    | Feed
    | ReadFile
    | PastBarrier
    | Farewell
    | ForgetTemplates
)


class Orders(Message):
    committed: int  # the agent may forget its reports up to this one
    instructions: list[Instruction]


class Greet(Message):
    """The manager does not know this connection, and asks for a `Hello`."""


class Dismiss(Message):
    """Kill everything and leave."""

    reason: str
    outcome: Literal["done", "rejoin", "refused"] = "done"


FromAgent = Hello | Reports | InputTaken | FilePiece | AtBarrier | Relayed | Farewell
FromManager = Welcome | Orders | Greet | Dismiss | Relayed


def agents_endpoint(runtime_dir: str) -> str:
    return "ipc://" + os.path.join(runtime_dir, "agents")
