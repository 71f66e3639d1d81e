"""One attempt of a job: what it holds, and how far each part of that has come.

The parts are shards. A shard lies on one node, and is launched, ended and released as one. As a
rule there is one for each node, whose id is its rank. Growth adds shards with negative ids, and a
job whose tasks come and go singly has one for each slot.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from headrace.formats.duration import to_microseconds
from headrace.formats.tree import Tree
from headrace.model.resources.rset import NodeShare, ResourceSet, merge_shares, split_share

BY_LAYOUT = -1  # a shard's tasks, where they follow from the jobspec and the first R


class JobException(NamedTuple):
    """Something out of the ordinary that happened to a job. Severity 0 is fatal."""

    type: str
    severity: int
    note: str


@dataclass(slots=True)
class Shard:
    share: NodeShare
    since: float
    first_task: int = 0
    tasks: int = BY_LAYOUT
    slot_cores: int = 0  # if its slots are not of the job's own shape
    opens_node: bool = True  # so that the prolog is due
    leaving: bool = False


class Attempt:
    """What a job's events say once it has resources. A pending job has none, and stays small."""

    __slots__ = (
        "annotations",
        "began",
        "cleaned",
        "cleaning",
        "core",
        "cpu_time",
        "ended",
        "ended_at",
        "epilog_seconds",
        "expiration",
        "failure",
        "fault",
        "finished",
        "first",
        "first_exit",
        "first_shard",
        "free_repeats",
        "freed",
        "grown_at",
        "held",
        "in_epilog",
        "in_prolog",
        "interrupted",
        "launched",
        "max_rss",
        "metrics",
        "next_shard",
        "next_task",
        "node_since",
        "not_before",
        "number",
        "on_rank",
        "port",
        "prepared",
        "ready_at",
        "requeued",
        "resize",
        "resized_at",
        "resizes",
        "resources",
        "script_status",
        "shape",
        "shards",
        "started",
        "used",
        "waitstatus",
        "without_mpi",
    )  # fmt: skip

    def __init__(self, context: Tree, last: "Attempt | None" = None) -> None:
        self.number: int = last.number + 1 if last else 1
        # Flux keeps R outside the eventlog.
        first = ResourceSet.from_dict(context["R"]) if "R" in context else ResourceSet(())
        self.first = self.resources = first  # as it was granted, and as it has been resized
        self.annotations: Tree | None = context.get("annotations")
        self.shape: int = context.get("shape", 0)  # which of the job's equivalent ones
        self.core: list[list[int]] | None = context.get("core")  # if it is malleable
        self.began: float = context.get("began", first.starttime)
        self.ready_at: dict[float, float] = {}  # by the time of a grant, when its prologs had ended
        self.expiration = first.expiration

        self.shards: dict[int, Shard] = {}
        self.held: set[int] = set()
        self.on_rank: dict[int, set[int]] = {}  # the shards that are held
        self.node_since: dict[int, float] = {}
        self.next_shard, self.next_task = -1, 0
        self.first_shard = first.nodes[0].rank if first.nodes else 0  # the place of task 0
        # These are sets of shards, or by shard.
        self.prepared: set[int] = set()
        self.launched: set[int] = set()
        self.ended: dict[int, int | None] = {}  # its wait status; None if the node was lost
        self.ended_at: dict[int, float] = {}
        self.cleaning: set[int] = set()  # its epilog has begun
        self.cleaned: set[int] = set()
        self.without_mpi: set[int] = set()  # its tasks ended and never spoke PMI
        self._add_shards(first, context.get("cells"), first.starttime, by_rank=True)

        self.script_status: dict[str, int] = {}  # the worst of the prologs, and of the epilogs
        self.in_prolog = self.in_epilog = False
        self.failure: JobException | None = None  # why it was cut short, if it may be repeated
        self.interrupted = False  # whether a task was still there to be told to end
        self.fault = 0  # the status of the task that brought the others down
        self.first_exit: float | None = None
        self.port = 0  # on its first node, for its tasks to meet at
        self.requeued = self.finished = self.freed = False
        self.not_before = 0.0  # for the next attempt
        self.waitstatus: int | None = None
        self.resize: Tree | None = None  # the request that is under way
        self.resized_at = self.grown_at = first.starttime
        # These speak of all attempts so far.
        self.resizes: int = last.resizes if last else 0
        self.metrics: dict[str, float] = last.metrics if last else {}
        self.free_repeats: int = last.free_repeats if last else 0  # those that cost no retry
        self.started: bool = bool(last and last.started)
        self.max_rss: int | None = last.max_rss if last else None
        self.cpu_time: float | None = last.cpu_time if last else None
        self.used: tuple[float, float, float] = last.used if last else (0.0, 0.0, 0.0)
        self.epilog_seconds: float = last.epilog_seconds if last else 0.0  # core-seconds, of those

    @property
    def tries(self) -> int:
        """How many attempts so far count against the job's retries."""
        return self.number - self.free_repeats

    @property
    def limit_began(self) -> float:
        """The time limit is the tasks', so it leaves out the wait for the first prologs."""
        return self.ready_at.get(self.first.starttime, self.began)

    @property
    def tasks_gone(self) -> bool:
        return len(self.ended) == len(self.shards)

    @property
    def activity(self) -> str | None:
        return f"{self.resize['kind']}ing" if self.resize else None

    @property
    def live(self) -> list[int]:
        """The shards that may still have tasks."""
        return [shard for shard in self.shards if shard not in self.ended]

    @property
    def leaving(self) -> list[int]:
        return [key for key, shard in self.shards.items() if shard.leaving and key in self.held]

    @property
    def without_prolog(self) -> list[int]:
        """Of the latest grant only, since a restart keeps its nodes and runs no prolog on them."""
        new = (key for key, c in self.shards.items() if c.opens_node and c.since == self.grown_at)
        return [key for key in new if key not in self.prepared]

    @property
    def unprepared(self) -> list[int]:
        return [key for key in self.without_prolog if key in self.held] if self.in_prolog else []

    @property
    def holding(self) -> ResourceSet:
        """What it has not released. Pools go back with the last shard."""
        nodes = self.shares_of(self.held)
        pools = self.resources.pools if nodes else ()
        return self.resources._replace(nodes=nodes, pools=pools, expiration=self.expiration)

    def shares_of(self, shards: Iterable[int]) -> tuple[NodeShare, ...]:
        return merge_shares(self.shards[shard].share for shard in shards)

    def rank_of(self, shard: int) -> int:
        return self.shards[shard].share.rank

    def launch_time(self, shard: int) -> float:
        since = self.shards[shard].since
        return self.ready_at.get(since, since)

    def used_by(
        self, time: float, shards: Collection[int] | None = None
    ) -> tuple[float, float, float]:
        """Core-, GPU- and node-seconds, were these shards, or all that are held, released then."""
        if not self.held:
            return self.used
        cores, gpus, nodes = self.used
        going = self.held if shards is None else self.held.intersection(shards)
        ranks = set()
        for key in sorted(going):
            shard = self.shards[key]
            seconds = max(0.0, time - shard.since)
            cores += seconds * len(shard.share.cores)
            gpus += seconds * len(shard.share.gpus)
            if (rank := shard.share.rank) not in ranks and self.on_rank[rank] <= going:
                nodes += max(0.0, time - self.node_since[rank])
            ranks.add(rank)
        return to_microseconds(cores), to_microseconds(gpus), to_microseconds(nodes)

    def release(self, time: float, shards: Collection[int] | None = None) -> None:
        self.used = self.used_by(time, shards)
        for key in list(self.held) if shards is None else self.held.intersection(shards):
            self.held.remove(key)
            self.on_rank[rank := self.rank_of(key)].remove(key)
            if not self.on_rank[rank]:
                del self.on_rank[rank], self.node_since[rank]

    def note(self, timestamp: float, name: str, context: Tree) -> None:
        """Folds in one of its own exec events. A restart folds them after all the others."""
        shard: int = context.get("cell") or context.get("rank", 0)
        if name in ("prolog.done", "epilog.done", "epilog.lost"):
            kind, worst = name.partition(".")[0], self.script_status
            worst[kind] = max(worst.get(kind, 0), context.get("status", 0))
        elif name == "shell.ready":
            self.ready_at[context["granted"]] = timestamp
        elif context.get("interrupted"):
            self.interrupted = True
        elif name == "shell.task-exit":
            self.first_exit = timestamp
        elif name == "shell.fault":
            self.fault = context["status"]
        if shard in self.shards:  # or a shrink has taken it since
            self._note_progress(timestamp, name, context, shard)

    def request(self, timestamp: float, kind: str, context: Tree) -> None:
        self.resize, self.resizes = {"kind": kind, "at": timestamp, **context}, context["request"]
        for key, cores in context.get("leaving", ()):
            shard = self.shards[key]
            if cores < len(shard.share.cores):
                shard.share, part = split_share(shard.share, cores)
                shard = Shard(part, shard.since, tasks=0, opens_node=False)
                self._add_shard(self._take_id(), shard)
            shard.leaving = True

    def grow(self, timestamp: float, context: Tree) -> None:
        self._add_shards(ResourceSet.from_dict(context["R"]), context["cells"], timestamp)
        self.grown_at = timestamp
        self._resized(timestamp)

    def shrink(self, timestamp: float) -> None:
        self.release(timestamp, leaving := self.leaving)
        for key in leaving:
            for table in (self.shards, self.ended, self.ended_at):
                table.pop(key, None)
            for shards in (
                self.prepared,
                self.launched,
                self.cleaning,
                self.cleaned,
                self.without_mpi,
            ):
                shards.discard(key)
        self._resized(timestamp)

    def _note_progress(self, timestamp: float, name: str, context: Tree, shard: int) -> None:
        if name == "shell.init":
            self.launched.add(shard)
            self.port = context.get("port", self.port)
        elif name in ("shell.done", "shell.lost"):
            self.ended[shard], self.ended_at[shard] = context.get("status"), timestamp
            if context.get("without_mpi"):
                self.without_mpi.add(shard)
        elif name == "prolog.done":
            self.prepared.add(shard)
        elif name == "epilog.start":
            self.cleaning.add(shard)
            self.ended_at[shard] = timestamp
        elif name in ("epilog.done", "epilog.lost"):
            self.cleaned.add(shard)

    def _resized(self, timestamp: float) -> None:
        self.resize, self.resized_at = None, timestamp
        self.resources = self.first._replace(nodes=self.shares_of(self.shards), nslots=None)

    def _add_shards(
        self, resources: ResourceSet, plan: Tree | None, since: float, by_rank: bool = False
    ) -> None:
        """`plan` gives each shard's tasks, the cores of a slot, and if each slot is a shard."""
        for share in resources.nodes:
            if plan is None:
                self._add_shard(share.rank, Shard(share, since))
                continue
            pieces = [share]
            while plan["by_slot"] and len(pieces[0].cores) > plan["cores"]:
                pieces[:1] = split_share(pieces[0], plan["cores"])
            for piece in pieces:
                opens = share.rank not in self.on_rank
                shard = Shard(piece, since, self.next_task, plan["tasks"], plan["cores"], opens)
                self._add_shard(share.rank if by_rank and opens else self._take_id(), shard)
                self.next_task += plan["tasks"]

    def _add_shard(self, key: int, shard: Shard) -> None:
        self.shards[key] = shard
        self.held.add(key)
        self.on_rank.setdefault(shard.share.rank, set()).add(key)
        self.node_since.setdefault(shard.share.rank, shard.since)
        if not shard.tasks:
            self.ended[key] = 0

    def _take_id(self) -> int:
        self.next_shard -= 1
        return self.next_shard + 1
