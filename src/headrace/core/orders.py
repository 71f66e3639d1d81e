"""What the core tells an agent to do, and what an agent reports back.

Each names its job and attempt, and repeating one changes nothing. The exceptions are `Signal`,
which is never repeated, and `Output`, which the link delivers exactly once.
"""

from msgspec import Struct


class AboutAttempt(Struct, array_like=True, tag=True, gc=False):
    job: int
    attempt: int


class Launch(AboutAttempt):
    """Start this node's tasks."""

    template: int
    name: str
    cores: tuple[int, ...]
    gpus: tuple[int, ...]
    node_index: int
    nnodes: int
    first_task: int
    local_tasks: int
    total_tasks: int
    duration: float  # 0 for no limit


class SetDuration(AboutAttempt):
    """The time limit is now this long, counted from the launch."""

    duration: float


class Signal(AboutAttempt):
    number: int


class Terminate(AboutAttempt):
    """Send this signal, and SIGKILL after the grace."""

    number: int


Order = Launch | SetDuration | Signal | Terminate


class Report(AboutAttempt):
    timestamp: float


class Started(Report):
    pass


class Raised(Report):
    """A fatal exception: a task could not start, or the time ran out."""

    kind: str
    note: str


class Exited(Report):
    """This node's tasks, and all that they left behind, are gone."""

    status: int
    max_rss: int
    cpu_time: float


class Output(Report):
    task: int
    stream: int  # 1 or 2, as the descriptors are numbered
    data: bytes


AnyReport = Started | Raised | Exited | Output
