"""What a job held at each point of its life, folded from its eventlog."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.model.job.eventlog import Event
from headrace.model.job.usage import Usage
from headrace.model.resources.gpus import total
from headrace.model.resources.rset import ResourceSet, describe

if TYPE_CHECKING:
    from headrace.model.job.fold import JobFold

CHANGES = frozenset(
    {"alloc", "realloc", "release", "requeue", "grow", "shrink", "suspend", "resume"}
)
MERGED = "a later request includes it"  # the note of a lapse
_OF_REQUESTS = frozenset({"grow-request", "shrink-request", "resize-lapse"})


@dataclass(frozen=True, slots=True, kw_only=True)
class JobResources:
    """What a job holds at one moment, and what it has been charged until then."""

    timestamp: float
    event: str | None  # the latest that changed what it holds
    ranks: str  # an idset
    nodelist: str
    nnodes: int
    ncores: int
    ngpus: float
    memory: int
    pools: dict[str, int]
    core_seconds: float
    gpu_seconds: float
    node_seconds: float
    epilog_seconds: float  # those of the core-seconds that went to epilogs that have ended
    resource_set: Tree  # R
    activity: str | None  # growing, shrinking or suspended
    leaving: Tree | None  # the fragment of R that a shrink under way will take
    borrowed: dict[str, int] = field(default_factory=dict)  # those of `pools` that it grew by
    # The growths that go back by themselves, each with its `request`, `until`, `count` and `pools`.
    due_back: list[Tree] = field(default_factory=list)


def held_at(events: Iterable[Event], time: float) -> JobResources:
    job, latest = _new_fold(), None
    for event in events:
        if event.timestamp > time:
            break
        job.apply(event)
        latest = event.name if event.name in CHANGES else latest
    return _snapshot(job, time, latest)


def held_history(events: Iterable[Event]) -> Iterator[JobResources]:
    job = _new_fold()
    for event in events:
        job.apply(event)
        if event.name in CHANGES or event.name in _OF_REQUESTS:
            yield _snapshot(job, event.timestamp, event.name)


def await_answer(events: Iterable[Event], request: int) -> None:
    """Reads on until a request to resize is met. A growth may be taken into a later one."""
    reason, merged = "the job ended", False
    for name, context in ((event.name, event.context or {}) for event in events):
        if merged and name in ("grow-request", "shrink-request"):
            request, merged = context["request"], False
        if name in ("grow", "shrink") and context["request"] == request:
            return
        if name == "resize-lapse" and context["request"] == request:
            if (reason := context["note"]) != MERGED:
                break
            merged = True
    raise RefusedError(f"the request lapsed: {reason}")


def _new_fold() -> "JobFold":
    from headrace.model.job.fold import JobFold  # slow to import, and few clients need it

    return JobFold()


def _snapshot(job: "JobFold", time: float, event: str | None) -> JobResources:
    attempt = job.attempt
    held = attempt.holding if attempt else ResourceSet(())
    usage = attempt.usage if attempt else Usage()
    names, used = describe(held.nodes), usage.seconds_by(time)
    shrinking = attempt and attempt.resizing.shrinking
    terms = attempt.terms if attempt and held.nodes else {}
    return JobResources(
        timestamp=time,
        event=event,
        ranks=names.ranks,
        nodelist=names.nodelist,
        nnodes=len(held.nodes),
        ncores=names.ncores,
        ngpus=total(node.ngpus for node in held.nodes),
        memory=sum(node.memory for node in held.nodes),
        pools=dict(held.pools),
        core_seconds=used[0],
        gpu_seconds=used[1],
        node_seconds=used[2],
        epilog_seconds=round(usage.epilog_seconds, 6),
        resource_set=held.to_dict(),
        activity=attempt.activity if attempt else None,
        leaving=shrinking.resources.to_dict() if shrinking else None,
        borrowed=dict(attempt.borrowed) if attempt and held.nodes else {},
        due_back=[
            {"request": key, "until": term.until, "count": term.count, "pools": dict(term.pools)}
            for key, term in terms.items()
        ],
    )
