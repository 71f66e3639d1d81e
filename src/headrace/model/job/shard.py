"""A shard: the part of an attempt that lies on one node, and is launched and released as one."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from headrace.model.resources.rset import NodeShare

if TYPE_CHECKING:
    from headrace.model.orders import Measured

BY_LAYOUT = -1  # a shard's tasks, where they follow from the jobspec and the first R


class Phase(IntEnum):
    """A shard only moves forward through these, and may skip any.

    So the result is the same when a restart folds the exec eventlog after the main one.
    """

    STARTING = 0  # it waits for the prologs, or its launch is on the way
    RUNNING = 1
    EXITED = 2  # it has no task left, or never had one
    EPILOG = 3
    CLEANED = 4  # its epilog has ended, or its node is lost
    RELEASED = 5


# Looking a member up on its enum is slow in Python 3.11.
STARTING, RUNNING, EXITED, EPILOG, CLEANED, RELEASED = Phase


class ShardPlan(NamedTuple):
    """How a grant is cut into shards, for a job whose tasks come and go with its size."""

    by_slot: bool  # or else by node
    cores: int  # of a slot
    tasks: int  # of a shard


@dataclass(slots=True)
class Shard:
    share: NodeShare
    since: float  # when it was granted
    first_task: int = 0
    tasks: int = BY_LAYOUT
    slot_cores: int = 0  # if its slots are not of the job's own shape
    opens_node: bool = True  # it is the attempt's first on its node, so the prolog is due
    growth: int = 0  # the number of the request that brought it
    phase: Phase = STARTING
    leaving: bool = False  # a shrink has asked for it
    # What it has been through, which a later phase would not show.
    prolog_done: bool = False
    prolog_failed: bool = False
    started: bool = False
    started_at: float | None = None
    status: int | None = None  # the wait status of its tasks; stays None if the node is lost
    without_mpi: bool = False  # its tasks ended and never spoke PMI
    peak_mem: int = 0  # of the job on its node, once its tasks have ended, if that was measured
    epilog_began: float | None = None
    # What it waits to do with a file, and since when. The agent repeats it after a restart.
    stall: tuple[str, float] | None = field(default=None, compare=False)
    # What the job uses on its node, if this shard speaks for the node. That is repeated too.
    measured: "Measured | None" = field(default=None, compare=False)

    @property
    def is_live(self) -> bool:
        """Whether it has tasks, or may still get them."""
        return self.phase < EXITED

    @property
    def awaits_launch(self) -> bool:
        return not (self.started or self.leaving or self.prolog_failed)

    @property
    def holds_resources(self) -> bool:
        return self.phase is not RELEASED

    @property
    def reached_epilog(self) -> bool:
        return self.epilog_began is not None
