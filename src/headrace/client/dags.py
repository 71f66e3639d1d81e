"""The public `Dag`: a handle on a named group of jobs."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from headrace.client.follow.cursors import JournalEntry, journal_entry
from headrace.client.link.connection import deadline_after
from headrace.client.link.pool import ConnectionPool
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.model.graph import Graph, Member, draw_graph, lay_out_graph
from headrace.model.job.info import JobInfo, info_from_row
from headrace.protocol import requests

CAUSES_LISTED = 1000
_PAGE_JOBS = 1000
_PROGRESS_PAUSE_SECONDS = 0.1


class RootCause(NamedTuple):
    """A job that failed or was canceled by itself, and how many of the DAG's it took down."""

    job: JobInfo
    took_down: int


@dataclass(frozen=True, slots=True, kw_only=True)
class DagStatus:
    """A DAG's jobs by what became of them. A job that has been rerun no longer counts."""

    name: str
    t_open: float
    t_closed: float | None
    pending: int
    running: int
    completed: int
    failed: int  # by itself, or at its time limit
    canceled: int
    knock_on: int  # never ran, because another job failed or was canceled
    skipped: int  # never ran, because the failure that it was to handle did not happen
    root_causes: tuple[RootCause, ...] = ()  # the first 1,000
    number: int = 1  # the N of NAME#N, which counts its user's DAGs of that name

    @property
    def ended(self) -> int:
        return self.completed + self.failed + self.canceled + self.knock_on + self.skipped

    @property
    def total(self) -> int:
        return self.pending + self.running + self.ended

    @property
    def done(self) -> bool:
        return self.t_closed is not None and self.ended == self.total

    @property
    def success(self) -> bool:
        """Whether nothing has gone wrong so far."""
        return not (self.failed or self.canceled or self.knock_on)


class Dag:
    """One DAG. It stays the same one when a later DAG takes its name."""

    def __init__(self, pool: ConnectionPool, dag_id: int, is_own: bool) -> None:
        """Private: get a DAG from `Instance.dag`."""
        self._pool = pool
        self._id = dag_id
        self._is_own = is_own  # this process runs in one of its jobs

    def status(self) -> DagStatus:
        return self._status(causes=CAUSES_LISTED)

    def close(self) -> None:
        """Ends submission from outside. Its own jobs can still add to it."""
        self._pool.call(requests.CloseDag(dag=self._id))

    def wait(self, timeout: float | None = None) -> DagStatus:
        """Closes the DAG, and waits until all its jobs have ended. Raises TimeoutError."""
        close_to_wait(self)
        return self._status(causes=CAUSES_LISTED, wait="done", deadline=deadline_after(timeout))

    def progress(self, timeout: float | None = None) -> Iterator[DagStatus]:
        """The counts, as they change, until the DAG is closed and all its jobs have ended."""
        deadline = deadline_after(timeout)
        yield (status := self._status())
        while not status.done:
            time.sleep(_PROGRESS_PAUSE_SECONDS)
            yield (status := self._status(wait="change", ended=status.ended, deadline=deadline))

    def cancel(self, note: str = "") -> int:
        """Closes the DAG, cancels its active jobs, and returns how many they were."""
        return self._pool.call(requests.CancelDag(dag=self._id, note=note))["count"]

    def events(self) -> Iterator[JournalEntry]:
        """Its jobs' events so far, in commit order."""
        span = None
        while True:
            reply = self._pool.call(requests.DagEvents(dag=self._id, span=span))
            yield from map(journal_entry, reply["entries"])
            if (span := reply["span"]) is None:
                return

    def graph(self, format: Literal["mermaid", "dot"] = "mermaid") -> str:
        """Its jobs and symbols as a diagram. In a large DAG, like jobs are drawn as one."""
        return draw_graph(graph_of(self), format)

    def _status(
        self,
        causes: int = 0,
        wait: Literal["done", "change"] | None = None,
        ended: int = 0,
        deadline: float | None = None,
    ) -> DagStatus:
        request = requests.DagStatus(dag=self._id, causes=causes, wait=wait, ended=ended)
        reply = self._pool.call(request, deadline=deadline)
        roots = tuple(RootCause(info_from_row(row), taken) for row, taken in reply["causes"])
        return _status_from(reply["dag"], roots)


def close_to_wait(dag: Dag) -> None:
    if dag._is_own:
        raise RefusedError(
            "a job cannot wait for its own DAG, which ends only after it; "
            "submit the rest of its work as a job with --needs or --dependency"
        )
    dag.close()


def graph_of(dag: Dag) -> Graph:
    return lay_out_graph(_members(dag._pool, dag._id))


def current_members(pool: ConnectionPool, dag_id: int) -> list[Member]:
    """In the order of submission, with each rerun in the place of its original."""
    members = list(_members(pool, dag_id))
    replaced = {member.job.rerun_of for member in members}
    return [member for member in members if member.job.id not in replaced]


def _members(pool: ConnectionPool, dag_id: int) -> Iterator[Member]:
    ids = pool.call(requests.DagMembers(dag=dag_id))["ids"]
    for start in range(0, len(ids), _PAGE_JOBS):
        reply = pool.call(requests.Declared(ids=ids[start : start + _PAGE_JOBS]))
        for row, index in reply["jobs"]:
            yield Member(info_from_row(row), reply["dependencies"][index])


def list_dags(pool: ConnectionPool, limit: int | None) -> list[DagStatus]:
    found: list[Tree] = []
    while limit is None or len(found) < limit:
        rows = _PAGE_JOBS if limit is None else min(limit - len(found), _PAGE_JOBS)
        before = found[-1]["id"] if found else 2**62
        found += (page := pool.call(requests.ListDags(before=before, limit=rows))["dags"])
        if len(page) < rows:
            break
    return [_status_from(summary) for summary in found]


def _status_from(summary: Tree, causes: tuple[RootCause, ...] = ()) -> DagStatus:
    return DagStatus(**{k: v for k, v in summary.items() if k != "id"}, root_causes=causes)
