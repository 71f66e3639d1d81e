"""The requests that a client may send, each with the type of its reply.

On the socket, a request is its fields and an `op`, which is its class's name. A client sends the
fields as given. The manager checks them against these annotations (`protocol/decoding.py`).

`submit` imports this module, so it must be quick to load: no annotation is evaluated here.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar, dataclass_transform

if TYPE_CHECKING:
    from collections.abc import Sequence

    from msgspec import Meta

    from headrace.formats.tree import Tree
    from headrace.model.job.order import SortKey
    from headrace.protocol import replies  # noqa: F401 (named in the quoted bases)
    from headrace.protocol.fields import PAGE_ROWS, Extent, Log, Number, PageSize, Positive

Reply = TypeVar("Reply")
# For a node that is drained already: refuse, leave it, replace its reason, or its time too.
DrainMode = Literal["new", "update", "reason", "all"]


@dataclass_transform(kw_only_default=True)
class Request(Generic[Reply]):
    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def __class_getitem__(cls, reply: object) -> type:
        return cls  # `Generic` would compile each quoted name


class Hello(Request["replies.Hello"]):
    protocol: int


class Describe(Request["replies.Describe"]):
    pass


class Shutdown(Request["replies.Done"]):
    wait: bool
    interrupted: bool = False  # by a signal, which in an allocation is most likely its end


class Backup(Request["replies.Backup"]):
    destination: str  # absolute, on the manager's host
    nested: bool = False  # as a part of the backup of the instance around this one


class Drain(Request["replies.Done"]):
    queue: str | None = None
    idle: bool = False


class DescribeResources(Request["replies.Resources"]):
    pass


class DescribeShares(Request["replies.Shares"]):
    pass


class DescribeProviders(Request["replies.Providers"]):
    pass


class DrainNodes(Request["replies.Done"]):
    targets: str
    reason: str
    mode: DrainMode


class UndrainNodes(Request["replies.Done"]):
    targets: str
    reason: str
    force: bool


class DescribeQueues(Request["replies.Queues"]):
    names: Sequence[str] | None


class SetQueues(Request["replies.Done"]):
    names: Sequence[str] | None
    enabled: bool | None
    started: bool | None
    reason: str


class LoadPolicy(Request["replies.Done"]):
    name: str


class Templates(Request["replies.Templates"]):
    """These jobs' jobspecs, without command and environment, each distinct one once."""

    ids: Annotated[Sequence[Number], Meta(max_length=PAGE_ROWS)]


class Submit(Request["replies.Submitted"]):
    """Taken whole or not at all. Repeating it with the same token gives the same ids."""

    token: Annotated[str, Meta(max_length=64, pattern="^[0-9a-f]+$")]
    environments: list[Tree | None]
    templates: list[tuple[Tree, Number]]  # each with the index of its environment
    # A template's index, the command and the --cc id.
    jobs: Annotated[list[tuple[Number, Any, Number | None]], Meta(min_length=1)]
    urgency: int
    flags: Sequence[str]
    # Pairs of indexes: an environment, and an earlier one whose variables it has too.
    bases: Sequence[tuple[Number, Number]] = ()
    params: Sequence[Tree | None] = ()  # for each job, if any has some
    # A group's name, and how many of its jobs may be past their dependencies at once.
    throttle: tuple[Annotated[str, Meta(pattern="^[0-9a-f]{1,64}$")], Positive] | None = None
    # The same for how many of its jobs may fail. For a job in a DAG, the group is that DAG.
    max_fails: tuple[Annotated[str, Meta(pattern="^[0-9a-f]{1,64}$")], Positive] | None = None
    existing_files: Sequence[str] = ()  # of those that jobs in a DAG need, as the client sees them
    continues: Number | None = None  # an earlier job of the array that these copies belong to
    submitter: Number | None = None  # the job in which the client runs, perhaps of another instance


class AboutJob(Request[Reply]):
    id: Number


class Raise(AboutJob["replies.Done"]):
    type: str
    severity: int
    note: str


class SetUrgency(AboutJob["replies.Urgency"]):
    urgency: int


class Memo(AboutJob["replies.Done"]):
    memo: Tree


class Kill(AboutJob["replies.Done"]):
    signal: int


class Update(AboutJob["replies.Done"]):
    updates: Tree


class Input(AboutJob["replies.Input"]):
    """The payload is the bytes. Answered once the tasks have taken them."""

    sender: str
    number: Number  # counts this sender's requests, so that a repeated one is dropped
    tasks: str | None  # an idset; the others get end-of-file
    eof: bool
    window: tuple[Extent, Extent] | None = None  # the rows and columns of its terminal


class Document(AboutJob["replies.Document"]):
    key: Literal["jobspec", "R"]
    base: bool = False


class Follow(AboutJob["replies.Follow"]):
    """What is new for one job, in each of the streams that has a cursor here."""

    cursors: dict[Literal["main", "exec", "sched", "output"], Number]
    tail_bytes: Number | None = None  # where output begins, until its cursor has moved
    only_stderr: bool = False
    wait: bool = False


class LocateOutput(AboutJob["replies.OutputFiles"]):
    follows: bool


class ReadOutput(AboutJob["replies.FilePiece"]):
    file: Number  # its place in the reply to `LocateOutput`
    offset: Annotated[int, Meta(ge=0, le=2**62)]
    size: Annotated[int, Meta(ge=0, le=2**20)]


class LastChunks(Request["replies.LastChunks"]):
    """The last chunk of each job's standard output from task 0, if that is a small one."""

    ids: Annotated[Sequence[Number], Meta(max_length=6 * PAGE_ROWS)]


class CancelAll(Request["replies.Count"]):
    userid: int | None
    statuses: list[str]
    note: str = ""
    dry_run: bool = False


class SetUrgencies(Request["replies.Count"]):
    """Of all the pending jobs that match."""

    urgency: int
    userid: int | None
    dag: str | None = None
    name: str | None = None


class UpdateJobs(Request["replies.Count"]):
    """These jobs, or else all the pending ones that match. A duration may be text such as `+1h`."""

    updates: Tree
    ids: Sequence[Number] | None = None
    userid: int | None = None
    dag: str | None = None
    name: str | None = None
    dry_run: bool = False


class Watch(Request["replies.Watch"]):
    """Adds jobs to those that this connection waits for, and collects news of them."""

    ids: Annotated[Sequence[Number], Meta(max_length=5 * PAGE_ROWS)]
    log: Log
    event: str
    output: bool
    wait: bool


class Reap(Request["replies.Reaped"]):
    """Takes the result of a waitable job, once."""

    id: Number | None = None


class Journal(Request["replies.Journal"]):
    after: Number
    # The last purged event that the client knows to be missing. With None, it accepts any purge.
    horizon: Number | None
    wait: bool = False


class GetJobs(Request["replies.Rows"]):
    ids: Annotated[Sequence[Number], Meta(max_length=PAGE_ROWS)]


class GetDetails(Request["replies.Rows"]):
    """The `JobDetails` of each job. If they are large, only those of the first few jobs."""

    ids: Annotated[Sequence[Number], Meta(max_length=PAGE_ROWS)]


class GetNumbers(Request["replies.Numbers"]):
    ids: Annotated[Sequence[Number], Meta(max_length=PAGE_ROWS)]


class FindNumber(Request["replies.Numbers"]):
    """The job with this number, or the jobs of that array whose numbers come after `after`."""

    number: Number
    element: Number | None
    after: Number
    limit: PageSize


class ListJobs(Request["replies.Page"]):
    constraint: Tree
    limit: PageSize
    cursor: tuple[Annotated[int, Meta(ge=0, le=2)], float, Number] | None = None


class SortJobs(Request["replies.SortedPage"]):
    """The last four fields are those of `Order`."""

    constraint: Tree
    limit: PageSize
    key: SortKey
    descending: bool
    start: Number | None
    backwards: bool


class Stats(Request["replies.Stats"]):
    pass


class Usage(Request["replies.Rows"]):
    by: Literal["user", "name", "queue", "dag"]
    since: float


class Purge(Request["replies.Purged"]):
    ids: Sequence[Number] | None
    age_limit: Annotated[float, Meta(ge=0)] | None
    num_limit: Number | None
    dry_run: bool


class CancelJobs(Request["replies.Count"]):
    ids: Sequence[Number]
    note: str


class LastJobs(Request["replies.Ids"]):
    limit: Annotated[int, Meta(ge=1, le=100 * PAGE_ROWS)]
    before: Number | None = None


class Readings(AboutJob["replies.Readings"]):
    pass


class Why(AboutJob["replies.Why"]):
    pass


class FailedRoots(Request["replies.Rows"]):
    """The root causes of the caller's failures: each job's id, and how many it took down."""

    dag: str | None
    since: float


class LastWords(Request["replies.Rows"]):
    """The end of the stored stderr and stdout of these attempts, each a job's id and a number."""

    attempts: Annotated[Sequence[tuple[Number, Number]], Meta(max_length=PAGE_ROWS)]


class Emit(AboutJob["replies.Done"]):
    symbol: str


class ClearSymbol(Request["replies.Done"]):
    symbol: str
    is_global: bool


class SendMessage(Request["replies.Done"]):
    name: str
    is_global: bool


class Rerun(Request["replies.Reruns"]):
    ids: Sequence[Number] | None  # None is all that failed
    dag: str | None
    canceled: bool
    dry_run: bool
    failed_too: bool = False  # beside the ids
    downstream: bool = False
    updates: Tree | None = None  # other resources, as in `Update`


class GetFileStamps(Request["replies.FileStamps"]):
    """What each job's last attempt found and left of the files that it declared."""

    ids: Annotated[Sequence[Number], Meta(max_length=PAGE_ROWS)]


class FindDag(Request["replies.DagId"]):
    name: str
    asker: Number | None = None  # the job in which the client runs, perhaps of another instance


class ListDags(Request["replies.Dags"]):
    before: Number
    limit: PageSize


class AboutDag(Request[Reply]):
    dag: Number


class DagStatus(AboutDag["replies.DagStatus"]):
    causes: Annotated[int, Meta(ge=0, le=PAGE_ROWS)] = 0
    wait: Literal["done", "change"] | None = None
    ended: int = 0  # as last seen; "change" waits until the number differs


class CloseDag(AboutDag["replies.Done"]):
    pass


class CancelDag(AboutDag["replies.Count"]):
    note: str


class DagMembers(AboutDag["replies.Ids"]):
    pass


class DagEvents(AboutDag["replies.DagEvents"]):
    span: tuple[Number, Number] | None


class Declared(Request["replies.Declared"]):
    """These jobs' rows, each with the dependencies in its jobspec."""

    ids: Annotated[Sequence[Number], Meta(max_length=PAGE_ROWS)]


class RegisterNest(AboutJob["replies.Done"]):
    nest: Tree


class FindNest(AboutJob["replies.Nest"]):
    wait: bool
    ready: bool  # whether all its nodes must have joined


class ReadOutbox(Request["replies.Outbox"]):
    """What a nested instance wants from the one around it, and has for it."""

    unlike: str | None = None  # waits while it has this digest


class TakeAnswers(Request["replies.Done"]):
    answers: dict[str, tuple[str | None, dict[str, str] | None]]


class AskParent(AboutJob["replies.Answers"]):
    """For the instance within this job. Waits until any of the questions has an answer."""

    questions: dict[str, tuple[Tree, str | None]]  # each a dependency, and its job's directory


class Deliver(AboutJob["replies.Done"]):
    """Symbols that the jobs within this job are to make, and those that they have made."""

    promised: Sequence[str]
    delivered: Sequence[str]


class SetEnd(Request["replies.Done"]):
    end: Annotated[float, Meta(ge=0)]
    allocation: str | None = None  # one that has joined; by default, the enclosing job


class AwaitNodes(Request["replies.Done"]):
    count: Number


class SignalAll(Request["replies.Done"]):
    signal: Annotated[int, Meta(ge=1, le=64)]


class Grow(AboutJob["replies.Resize"]):
    count: Annotated[int, Meta(ge=0, le=2**31 - 1)]
    shape: str | None
    same_nodes: bool
    by_itself: bool
    pools: dict[str, Positive] | None = None
    duration: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    timeout: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class CancelGrowth(AboutJob["replies.Resize"]):
    pass


class Shrink(AboutJob["replies.Resize"]):
    count: Positive | None
    ranks: str | None
    by_itself: bool
    pools: dict[str, Positive] | None = None


class ConfirmShrink(AboutJob["replies.Resize"]):
    pass


class Metrics(AboutJob["replies.Done"]):
    values: dict[str, float]


class Requeue(AboutJob["replies.Done"]):
    note: str


class Suspend(AboutJob["replies.Done"]):
    note: str


class Resume(AboutJob["replies.Done"]):
    pass


class Appetite(Request["replies.Appetite"]):
    """How many more nodes the queue could use, and which have been idle for so long."""

    idle_seconds: float


class RetireNodes(Request["replies.Done"]):
    """Jobs that are still on these members after `seconds` are requeued."""

    members: list[str]
    seconds: Annotated[float, Meta(ge=0, le=1e12)]
