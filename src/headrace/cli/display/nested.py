"""The instances that listed jobs hold, and the fields `instance.*` that describe them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from headrace.cli.console import warn
from headrace.client.history import stats_from
from headrace.client.link.pool import ConnectionPool
from headrace.errors import HeadraceError
from headrace.model.job.info import JobInfo
from headrace.protocol import requests
from headrace.views.fields import Field, field_among, find_field
from headrace.views.ids import shown

INSTANCE_FIELDS = {  # with their headings
    "instance.stats": "STATS",
    "instance.stats.total": "NJOBS",
    "instance.progress": "PROG",
    "instance.utilization": "CORE%",
    "instance.gpu_utilization": "GPU%",
    **{
        f"instance.resources.{state}.{kind}": kind[1:].upper()
        for state in ("all", "up", "down", "allocated", "free")
        for kind in ("nnodes", "ncores", "ngpus")
    },
}


def holds_instance(job: JobInfo) -> bool:
    return "uri" in job.annotations.get("user", ())  # a guest sees no other user's memo


def within(pool: ConnectionPool, job: JobInfo, path: str) -> Iterator[ConnectionPool]:
    """The job's instance, if it can be reached. `path` names the job in a warning."""
    from headrace.client.nesting.reaching import find_nest, reach

    try:
        if nest := find_nest(pool, job.id, wait=False):
            with reach(nest) as address, closing(ConnectionPool(address)) as inner:
                inner.call(requests.Describe())
                yield inner
    except HeadraceError as error:
        warn(f"{path}: {error}")


def fields_in(pool: ConnectionPool) -> Callable[[str], Field]:
    """Finds a job's field. A running instance is asked once, and only if a format needs it."""
    known: dict[int, dict[str, Any]] = {}

    def value(name: str, job: JobInfo) -> Any:
        if job.running and holds_instance(job) and job.id not in known:
            known[job.id] = {}
            for inner in within(pool, job, shown(job.id)):
                known[job.id] = _describe(inner)
        return known.get(job.id, {}).get(name)

    fields = {
        name: Field(heading, partial(value, name)) for name, heading in INSTANCE_FIELDS.items()
    }
    return lambda name: (
        field_among(fields, name) if name.startswith("instance") else find_field(name)
    )


def _describe(pool: ConnectionPool) -> dict[str, Any]:
    from headrace.cli.display import nodes as display
    from headrace.client.cluster import nodes_from

    stats = stats_from(pool.call(requests.Stats()))
    failed = stats.failed + stats.canceled + stats.timeout
    total = stats.pending + stats.running + stats.completed + failed
    values = {
        "stats": f"PD:{stats.pending} R:{stats.running} CD:{stats.completed} F:{failed}",
        "stats.total": total,
        "progress": (stats.completed + failed) / total if total else None,
        "utilization": stats.cores_used / stats.cores if stats.cores else None,
        "gpu_utilization": stats.gpus_used / stats.gpus if stats.gpus else None,
    }
    nodes = nodes_from(pool.call(requests.DescribeResources()))
    for state in display.SCHEDULER_STATES:
        totals = display.totals_of(display.in_scheduler_state(state, nodes))
        values |= {f"resources.{state}.{kind}": count for kind, count in totals.items()}
    return {f"instance.{name}": value for name, value in values.items()}
