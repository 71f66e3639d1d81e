"""The events of a job's main eventlog: those of RFC 21, and our own. Names and keys are stored."""

import math
from typing import Self

from headrace.formats.tree import Tree
from headrace.model.job.shard import ShardPlan
from headrace.model.job.typed_event import TypedEvent
from headrace.model.resources.rset import ResourceSet

_NOTHING = ResourceSet(())
_SUBMIT_KEYS = ("userid", "urgency", "flags", "version")


class MainEvent(TypedEvent): ...


class Validate(MainEvent, name="validate"): ...


class Depend(MainEvent, name="depend"): ...


class Start(MainEvent, name="start"): ...


class Free(MainEvent, name="free"): ...


class Clean(MainEvent, name="clean"): ...


class FluxRestart(MainEvent, name="flux-restart"): ...


class Submit(MainEvent, name="submit"):
    userid: int
    urgency: int
    flags: int
    bindings: Tree | None = None  # our own keys: its DAG, its generations of symbols and so on

    @property
    def context(self) -> Tree:
        base = {"userid": self.userid, "urgency": self.urgency, "flags": self.flags, "version": 1}
        return base | self.bindings if self.bindings else base

    @classmethod
    def read(cls, timestamp: float, context: Tree) -> Self:
        event = cls(context["userid"], context["urgency"], context.get("flags", 0))
        event.timestamp = timestamp
        if len(context) > len(_SUBMIT_KEYS):
            event.bindings = {key: context[key] for key in context if key not in _SUBMIT_KEYS}
        return event


class _Values(MainEvent):
    """The keys of its context are the user's own."""

    values: Tree

    @property
    def context(self) -> Tree:
        return self.values

    @classmethod
    def read(cls, timestamp: float, context: Tree) -> Self:
        return super().read(timestamp, {"values": context})


class JobspecUpdate(_Values, name="jobspec-update"): ...


class Sized(MainEvent, name="size"):
    """What `--mem=auto` and `-t auto` have chosen for the next attempt."""

    mem: int | None = None  # bytes for each slot
    duration: float | None = None
    runs: int = 0  # how many ended jobs the first choice rested on; with 0 it was a generous one
    raised: list[str] | None = None  # the paths of those that it has run out of since


class Memo(_Values, name="memo"): ...


class Metric(_Values, name="metric"): ...


class DependencyAdd(MainEvent, name="dependency-add"):
    description: str


class DependencyRemove(DependencyAdd, name="dependency-remove"): ...


class Emit(MainEvent, name="emit"):
    symbol: str


class Promise(MainEvent, name="promise"):
    """A job within this one is to make the symbol, so this one's success does not deliver it."""

    symbol: str


class RuleFired(MainEvent, name="rule"):
    rule: int
    action: str
    target: str
    cause: str
    firing: int


class Priority(MainEvent, name="priority"):
    priority: int


class Urgency(MainEvent, name="urgency", assumed={"userid": 0}):
    userid: int
    urgency: int


class Alloc(MainEvent, name="alloc"):
    attempt: int = 1
    annotations: Tree | None = None
    resources: ResourceSet = _NOTHING  # Flux keeps R outside the eventlog
    began: float = 0.0  # after a restart for a resize: when the time limit began to tick
    minimum: list[list[int]] | None = None  # of a malleable job: rank, cores, GPUs and memory
    shape: int = 0  # which of the job's equivalent shapes
    plan: ShardPlan | None = None


class Realloc(Alloc, name="realloc"): ...


class ResourceUpdate(MainEvent, name="resource-update"):
    expiration: float


class _Script(MainEvent, assumed={"description": "", "status": 0}):
    description: str


class PrologStart(_Script, name="prolog-start"): ...


class PrologFinish(_Script, name="prolog-finish"):
    status: int


class EpilogStart(_Script, name="epilog-start"): ...


class EpilogFinish(_Script, name="epilog-finish"):
    status: int


class ExceptionRaised(MainEvent, name="exception", assumed={"note": ""}):
    type: str
    severity: int
    note: str
    userid: int | None = None
    cause: Tree | None = None  # the job that took this one down


class Abort(MainEvent, name="abort"):
    """Ends the attempt, but unlike a fatal exception leaves the job free to run again."""

    type: str
    note: str
    allocation: str | None = None  # the one whose end it was
    larger: Tree | None = None  # if it ran out of memory or time: the update for the next attempt


class Requeue(MainEvent, name="requeue"):
    attempt: int
    status: int
    epilog_seconds: float | None = None
    free: bool = False  # it costs no retry
    not_before: float = 0.0


class Finish(MainEvent, name="finish"):
    status: int


class Release(MainEvent, name="release", kw_only=True, assumed={"ranks": ""}):
    ranks: str
    epilog_seconds: float | None = None
    shard: int | None = None  # only in the eventlogs of version 0.1
    resources: ResourceSet = _NOTHING  # if the job keeps more on that node
    final: bool


class Suspend(MainEvent, name="suspend"):
    by: str  # user, preempt, turn or parent
    note: str = ""


class ResumeRequest(MainEvent, name="resume-request"): ...


class Resume(MainEvent, name="resume"):
    seconds: float | None = None  # how long it was suspended, if the clock jumped meanwhile


class ResizeRequest(MainEvent):
    request: int
    by: str
    count: int


class GrowRequest(ResizeRequest, name="grow-request"):
    shape: str | None = None
    same_nodes: bool = False
    pools: dict[str, int] | None = None
    duration: float | None = None  # after which it goes back
    timeout: float | None = None  # for which it may wait

    @property
    def gives_up_at(self) -> float:
        return math.inf if self.timeout is None else round(self.timestamp + self.timeout, 6)


class ShrinkRequest(ResizeRequest, name="shrink-request"):
    resources: ResourceSet
    leaving: list[list[int]]  # each a shard, and how many of its cores go
    tasks: str | None = None  # an idset of those that will end
    confirmed: bool = False
    growth: int | None = None  # the request whose time is up


class ShrinkConfirm(MainEvent, name="shrink-confirm"):
    request: int


class ResizeLapse(MainEvent, name="resize-lapse"):
    request: int
    note: str


class Grow(MainEvent, name="grow"):
    request: int
    resources: ResourceSet
    plan: ShardPlan | None = None  # none for units of pools alone
    until: float | None = None  # when it goes back


class Shrink(MainEvent, name="shrink"):
    request: int
    resources: ResourceSet
    epilog_seconds: float | None = None
