"""What prefetch keeps track of. Of all this, only the list of each node's jobs is stored."""

from collections import Counter, deque
from typing import NamedTuple

from headrace.core.job import Job
from headrace.core.template import Template
from headrace.model.orders import Launch
from headrace.model.resources.shape import Shape

SHORT_SECONDS = 1.0


class Kind(NamedTuple):
    """Jobs of one kind ask for the same, so one's resources can pass to the next."""

    shape: Shape
    queue: str | None
    duration: float
    throttle: str | None
    retries: bool
    userid: int  # so that passing resources on never takes a user past a limit


def kind_of(job: Job) -> Kind | None:
    """None for a job that needs the scheduler's own choice, or that the manager may have to end."""
    template = job.template
    if not template.passes_on or (job.running and not _is_as_granted(job)):
        return None
    throttle = job.bindings and job.bindings.get("throttle")
    name = throttle[0] if throttle else None
    return Kind(template.shape, job.queue, job.duration, name, template.retry.times > 0, job.userid)


def _is_as_granted(job: Job) -> bool:
    attempt = job.current
    if attempt.was_ever_suspended:
        return False
    return len(attempt.shards) == 1 and not (attempt.resizing.count or attempt.resizing.request)


class Flow:
    """The jobs of one kind, for as long as they are short."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.streak = 0  # of short jobs
        self.typical_seconds = 0.0
        self.streams: dict[int, Stream] = {}  # by rank, and without the chains
        self.hungry: deque[Stream] = deque()  # those that may have room, which take turns
        self.waiting = Counter[int]()  # the jobs in its streams by priority, or 0 if not yet queued

    def learn(self, seconds: float) -> None:
        """One of its jobs has taken so long."""
        is_short = seconds < SHORT_SECONDS
        self.streak = self.streak + 1 if is_short else 0
        seconds = max(seconds, 0.0005) if is_short else SHORT_SECONDS
        self.typical_seconds += (seconds - self.typical_seconds) / 4


class Stream:
    """Jobs that were sent to one node, and the running jobs whose resources they will take."""

    def __init__(self, rank: int, flow: Flow | None, is_chain: bool = False) -> None:
        """A stream that was restored from the store has no flow."""
        self.rank = rank
        self.flow = flow
        self.is_chain = is_chain  # it has one holder, and each job depends on the one before
        self.id = 0  # what the agent knows it by; it gets a new one whenever it has been empty
        self.jobs: dict[int, Job] = {}  # in the order in which they will start
        self.holders: dict[int, Job] = {}
        self.told: set[int] = set()  # the holders that the agent knows of
        self.until = 0.0  # the plan expects their resources back by then, if they have a limit
        self.recalled = 0  # how many of its jobs have been asked back
        self.is_hungry = False
        self.model: tuple[Template, Launch] | None = None  # jobs of a template are laid out alike


class Prefetched:
    __slots__ = ("priority", "recall", "sent_at", "stream")

    def __init__(self, stream: Stream, priority: int, sent_at: float) -> None:
        self.priority = priority
        self.stream = stream
        self.sent_at = sent_at
        self.recall: str | None = None  # the token of the latest
