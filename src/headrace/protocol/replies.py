"""The JSON objects with which the manager answers."""

# ruff: noqa: UP013 (a short reply reads best on one line)

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

from headrace.formats.tree import Tree
from headrace.model.job.explanation import Explanation

Row = Any  # the fields of `JobInfo` in order: stored JSON to the manager, and a list to a client
Entry = Any  # of the journal: its sequence number, a job's id and an event

Why = Explanation
Done = TypedDict("Done", {})
Hello = TypedDict(
    "Hello",
    {
        "dormant": bool,
        "pid": int,
        "host": str,
        "userid": NotRequired[int],
        "protocol": NotRequired[int],
        "takes_nodes": NotRequired[bool],
    },
)
Backup = TypedDict("Backup", {"nests_in_use": list[tuple[str, str]]})
Resources = TypedDict("Resources", {"nodes": list[Tree], "pools": Tree, "config": Tree})
Providers = TypedDict("Providers", {"providers": list[Tree]})
Shares = TypedDict("Shares", {"shares": list[Tree] | None})  # None if fair share is off
Queues = TypedDict("Queues", {"queues": list[Tree], "scheduler": Tree})
Stats = TypedDict("Stats", {"counts": Sequence[tuple[str, str, int]], "resources": Tree})
Appetite = TypedDict("Appetite", {"nodes": int, "more": int, "idle": list[str]})
Nest = TypedDict(
    "Nest",
    {"nest": Tree | None, "active": bool, "ended": NotRequired[float | None], "userid": int | None},
)

Submitted = TypedDict("Submitted", {"first": int, "warnings": list[str]})
Count = TypedDict("Count", {"count": int})
Purged = TypedDict("Purged", {"count": int, "inactive": int})
Urgency = TypedDict("Urgency", {"before": int})
Resize = TypedDict("Resize", {"request": int})
Input = TypedDict("Input", {"open": bool})
# In a dry run each new id is None, and `links` says how the jobs downstream depend on the others.
Reruns = TypedDict(
    "Reruns", {"reruns": Sequence[tuple[int, Any]], "links": Sequence[tuple[int, str]]}
)
FileStamps = TypedDict("FileStamps", {"stamps": list[dict[str, dict[str, str]]]})

Ids = TypedDict("Ids", {"ids": list[int]})
Numbers = TypedDict("Numbers", {"numbers": Sequence[tuple[int, int, int | None, int | None]]})
Rows = TypedDict("Rows", {"rows": list[Row]})
Page = TypedDict("Page", {"rows": list[Row], "cursor": tuple[int, float, int] | None})
Reaped = TypedDict("Reaped", {"row": Row | None})
Readings = TypedDict("Readings", {"readings": Sequence[Sequence[Any]]})
Document = TypedDict("Document", {"document": Tree})
Templates = TypedDict("Templates", {"keys": Sequence[Any], "templates": list[tuple[int, Any]]})
Watch = TypedDict("Watch", {"settled": list[tuple[Row, bool]], "printed": list[int]})
Journal = TypedDict("Journal", {"entries": list[Entry], "cursor": int, "last": int, "horizon": int})

DagId = TypedDict("DagId", {"dag": int, "is_own": bool})
Dags = TypedDict("Dags", {"dags": list[Tree]})
DagStatus = TypedDict("DagStatus", {"dag": Tree, "causes": list[tuple[Row, int]]})
DagEvents = TypedDict("DagEvents", {"entries": list[Entry], "span": tuple[int, int] | None})
Declared = TypedDict("Declared", {"jobs": list[tuple[Row, int]], "dependencies": list[list[Tree]]})


class Describe(TypedDict):
    pid: int
    uri: str
    state_dir: str
    phase: str
    owner: int
    started_at: float
    size: int
    depth: int
    provider: str | None
    expiration: float | None
    version: str
    agents: list[Tree]


class SortedPage(TypedDict):
    rows: list[Row]
    has_earlier: bool
    has_later: bool
    count: int
    count_is_exact: bool  # or else there are more than `count`


class LastChunks(TypedDict):
    chunks: list[tuple[int, int, int]]  # the job, the attempt, and the size of its part
    payload: NotRequired[bytes]


class Follow(TypedDict):
    cursors: dict[Literal["main", "exec", "sched", "output"], int]
    more: bool
    ended: bool
    main: NotRequired[list[Any]]
    exec: NotRequired[list[Any]]
    sched: NotRequired[list[Any]]
    chunks: NotRequired[list[Any]]  # each with the size of its part of the payload
    payload: NotRequired[bytes]


class OutputFiles(TypedDict):
    files: list[tuple[str, str, bool]]  # the path, the host, and whether its tasks have started
    has_more_files: bool
    userid: int
    is_call: bool
    ended: bool


class FilePiece(TypedDict):
    fate: Literal["read", "early", "failed", "silent", "unreached"]
    cause: NotRequired[str]
    file_size: NotRequired[int]
    identity: NotRequired[int]
    payload: NotRequired[bytes]


class Outbox(TypedDict):
    questions: dict[str, tuple[Tree, str | None]]
    promised: list[str]
    delivered: list[str]
    digest: str


class Answers(TypedDict):
    answers: dict[str, tuple[str | None, Tree | None]]  # why it failed, if it did, and the cause
