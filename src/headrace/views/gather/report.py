"""Reads an instance into the plain values of a report."""

import contextlib
import time
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from headrace.client.dags import Dag, DagStatus, graph_of
from headrace.client.instance import Instance
from headrace.client.listing import JobFilter
from headrace.errors import RefusedError, UnknownJobError
from headrace.formats.jobid import JobID
from headrace.model.job.info import JobInfo
from headrace.model.resources.gpus import Gpu
from headrace.views.dags import state_of
from headrace.views.gather.detail import predicate_of
from headrace.views.gather.timeline import Holding, gpu_use, holdings_in_row, holdings_of, lay_out
from headrace.views.gather.values import Diagram, Failure, JobRecord, Report
from headrace.views.markup import counted
from headrace.views.status import failure_of, status_of

_FAILURES_EXPLAINED = 50
_DAGS_DRAWN = 4


class _Job(NamedTuple):
    """The part of a job's row that a report needs, since whole rows would fill the memory."""

    record: JobRecord
    holdings: list[Holding]
    root_cause: JobID | None
    rerun_of: JobID | None
    dag: str | None


def gather(instance: Instance, *, dag: str | None = None, since: float | None = None) -> Report:
    chosen = None if dag is None else instance.dag(dag)
    status = chosen.status() if chosen else None
    timeline, jobs = _timeline(instance, status, JobFilter(since=since))
    failures, more_failures = _failures(instance, jobs)
    dags = [status] if status else _latest_dags(instance, {job.dag for job in jobs.values()})
    return replace(
        timeline,
        title="All jobs" if dag is None else f"DAG {dag}",
        failures=failures,
        more_failures=more_failures,
        diagrams=[_diagram(chosen or instance.dag(d.name), d) for d in dags[:_DAGS_DRAWN]],
        more_diagrams=len(dags) > _DAGS_DRAWN,
    )


def gather_timeline(
    instance: Instance, *, dag: DagStatus | None = None, since: float | None = None, most_ended: int
) -> Report:
    """Only the timeline, of the running jobs and the latest that have ended."""
    wanted = JobFilter(since=since, max_pending=0, max_inactive=most_ended)
    return _timeline(instance, dag, wanted)[0]


def _timeline(
    instance: Instance, dag: DagStatus | None, wanted: JobFilter
) -> tuple[Report, dict[JobID, _Job]]:
    now, since = time.time(), wanted.get("since")
    whose = JobFilter(dag=f"{dag.name}#{dag.number}") if dag else JobFilter(user="all")
    listed = instance.iter_jobs(**(wanted | whose | JobFilter(states=("active", "inactive"))))
    # By id, since a job that moves on while the pages are read is listed twice.
    jobs = {job.id: _read_job(instance, job) for job in listed}
    known = {(node.rank, node.host): node for node in instance.nodes()}
    sizes = {key: node.ncores for key, node in known.items()}
    gpus = {key: list(map(Gpu.from_dict, node.gpus)) for key, node in known.items()}
    holdings = (holding for job in jobs.values() for holding in job.holdings)
    nodes, spans = lay_out(sizes, [(job.record, job.holdings) for job in jobs.values()], now)
    report = Report(
        title="Timeline",
        made_at=now,
        since=since,
        nodes=nodes,
        gpus=gpu_use(gpus, holdings, (since or 0, now)),
        jobs=[job.record for job in jobs.values()],
        spans=spans,
    )
    return report, jobs


def _read_job(instance: Instance, job: JobInfo) -> _Job:
    try:
        holdings = holdings_of(job, instance.job(job.id).events)
    except UnknownJobError:  # purged since it was listed
        holdings = []
    except RefusedError:  # another user's
        holdings = holdings_in_row(job)
    status = status_of(job)
    detail = failure_of(job) if holdings else ""
    record = JobRecord(job.id.f58, job.name, status, job.t_submit, detail)
    root_cause = job.root_cause if status == "knock_on" else None
    return _Job(record, holdings, root_cause, job.rerun_of, job.dag)


def _failures(instance: Instance, jobs: dict[JobID, _Job]) -> tuple[list[Failure], int]:
    """Root causes, those not yet rerun first, and then by how many jobs each took down."""
    took_down = Counter(job.root_cause for job in jobs.values() if job.root_cause)
    rerun = {job.rerun_of for job in jobs.values()}
    failed = (key for key, job in jobs.items() if job.record.status in ("failed", "timeout"))
    causes = sorted({*failed, *took_down}, key=lambda key: (key in rerun, -took_down[key], key))
    failures = []
    for key in causes[:_FAILURES_EXPLAINED]:
        with contextlib.suppress(UnknownJobError):
            info = instance.job(key).info()
            why = predicate_of(instance, info)
            failures.append(
                Failure(key.f58, info.name, status_of(info), why, took_down[key], key in rerun)
            )
    return failures, len(causes) - len(failures)


def _latest_dags(instance: Instance, names: set[str | None]) -> list[DagStatus]:
    """Of DAGs with the same name, only the latest can be drawn."""
    latest: dict[str, DagStatus] = {}
    for status in instance.dags(limit=None):
        latest.setdefault(status.name, status)
    return [status for status in latest.values() if status.name in names]


def _diagram(dag: Dag, status: DagStatus) -> Diagram:
    return Diagram(
        status.name, f"{state_of(status)}, {counted(status.total, 'job')}", graph_of(dag)
    )
