"""The `jobs` table: each job's latest state, written in the transaction that holds its events."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from headrace.core.job import Job
from headrace.formats import fastjson, idset
from headrace.formats.fates import fate_of
from headrace.formats.rset import describe
from headrace.formats.states import INACTIVE
from headrace.formats.text import storable
from headrace.formats.updates import BANK_PATH, PROJECT_PATH, QUEUE_PATH
from headrace.store.database import Database
from headrace.store.schema import INACTIVE_PHASE, PENDING_PHASE, RUNNING_PHASE

_DEPENDENCIES_LISTED = 100

_UPSERT = """
INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET
    phase = excluded.phase, position = excluded.position, status = excluded.status,
    name = excluded.name, queue = excluded.queue, fate = excluded.fate,
    upstream = excluded.upstream, root = excluded.root, row = excluded.row
"""


def write_jobs(database: Database, jobs: Iterable[Job]) -> None:
    database.write_many(_UPSERT, [_columns(job) for job in jobs])


def _columns(job: Job) -> tuple[Any, ...]:
    template, name, result = job.template, job.name, job.result
    queue = job.updated(QUEUE_PATH, template.queue)
    attempt, cause = job.attempt, job.cause or {}
    fate = result and fate_of(result, job.cause)
    annotations = {**(attempt.annotations or {})} if attempt else {}
    if job.memo:
        annotations["user"] = job.memo
    row = (  # in the order of JobInfo's fields
        job.id,
        job.userid,
        job.urgency,
        job.priority,
        job.state,
        result,
        name,
        template.cwd,
        queue,
        job.updated(PROJECT_PATH, template.project),
        job.updated(BANK_PATH, template.bank),
        job.duration,
        *_size(job),
        job.t_submit,
        job.t_depend,
        job.t_priority,
        job.t_sched,
        job.t_run,
        job.t_cleanup,
        job.t_inactive,
        job.waitstatus,
        job.exception,
        list(islice(job.dependencies, _DEPENDENCIES_LISTED)),
        annotations,
        attempt and attempt.number,
        attempt and attempt.max_rss,
        attempt and attempt.cpu_time,
        template.dag,
        fate,
        cause.get("id"),
        job.binding("rerun_of"),
    )
    return (
        job.id,
        *_place(job),
        str(result or job.state),
        job.userid,
        storable(name),
        queue and storable(queue),
        job.dag,
        fate,
        cause.get("upstream"),
        cause.get("id"),
        job.binding("place"),
        fastjson.dumps(row),
    )


def _place(job: Job) -> tuple[int, float]:
    """Pending jobs go by priority, the others by the latest start or end."""
    if job.state is INACTIVE:
        return INACTIVE_PHASE, -(job.t_inactive or 0)
    if job.running:
        return RUNNING_PHASE, -(job.t_run or 0)
    return PENDING_PHASE, 1 if job.priority is None else -job.priority


def _size(job: Job) -> tuple[int, int | None, int | None, str | None, str | None, float | None]:
    """Tasks, cores, nodes, ranks, hosts and expiration."""
    shape, tasks = job.template.shape, job.template.tasks
    if job.attempt is None:
        ncores = None if shape.exclusive else shape.least_slots * shape.cores
        nnodes = shape.nodes.minimum if shape.nodes else None
        return tasks.least_tasks(shape), ncores, nnodes, None, None, None
    resources = job.attempt.resources
    names = describe(resources.nodes)
    return (
        sum(tasks.tasks_by_node(shape, resources)),
        names.ncores,
        len(resources.nodes),
        idset.bracketed(names.ranks),
        names.nodelist,
        job.attempt.expiration or None,
    )
