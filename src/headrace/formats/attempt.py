"""One attempt of a job: its resources, and how far each of its nodes has come."""

from bisect import bisect_left
from collections.abc import Collection
from typing import NamedTuple

from headrace.formats.duration import to_microseconds
from headrace.formats.rset import NodeShare, ResourceSet
from headrace.formats.tree import Tree


class JobException(NamedTuple):
    """Something out of the ordinary that happened to a job. Severity 0 is fatal."""

    type: str
    severity: int
    note: str


class Attempt:
    """What a job's events say once it has resources. A pending job has none, and stays small."""

    __slots__ = (
        "annotations",
        "cpu_time",
        "ended",
        "ended_at",
        "epilog_seconds",
        "expiration",
        "failure",
        "fault",
        "finished",
        "first_exit",
        "free_repeats",
        "freed",
        "held",
        "in_epilog",
        "in_prolog",
        "launched",
        "max_rss",
        "not_before",
        "number",
        "port",
        "prepared",
        "requeued",
        "resources",
        "script_status",
        "started",
        "used",
        "waitstatus",
        "without_mpi",
    )

    def __init__(self, context: Tree, last: "Attempt | None" = None) -> None:
        self.number: int = last.number + 1 if last else 1
        # Flux keeps R outside the eventlog.
        resources = ResourceSet.from_dict(context["R"]) if "R" in context else ResourceSet(())
        self.resources = resources
        self.annotations: Tree | None = context.get("annotations")
        self.expiration = resources.expiration
        self.held = {node.rank for node in resources.nodes}
        self.launched: set[int] = set()  # ranks whose tasks have started
        self.ended: dict[int, int | None] = {}  # rank to wait status; None if the node was lost
        self.ended_at: dict[int, float] = {}
        self.prepared: set[int] = set()  # ranks whose prologs have ended
        self.script_status: dict[str, int] = {}  # the worst of the prologs, and of the epilogs
        self.in_prolog = self.in_epilog = False
        self.failure: JobException | None = None  # why it was cut short, if it may be repeated
        self.fault = 0  # the status of the task that brought the others down
        self.first_exit: float | None = None
        self.port = 0  # on its first node, for its tasks to meet at
        self.without_mpi: set[int] = set()  # ranks whose tasks ended and never spoke PMI
        self.requeued = self.finished = self.freed = False
        self.not_before = 0.0  # for the next attempt
        self.waitstatus: int | None = None
        # These speak of all attempts so far.
        self.free_repeats: int = last.free_repeats if last else 0  # those that cost no retry
        self.started: bool = bool(last and last.started)
        self.max_rss: int | None = last.max_rss if last else None
        self.cpu_time: float | None = last.cpu_time if last else None
        self.used: tuple[float, float, float] = last.used if last else (0.0, 0.0, 0.0)
        self.epilog_seconds: float = last.epilog_seconds if last else 0.0  # core-seconds, of those

    def note(self, timestamp: float, name: str, context: Tree) -> None:
        """Folds in one of its own exec events."""
        if name == "shell.init":
            self.launched.add(context["rank"])
            self.port = context.get("port", self.port)
        elif name in ("shell.done", "shell.lost"):
            self.ended[context["rank"]] = context.get("status")
            self.ended_at[context["rank"]] = timestamp
            if context.get("without_mpi"):
                self.without_mpi.add(context["rank"])
        elif name in ("prolog.done", "epilog.done"):
            kind, worst = name.removesuffix(".done"), self.script_status
            worst[kind] = max(worst.get(kind, 0), context["status"])
            if kind == "prolog":
                self.prepared.add(context["rank"])
        elif name == "shell.task-exit":
            self.first_exit = timestamp
        elif name == "shell.fault":
            self.fault = context["status"]

    @property
    def tries(self) -> int:
        """How many attempts so far count against the job's retries."""
        return self.number - self.free_repeats

    def share_of(self, rank: int) -> NodeShare:
        nodes = self.resources.nodes
        return nodes[bisect_left(nodes, (rank,))]

    @property
    def holding(self) -> ResourceSet:
        """What it has not released. Pools go back with the last node."""
        nodes = tuple(node for node in self.resources.nodes if node.rank in self.held)
        pools = self.resources.pools if nodes else ()
        return self.resources._replace(nodes=nodes, pools=pools, expiration=self.expiration)

    def used_by(
        self, time: float, ranks: Collection[int] | None = None
    ) -> tuple[float, float, float]:
        """Core-, GPU- and node-seconds, were these ranks, or all that are held, released then."""
        cores, gpus, nodes = self.used
        seconds = max(0.0, time - self.resources.starttime)
        for rank in self.held if ranks is None else self.held.intersection(ranks):
            node = self.share_of(rank)
            cores += seconds * len(node.cores)
            gpus += seconds * len(node.gpus)
            nodes += seconds
        return to_microseconds(cores), to_microseconds(gpus), to_microseconds(nodes)

    def release(self, time: float, ranks: Collection[int] | None = None) -> None:
        self.used = self.used_by(time, ranks)
        self.held.difference_update(set(self.held) if ranks is None else ranks)
