"""The requests that a client may send. Each has an `op`, which is its class's name."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from headrace.formats.tree import Tree

# SQLite's integers are signed, and no id that we issue comes near the limit.
Number = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Extent = Annotated[int, Meta(ge=1, le=65535)]
Log = Literal["main", "exec"]

PAGE_ROWS = 1000


class Request(Struct, tag_field="op", tag=True, forbid_unknown_fields=True):
    pass


class Hello(Request):
    protocol: int


class Describe(Request):
    pass


class Shutdown(Request):
    wait: bool
    interrupted: bool = False  # by a signal, which in an allocation is most likely its end


class Backup(Request):
    destination: str  # absolute, on the manager's host
    nested: bool = False  # as a part of the backup of the instance around this one


class Drain(Request):
    queue: str | None = None
    idle: bool = False


class DescribeResources(Request):
    pass


class DrainNodes(Request):
    targets: str
    reason: str
    # For a node that is drained already: refuse, leave it, replace its reason, or its time too.
    mode: Literal["new", "update", "reason", "all"]


class UndrainNodes(Request):
    targets: str
    reason: str
    force: bool


class DescribeQueues(Request):
    names: list[str] | None


class SetQueues(Request):
    names: list[str] | None
    enabled: bool | None
    started: bool | None
    reason: str


class LoadPolicy(Request):
    name: str


class Templates(Request):
    """These jobs' jobspecs, without command and environment, each distinct one once."""

    ids: Annotated[list[Number], Meta(max_length=PAGE_ROWS)]


class Submit(Request):
    """Taken whole or not at all. Repeating it with the same token gives the same ids."""

    token: Annotated[str, Meta(max_length=64, pattern="^[0-9a-f]+$")]
    environments: list[Tree | None]
    templates: list[tuple[Tree, Number]]  # each with the index of its environment
    # A template's index, the command and the --cc id.
    jobs: Annotated[list[tuple[Number, Any, Number | None]], Meta(min_length=1)]
    urgency: int
    flags: list[str]
    # A group's name, and how many of its jobs may be past their dependencies at once.
    throttle: (
        tuple[Annotated[str, Meta(pattern="^[0-9a-f]{1,64}$")], Annotated[int, Meta(ge=1)]] | None
    ) = None


class AboutJob(Request):
    id: Number


class Raise(AboutJob):
    type: str
    severity: int
    note: str


class SetUrgency(AboutJob):
    urgency: int


class Memo(AboutJob):
    memo: Tree


class Kill(AboutJob):
    signal: int


class Update(AboutJob):
    updates: Tree


class Input(AboutJob):
    """The payload is the bytes. Answered once the tasks have taken them."""

    sender: str
    number: Number  # counts this sender's requests, so that a repeated one is dropped
    tasks: str | None  # an idset; the others get end-of-file
    eof: bool
    window: tuple[Extent, Extent] | None = None  # the rows and columns of its terminal


class Document(AboutJob):
    key: Literal["jobspec", "R"]
    base: bool = False


class Follow(AboutJob):
    """What is new for one job, in each of the streams that has a cursor here."""

    cursors: dict[Literal["main", "exec", "output"], Number]
    tail_bytes: Number | None = None  # where output begins, until its cursor has moved
    wait: bool = False


class CancelAll(Request):
    userid: int | None
    statuses: list[str]
    note: str = ""
    dry_run: bool = False


class Watch(Request):
    """Adds jobs to those that this connection waits for, and collects news of them."""

    ids: list[Number]
    log: Log
    event: str
    output: bool
    wait: bool


class Reap(Request):
    """Takes the result of a waitable job, once."""

    id: Number | None = None


class Journal(Request):
    after: Number
    # The purges that the client has accepted, by the last event that they took. None is any.
    horizon: Number | None
    wait: bool = False


class GetJobs(Request):
    ids: Annotated[list[Number], Meta(max_length=PAGE_ROWS)]


class ListJobs(Request):
    constraint: Tree
    limit: Annotated[int, Meta(ge=1, le=PAGE_ROWS)]
    cursor: tuple[Annotated[int, Meta(ge=0, le=2)], float, Number] | None = None


class Stats(Request):
    pass


class Usage(Request):
    by: Literal["user", "name", "queue", "dag"]
    since: float


class Purge(Request):
    ids: list[Number] | None
    age_limit: Annotated[float, Meta(ge=0)] | None
    num_limit: Number | None
    dry_run: bool


class CancelJobs(Request):
    ids: list[Number]
    note: str


class LastJobs(Request):
    limit: Annotated[int, Meta(ge=1, le=100 * PAGE_ROWS)]
    before: Number | None = None


class Why(AboutJob):
    pass


class Emit(AboutJob):
    symbol: str


class ClearSymbol(Request):
    symbol: str
    is_global: bool


class Rerun(Request):
    ids: list[Number] | None  # None is all that failed
    dag: str | None
    canceled: bool
    dry_run: bool


class FindDag(Request):
    name: str


class ListDags(Request):
    before: Number
    limit: Annotated[int, Meta(ge=1, le=PAGE_ROWS)]


class AboutDag(Request):
    dag: Number


class DagStatus(AboutDag):
    causes: Annotated[int, Meta(ge=0, le=PAGE_ROWS)] = 0
    wait: Literal["done", "change"] | None = None
    ended: int = 0  # a change is any other number of ended jobs


class CloseDag(AboutDag):
    pass


class CancelDag(AboutDag):
    note: str


class DagMembers(AboutDag):
    pass


class DagEvents(AboutDag):
    span: tuple[Number, Number] | None


class Declared(Request):
    """These jobs' rows, each with the dependencies in its jobspec."""

    ids: Annotated[list[Number], Meta(max_length=PAGE_ROWS)]


class RegisterNest(AboutJob):
    nest: Tree


class FindNest(AboutJob):
    wait: bool
    ready: bool  # whether all its nodes must have joined


class SetEnd(Request):
    end: Annotated[float, Meta(ge=0)]


class AwaitNodes(Request):
    count: Number


class SignalAll(Request):
    signal: Annotated[int, Meta(ge=1, le=64)]


class Grow(AboutJob):
    count: Annotated[int, Meta(ge=1, le=2**31 - 1)]
    shape: str | None
    same_nodes: bool
    by_itself: bool


class Shrink(AboutJob):
    count: Annotated[int, Meta(ge=1)] | None
    ranks: str | None
    by_itself: bool


class ConfirmShrink(AboutJob):
    pass


class Metrics(AboutJob):
    values: dict[str, float]


class Requeue(AboutJob):
    note: str


class Appetite(Request):
    """How many more nodes the queue could use, and which have been idle for so long."""

    idle_seconds: float


class RetireNodes(Request):
    """Jobs that are still on these members after `seconds` are requeued."""

    members: list[str]
    seconds: Annotated[float, Meta(ge=0, le=1e12)]
