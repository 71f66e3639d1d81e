"""What the core tells an agent to do, and what an agent reports back.

Repeating one changes nothing. The exceptions are `Signal` and `PrefetchedLaunch`, which are never
repeated, and `Output` and `Returned`, which the link delivers exactly once. Tags and the order of
fields are stored in agents' spools, so they never change.
"""

from typing import Literal

from msgspec import Struct

from headrace.model.resources.gpus import Gpu, Shares
from headrace.model.resources.layout import TaskGroup

ScriptKind = Literal["prolog", "epilog"]

STDERR_TAIL = 3  # the end of what a failed task wrote to a file, kept only to explain the failure
FILE_GAP = 6  # how many bytes a limit on output kept out of a file, in decimal
# An agent starts no prefetched job that it has had for longer, so the plan knows when all will end.
PREFETCH_KEEPS_SECONDS = 10.0
# A prefetched job with this follows no failure, since the manager may want to cancel it for that.
ANY_SUCCESS = -1


def token_of(attempt: int, shard: int) -> int:
    """To an agent, each shard of an attempt is an attempt of its own."""
    return attempt if shard >= 0 else attempt | -shard << 32


def split_token(token: int) -> tuple[int, int]:
    """The attempt, and the shard's id negated. That is 0 if the shard's id is its node's rank."""
    return token & 0xFFFFFFFF, token >> 32


class AboutAttempt(Struct, array_like=True, tag=True, gc=False):
    job: int
    attempt: int  # a token, from `token_of`

    @property
    def attempt_number(self) -> int:
        return split_token(self.attempt)[0]


class Launch(AboutAttempt):
    """Start this node's tasks."""

    template: int
    name: str
    cores: tuple[int, ...]
    gpus: tuple[int, ...]
    memory: int
    node_index: int
    nnodes: int
    groups: list[TaskGroup]
    total_tasks: int
    duration: float  # 0 for no limit
    userid: int
    # For a job of several tasks: how they lie on the nodes, and where they can meet.
    nodes_with_tasks: int = 1
    mapping: str = ""
    meeting: tuple[str, int] = ("", 0)  # the first node's address and port; 0 for it to choose
    awaited: bool = False  # others may be waiting for its `Started`
    location: tuple[tuple[str, str], ...] = ()  # the node's group at each level, and its provider
    providers: tuple[str, ...] = ()  # of all the job's nodes
    stream: int = 0  # whose next job gets its resources when it ends
    after: int = 0  # for a prefetched job: one whose success it depends on, or ANY_SUCCESS
    gpu_shares: Shares = ()
    nest_gpus: tuple[Gpu, ...] = ()  # what `gpus` are like, for the instance that the job holds
    alternative: int | None = None  # which of its equivalent requests, if it has several


class PrefetchedLaunch(Launch, tag="NextInLine"):
    """Start this on the resources of the next job of its stream to end, or not at all."""


def may_follow(heir: Launch, ended: Launch, succeeded: bool) -> bool:
    return not heir.after or (succeeded and heir.after in (ended.job, ANY_SUCCESS))


class PassOn(AboutAttempt):
    """This running job now belongs to the stream."""

    stream: int


class Recall(Struct, array_like=True, tag=True):
    """Start none of these prefetched jobs, and answer with `Returned`."""

    token: str
    jobs: list[int]


class SetDuration(AboutAttempt):
    """The time limit is now this long, counted from the launch."""

    duration: float


class RunScript(AboutAttempt):
    kind: ScriptKind
    command: list[str]
    userid: int


class Signal(AboutAttempt):
    number: int


class Terminate(AboutAttempt):
    """Send this signal, and SIGKILL after the grace."""

    number: int
    grace: float | None = None  # None for the node's own


class Suspend(AboutAttempt):
    """Stop all its processes, and its time limit."""


class Resume(AboutAttempt):
    pass


class Rebind(AboutAttempt):
    """Bind the running tasks to these resources, after a resize."""

    cores: tuple[int, ...]
    gpus: tuple[int, ...]
    memory: int
    gpu_shares: Shares = ()


Order = (
    Launch
    | PrefetchedLaunch
    | PassOn
    | Rebind
    | Recall
    | Resume
    | RunScript
    | SetDuration
    | Signal
    | Suspend
    | Terminate
)


class Report(AboutAttempt):
    timestamp: float


class Started(Report):
    port: int = 0


class FirstExit(Report):
    """A task has ended, of a job with an exit-timeout."""


class PrefetchStarted(Report, tag="TookUp"):
    """Only in spools of version 0.1: a prefetched job has started on these cores and GPUs."""

    cores: tuple[int, ...]
    gpus: tuple[int, ...]


class Raised(Report):
    """A fatal exception: a task could not start, or the time ran out."""

    kind: str
    note: str
    status: int = 0  # of the task at fault, which then stands for the whole job


class GpuUse(Struct, array_like=True, gc=False):
    """What a job has done with its GPUs on one node."""

    busy: float = 0.0  # GPU-seconds
    watched: float = 0.0  # the GPU-seconds of which it is known how busy they were
    peak_mem: int | None = None  # on any one GPU


class FileStamps(Struct, array_like=True, gc=False):
    """In the order of the job's `needed_files` and `made_files`. Empty if it did not get so far."""

    needed: list[str]  # as it started
    made: list[str]  # as it ended


class Exited(Report):
    """This node's tasks, and all that they left behind, are gone."""

    status: int
    max_rss: int
    cpu_time: float
    missing: str = ""  # a file that the job was to make, and that is not there
    without_mpi: bool = False  # its tasks were offered PMI, and none spoke it
    interrupted: bool = False  # a task was still there when it was told to end
    successor: int = 0  # the prefetched job that has been started on its resources
    peak_mem: int = 0  # of all the job's processes on the node; 0 if only `max_rss` is known
    gpu: GpuUse | None = None
    files: FileStamps | None = None  # for a job in a DAG


class Measured(Report):
    """What the attempt uses on this node, in all its shards there."""

    # Since the report before: the fields of a `Reading`.
    seconds: float
    memory: int
    cores: float
    gpu: float | None
    gpu_memory: int | None
    # So far. The times leave out what the `Exited` of another shard has told.
    peak_mem: int
    cpu_time: float
    gpu_so_far: GpuUse | None = None


class ScriptEnded(Report):
    kind: ScriptKind
    status: int
    note: str


class Stuck(Report):
    """Processes are still there, long after SIGKILL."""


class Stalled(Report):
    """The agent has been waiting on one of the job's files. With no `activity`, that is over."""

    activity: str  # such as "open /data/log"


class Matched(Report):
    """A line of output met one of the job's `on-output` rules."""

    rule: int
    line: str


class Output(Report):
    task: int
    stream: int  # 1 or 2, as the descriptors are numbered, or STDERR_TAIL or FILE_GAP
    data: bytes


class Returned(Struct, array_like=True, tag=True):
    """No recalled job has been started, apart from those that earlier reports name."""

    token: str


PREEMPT, RESIZE = "preempt", "resize"  # why tasks are told to checkpoint and end
DECLINED = "declined"  # the kind of `Raised` for a launch that came as the agent was leaving
FINAL_RETURN = "final"  # the token of a `Returned` that a dead agent's successor adds for it

AnyReport = (
    Started
    | FirstExit
    | PrefetchStarted
    | Raised
    | Exited
    | ScriptEnded
    | Stuck
    | Stalled
    | Matched
    | Measured
    | Output
    | Returned
)
