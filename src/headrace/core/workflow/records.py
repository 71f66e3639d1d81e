"""What workflows remember of jobs that have ended, which may be far more than memory holds.

The driver supplies the storage. A write must be visible at once, and committed with the step.
"""

from dataclasses import dataclass, field
from typing import Protocol

from headrace.core.job import Job
from headrace.formats.tree import Tree


@dataclass(slots=True)
class SymbolRecord:
    id: int
    generation: int = 0  # the latest
    open: bool = False  # no consumer has come since its last producer
    produced: bool = False  # the latest generation has producers


@dataclass(slots=True)
class DagRecord:
    id: int
    userid: int
    name: str
    number: int  # among its user's DAGs of that name, from 1
    t_open: float
    t_closed: float | None = None
    counts: dict[str, int] = field(default_factory=dict)  # ended jobs, by `fate_of`


@dataclass(slots=True)
class FailureCount:
    """Of a sweep or a DAG with `--max-fails`."""

    group: str
    limit: int
    failures: int = 0
    first_job: int = 0  # the failures of earlier jobs have been forgiven
    latest: list[int] = field(default_factory=list)  # a few of the jobs that failed
    latest_end: str = ""  # how the last of them did

    @property
    def is_reached(self) -> bool:
        return 0 < self.limit <= self.failures


class Records(Protocol):
    def job(self, job_id: int) -> Job | None:
        """As it was last committed."""

    def event_names(self, job_id: int) -> set[str]:
        """Those in its main eventlog, as it was last committed."""

    def replacement(self, job_id: int) -> int | None:
        """The job that reran this one."""

    def set_replacement(self, job_id: int, replacement: int) -> None: ...

    def symbol(self, scope: str, name: str) -> SymbolRecord | None: ...

    def symbol_names(self, scope: str) -> list[str]: ...

    def new_symbol(self, scope: str, name: str) -> SymbolRecord: ...

    def save_symbol(self, symbol: SymbolRecord) -> None: ...

    def add_outcome(self, symbol: int, generation: int, outcome: int, cause: Tree) -> None:
        """Counts the producer `cause["upstream"]`."""

    def remove_outcome(self, symbol: int, generation: int, outcome: int, job_id: int) -> None: ...

    def remove_failures(self, symbol: int, job_id: int) -> None:
        """Those of one producer, in any generation."""

    def earliest_producers(self, symbol: int) -> dict[int, int]:
        """By generation, the least place of a producer that has an outcome."""

    def forget_outcomes(self, symbol: int) -> None: ...

    def outcomes(
        self, symbol: int, first_generation: int, last_generation: int
    ) -> list[tuple[int, Tree]]:
        """Each outcome in these generations, with the cause of its first producer."""

    def dag(self, dag_id: int) -> DagRecord:
        """Raises RefusedError if it has been purged."""

    def has_dag(self, dag_id: int) -> bool: ...

    def find_dag(self, userid: int, name: str) -> int | None:
        """The latest of that name, or else the one that it picks as NAME#N."""

    def new_dag(self, userid: int, name: str, now: float) -> DagRecord: ...

    def save_dag(self, dag: DagRecord) -> None: ...

    def failure_count(self, group: str) -> FailureCount | None: ...

    def save_failure_count(self, count: FailureCount, purged_with: int | None) -> None:
        """`purged_with` is the last job of a sweep that has ended."""
