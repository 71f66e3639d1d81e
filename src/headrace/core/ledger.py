"""The active jobs, and the record of what has happened to them since the last commit.

Every change to a job is an event given to `post` or `post_exec`, and every instruction to an agent
goes through `order`. Both gather in the current `Step`, which the driver commits.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Protocol

from headrace.config.settings import PARENT_GROUP
from headrace.core.job import Job
from headrace.core.timing.timers import Timers
from headrace.formats.allocation_id import provider_of
from headrace.formats.tree import Tree
from headrace.model.job.eventlog import Event
from headrace.model.job.events import MainEvent
from headrace.model.job.exec_events import ExecEvent
from headrace.model.job.ordinary_run import OrdinaryRun
from headrace.model.job.readings import Reading
from headrace.model.orders import Order
from headrace.model.resources.gpus import Gpu
from headrace.model.resources.numa import UNIFORM, NumaMap
from headrace.model.resources.rset import NodeShare


class Node(NamedTuple):
    """A node as the core knows it. Every live attempt on it went to this incarnation."""

    whole: NodeShare
    incarnation: str  # empty once it has been written off
    sockets: tuple[int, ...] = ()
    member: str = ""  # what a node on another machine is known by, until it has a rank
    group: str = ""  # its allocation
    address: str = ""  # at which other nodes reach it
    numa: NumaMap = UNIFORM  # not stored, since its agent says it in every greeting
    gpus: tuple[Gpu, ...] = ()  # only in a greeting, after which `NodeGpus` keeps them

    @property
    def provider(self) -> str | None:
        """The name of the one that brought it, which is empty for `[provider]`."""
        return provider_of(self.group)

    @property
    def is_lent(self) -> bool:
        """Whether it is in a provider's allocation. A nested instance ends with its nodes."""
        return self.group not in ("", PARENT_GROUP)


@dataclass(slots=True)
class Step:
    """All but `orders` is committed as one; only then may the orders be sent."""

    posted: list[tuple[Job, MainEvent]] = field(default_factory=list)
    posted_exec: list[tuple[Job, ExecEvent]] = field(default_factory=list)
    sched_events: list[tuple[int, Event]] = field(default_factory=list)  # by job id; never folded
    readings: list[tuple[Job, Reading]] = field(default_factory=list)  # nor are these
    jobs: dict[int, Job] = field(default_factory=dict)  # each job that has a new event
    nodes: dict[int, Node | None] = field(default_factory=dict)  # None removes the rank
    dags: set[int] = field(default_factory=set)  # those whose counts or state changed
    sent_message: bool = False  # which is news, though it is no job's event
    prefetch: dict[int, Collection[int]] = field(default_factory=dict)  # jobs by rank, if changed
    metadata: dict[str, object] = field(default_factory=dict)  # state of no one job, by name
    copies: list[tuple[int, int]] = field(default_factory=list)  # of jobspecs: from, to
    orders: list[tuple[int, Order]] = field(default_factory=list)  # by rank

    @property
    def events(self) -> list[tuple[Job, MainEvent]]:
        """What was posted, as the eventlogs show it."""
        return [
            (job, event)
            for job, posted in self.posted
            for event in (posted.main_events if type(posted) is OrdinaryRun else (posted,))
        ]

    @property
    def exec_events(self) -> list[tuple[Job, ExecEvent]]:
        runs = ((job, run) for job, run in self.posted if type(run) is OrdinaryRun)
        return self.posted_exec + [(job, event) for job, run in runs for event in run.exec_events]


# So many of a user's latest jobs of a name that ended uncanceled, the newest first.
PastJobs = Callable[[int, str, int], list[Job]]


class Saved(NamedTuple):
    """What an earlier run committed."""

    nodes: Iterable[Node] = ()
    jobs: Iterable[Job] = ()  # the active ones, folded from their events
    prefetched: Mapping[int, Iterable[int]] = MappingProxyType({})  # the jobs sent to each rank
    metadata: Mapping[str, Tree] = MappingProxyType({})
    past_jobs: PastJobs = lambda userid, name, count: []


class Milestones(Protocol):
    """The points in a job's life that concern several parts. `Core` calls each part in turn."""

    def job_queueing(self, job: Job) -> None: ...
    def job_allocated(self, job: Job) -> None: ...
    def job_limit_moved(self, job: Job) -> None: ...
    def job_started(self, job: Job) -> None: ...
    def job_tasks_ended(self, job: Job, shard: int) -> None: ...
    def job_ended(self, job: Job) -> None: ...


class Ledger:
    def __init__(self, milestones: Milestones) -> None:
        self.milestones = milestones
        self.now = 0.0
        self.jobs: dict[int, Job] = {}
        self.step = Step()
        self.timers = Timers()

    def post(self, job: Job, event: MainEvent, at: float | None = None) -> None:
        """Stamps the event, folds it into the job, and adds it to the step.

        `at` is when an agent saw it happen, perhaps long ago or by a clock that is ahead. A job's
        events never go back in time.
        """
        time = self.now if at is None or at > self.now else at
        event.timestamp = time if time > job.t_latest else job.t_latest
        job.fold(event)
        self.step.jobs[job.id] = job
        self.step.posted.append((job, event))

    def post_again(self, job: Job, events: Iterable[MainEvent]) -> None:
        """Shares events that a job like it has had in this step, and that are none too early."""
        posted = self.step.posted
        for event in events:
            job.fold(event)
            posted.append((job, event))
        self.step.jobs[job.id] = job

    def post_exec(self, job: Job, event: ExecEvent, at: float | None = None) -> None:
        time = self.now if at is None or at > self.now else at
        event.timestamp = time if time > job.t_latest else job.t_latest
        job.fold_exec(event)
        self.step.jobs[job.id] = job
        self.step.posted_exec.append((job, event))

    def order(self, rank: int, order: Order) -> None:
        self.step.orders.append((rank, order))
