"""What a report shows, as plain values that need no instance. Times are seconds since the epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.model.graph import Graph


class Node(NamedTuple):
    host: str
    cores: int


class NodeGpus(NamedTuple):
    host: str
    number: float
    kinds: str  # their models and memory, as far as they are known
    seconds: float  # that jobs held them, with a share counted as its fraction


class JobRecord(NamedTuple):
    id: str
    name: str
    status: str  # a key of LABELS
    submitted: float
    detail: str = ""  # such as "exit 2"


class Span(NamedTuple):
    """Neighbouring cores of one node, for as long as one attempt of a job held them."""

    job: int  # an index of `Report.jobs`
    node: int  # an index of `Report.nodes`
    first_core: int
    cores: int
    start: float
    end: float
    outcome: str  # a key of LABELS
    attempt: int = 1


class Failure(NamedTuple):
    """A job that went wrong by itself."""

    id: str
    name: str
    status: str
    why: str
    took_down: int = 0
    was_rerun: bool = False


class Diagram(NamedTuple):
    name: str
    caption: str
    graph: Graph


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    title: str
    made_at: float
    since: float | None = None  # time before this is neither drawn nor counted
    nodes: Sequence[Node] = ()
    gpus: Sequence[NodeGpus] = ()
    jobs: Sequence[JobRecord] = ()
    spans: Sequence[Span] = ()
    failures: Sequence[Failure] = ()
    more_failures: int = 0
    diagrams: Sequence[Diagram] = ()
    more_diagrams: bool = False

    def window(self) -> tuple[float, float]:
        """From the first start to the last end."""
        start = min((span.start for span in self.spans), default=self.made_at)
        end = max((span.end for span in self.spans), default=self.made_at)
        start = max(start, self.since or start)
        return start, max(start, end)
