"""One attempt of a job: what it holds, and how far each part of that has come.

The parts are cells. A cell lies on one node, and is launched, ended and released as one. As a rule
there is one for each node, whose id is its rank. Growth adds cells with negative ids, and a job
whose tasks come and go singly has one for each slot.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from headrace.formats.duration import to_microseconds
from headrace.formats.tree import Tree
from headrace.model.resources.rset import NodeShare, ResourceSet, merge_shares, split_share

BY_LAYOUT = -1  # a cell's tasks, where they follow from the jobspec and the first R


class JobException(NamedTuple):
    """Something out of the ordinary that happened to a job. Severity 0 is fatal."""

    type: str
    severity: int
    note: str


@dataclass(slots=True)
class Cell:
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
        "annotations", "began", "cells", "cleaned", "cleaning", "core", "cpu_time", "ended",
        "ended_at", "epilog_seconds", "expiration", "failure", "fault", "finished", "first",
        "first_cell", "first_exit", "free_repeats", "freed", "grown_at", "held", "in_epilog",
        "in_prolog", "interrupted", "launched", "max_rss", "metrics", "next_cell", "next_task",
        "node_since", "not_before", "number", "on_rank", "port", "prepared", "ready_at", "requeued",
        "resize", "resized_at", "resizes", "resources", "script_status", "shape", "started", "used",
        "waitstatus", "without_mpi",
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

        self.cells: dict[int, Cell] = {}
        self.held: set[int] = set()
        self.on_rank: dict[int, set[int]] = {}  # the cells that are held
        self.node_since: dict[int, float] = {}
        self.next_cell, self.next_task = -1, 0
        self.first_cell = first.nodes[0].rank if first.nodes else 0  # the place of task 0
        # These are sets of cells, or by cell.
        self.prepared: set[int] = set()
        self.launched: set[int] = set()
        self.ended: dict[int, int | None] = {}  # its wait status; None if the node was lost
        self.ended_at: dict[int, float] = {}
        self.cleaning: set[int] = set()  # its epilog has begun
        self.cleaned: set[int] = set()
        self.without_mpi: set[int] = set()  # its tasks ended and never spoke PMI
        self._add_cells(first, context.get("cells"), first.starttime, by_rank=True)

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
        return len(self.ended) == len(self.cells)

    @property
    def activity(self) -> str | None:
        return f"{self.resize['kind']}ing" if self.resize else None

    @property
    def live(self) -> list[int]:
        """The cells that may still have tasks."""
        return [cell for cell in self.cells if cell not in self.ended]

    @property
    def leaving(self) -> list[int]:
        return [key for key, cell in self.cells.items() if cell.leaving and key in self.held]

    @property
    def without_prolog(self) -> list[int]:
        """Of the latest grant only, since a restart keeps its nodes and runs no prolog on them."""
        new = (key for key, c in self.cells.items() if c.opens_node and c.since == self.grown_at)
        return [key for key in new if key not in self.prepared]

    @property
    def unprepared(self) -> list[int]:
        return [key for key in self.without_prolog if key in self.held] if self.in_prolog else []

    @property
    def holding(self) -> ResourceSet:
        """What it has not released. Pools go back with the last cell."""
        nodes = self.shares_of(self.held)
        pools = self.resources.pools if nodes else ()
        return self.resources._replace(nodes=nodes, pools=pools, expiration=self.expiration)

    def shares_of(self, cells: Iterable[int]) -> tuple[NodeShare, ...]:
        return merge_shares(self.cells[cell].share for cell in cells)

    def rank_of(self, cell: int) -> int:
        return self.cells[cell].share.rank

    def launch_time(self, cell: int) -> float:
        since = self.cells[cell].since
        return self.ready_at.get(since, since)

    def used_by(
        self, time: float, cells: Collection[int] | None = None
    ) -> tuple[float, float, float]:
        """Core-, GPU- and node-seconds, were these cells, or all that are held, released then."""
        if not self.held:
            return self.used
        cores, gpus, nodes = self.used
        going = self.held if cells is None else self.held.intersection(cells)
        ranks = set()
        for key in sorted(going):
            cell = self.cells[key]
            seconds = max(0.0, time - cell.since)
            cores += seconds * len(cell.share.cores)
            gpus += seconds * len(cell.share.gpus)
            if (rank := cell.share.rank) not in ranks and self.on_rank[rank] <= going:
                nodes += max(0.0, time - self.node_since[rank])
            ranks.add(rank)
        return to_microseconds(cores), to_microseconds(gpus), to_microseconds(nodes)

    def release(self, time: float, cells: Collection[int] | None = None) -> None:
        self.used = self.used_by(time, cells)
        for key in list(self.held) if cells is None else self.held.intersection(cells):
            self.held.remove(key)
            self.on_rank[rank := self.rank_of(key)].remove(key)
            if not self.on_rank[rank]:
                del self.on_rank[rank], self.node_since[rank]

    def note(self, timestamp: float, name: str, context: Tree) -> None:
        """Folds in one of its own exec events. A restart folds them after all the others."""
        cell: int = context.get("cell") or context.get("rank", 0)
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
        if cell in self.cells:  # or a shrink has taken it since
            self._note_progress(timestamp, name, context, cell)

    def request(self, timestamp: float, kind: str, context: Tree) -> None:
        self.resize, self.resizes = {"kind": kind, "at": timestamp, **context}, context["request"]
        for key, cores in context.get("leaving", ()):
            cell = self.cells[key]
            if cores < len(cell.share.cores):
                cell.share, part = split_share(cell.share, cores)
                cell = Cell(part, cell.since, tasks=0, opens_node=False)
                self._add_cell(self._take_id(), cell)
            cell.leaving = True

    def grow(self, timestamp: float, context: Tree) -> None:
        self._add_cells(ResourceSet.from_dict(context["R"]), context["cells"], timestamp)
        self.grown_at = timestamp
        self._resized(timestamp)

    def shrink(self, timestamp: float) -> None:
        self.release(timestamp, leaving := self.leaving)
        for key in leaving:
            for table in (self.cells, self.ended, self.ended_at):
                table.pop(key, None)
            for cells in (
                self.prepared,
                self.launched,
                self.cleaning,
                self.cleaned,
                self.without_mpi,
            ):
                cells.discard(key)
        self._resized(timestamp)

    def _note_progress(self, timestamp: float, name: str, context: Tree, cell: int) -> None:
        if name == "shell.init":
            self.launched.add(cell)
            self.port = context.get("port", self.port)
        elif name in ("shell.done", "shell.lost"):
            self.ended[cell], self.ended_at[cell] = context.get("status"), timestamp
            if context.get("without_mpi"):
                self.without_mpi.add(cell)
        elif name == "prolog.done":
            self.prepared.add(cell)
        elif name == "epilog.start":
            self.cleaning.add(cell)
            self.ended_at[cell] = timestamp
        elif name in ("epilog.done", "epilog.lost"):
            self.cleaned.add(cell)

    def _resized(self, timestamp: float) -> None:
        self.resize, self.resized_at = None, timestamp
        self.resources = self.first._replace(nodes=self.shares_of(self.cells), nslots=None)

    def _add_cells(
        self, resources: ResourceSet, plan: Tree | None, since: float, by_rank: bool = False
    ) -> None:
        """`plan` gives each cell's tasks, the cores of a slot, and whether each slot is a cell."""
        for share in resources.nodes:
            if plan is None:
                self._add_cell(share.rank, Cell(share, since))
                continue
            pieces = [share]
            while plan["by_slot"] and len(pieces[0].cores) > plan["cores"]:
                pieces[:1] = split_share(pieces[0], plan["cores"])
            for piece in pieces:
                opens = share.rank not in self.on_rank
                cell = Cell(piece, since, self.next_task, plan["tasks"], plan["cores"], opens)
                self._add_cell(share.rank if by_rank and opens else self._take_id(), cell)
                self.next_task += plan["tasks"]

    def _add_cell(self, key: int, cell: Cell) -> None:
        self.cells[key] = cell
        self.held.add(key)
        self.on_rank.setdefault(cell.share.rank, set()).add(key)
        self.node_since.setdefault(cell.share.rank, cell.since)
        if not cell.tasks:
            self.ended[key] = 0

    def _take_id(self) -> int:
        self.next_cell -= 1
        return self.next_cell + 1
