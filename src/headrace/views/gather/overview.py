"""An instance now: its nodes, counts, DAGs and a page of jobs. Each part has a bounded size."""

from typing import Any, NamedTuple

from headrace.client.dags import DagStatus
from headrace.client.history import Stats
from headrace.client.instance import Instance
from headrace.model.job.info import JobInfo

PAGE_JOBS = 150

# Each view's listings, by the states that they select. They get equal shares of the page.
VIEWS = {
    "all": (("running",), ("pending",), ("inactive",)),
    "running": (("running",),),
    "pending": (("pending",),),
    "failed": (("failed", "timeout"),),
    "ended": (("inactive",),),
}

_DAGS_READ = 20


class Query(NamedTuple):
    view: str = "all"
    everyone: bool = False


class Snapshot(NamedTuple):
    query: Query
    uptime: dict[str, Any]
    stats: Stats
    dags: list[DagStatus]
    jobs: list[JobInfo]
    has_more: bool  # whether a listing was cut short


def read_snapshot(instance: Instance, query: Query) -> Snapshot:
    lists = VIEWS[query.view]
    user, limit = "all" if query.everyone else None, PAGE_JOBS // len(lists)
    pages = [instance.jobs(states=states, user=user, limit=limit + 1) for states in lists]
    # By id, since a job may move on between the reads.
    jobs = {job.id: job for page in pages for job in page[:limit]}
    dags = sorted(instance.dags(_DAGS_READ), key=lambda dag: not (dag.pending or dag.running))
    has_more = any(len(page) > limit for page in pages)
    return Snapshot(query, instance.uptime(), instance.stats(), dags, list(jobs.values()), has_more)
