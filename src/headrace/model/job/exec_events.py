"""The events of a job's exec eventlog (RFC 50), which tell how far each shard has come."""

from headrace.model.job.typed_event import TypedEvent


class ExecEvent(TypedEvent): ...


class Init(ExecEvent, name="init"): ...


class Starting(ExecEvent, name="starting"): ...


class AllStarted(ExecEvent, name="shell.start"): ...


class Done(ExecEvent, name="done"): ...


class Complete(ExecEvent, name="complete"):
    status: int


class FilesSeen(ExecEvent, name="files"):
    """The stamps of a DAG's job's files by path, of which an empty one means absent."""

    needed: dict[str, str]  # as the attempt started
    made: dict[str, str]  # as it ended


class ShardEvent(ExecEvent):
    rank: int
    shard: int = 0  # only if its id is not its rank
    attempt: int = 1


class PrologDone(ShardEvent, name="prolog.done", kw_only=True):
    status: int


class PrologsReady(ShardEvent, name="shell.ready", kw_only=True):
    granted: float  # the time of the grant whose prologs have all ended


class TasksStarted(ShardEvent, name="shell.init"):
    port: int = 0


class FirstTaskExit(ShardEvent, name="shell.task-exit"): ...


class TaskFault(ShardEvent, name="shell.fault", kw_only=True):
    status: int


class TasksDone(ShardEvent, name="shell.done", kw_only=True):
    status: int
    max_rss: int
    cpu_time: float
    without_mpi: bool = False
    interrupted: bool = False
    peak_mem: int = 0  # of all the job's processes on the node. With 0, `max_rss` has to stand in.
    gpu_time: float = 0.0  # the GPU-seconds in which its GPUs were busy
    gpu_watched: float = 0.0  # out of so many
    peak_gpu_mem: int | None = None


class TasksLost(ShardEvent, name="shell.lost"):
    interrupted: bool = False
    peak_mem: int = 0  # these two as they were last reported
    cpu_time: float = 0.0


class EpilogBegun(ShardEvent, name="epilog.start"): ...


class EpilogDone(ShardEvent, name="epilog.done", kw_only=True):
    status: int


class EpilogLost(ShardEvent, name="epilog.lost"):
    status: int = 0  # not 0 if the epilog was running
