"""Works out the details of listed jobs from their jobspecs, so that nothing is stored for them.

Most jobs have just what their template asks for. Only the others are folded from their events,
which is many times slower.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from headrace.core.job import Job
from headrace.formats import fastjson, hostlist, idset
from headrace.formats.tree import Tree
from headrace.model.job.details import JobDetails
from headrace.model.job.events import JobspecUpdate
from headrace.model.job.info import JobInfo, info_from_row
from headrace.model.job.states import PENDING
from headrace.model.jobspec.calls import is_call
from headrace.model.jobspec.streams import printed_paths
from headrace.model.jobspec.tags import has_ascii_ids, render_tags
from headrace.model.resources.amount import GPUS
from headrace.model.resources.shape import Shape
from headrace.store.checksums import DamageError
from headrace.store.database import json_list
from headrace.store.jobspecs import template_row
from headrace.store.lineage import replacements
from headrace.store.listing import rows_by_id
from headrace.store.store import Store
from headrace.system.output_files import full_path


class _Request(NamedTuple):
    mem: int | None
    ngpus: float | None


class _Shared(NamedTuple):
    """What the jobs of one template have in common."""

    request: _Request | None  # None if it depends on what a job is given
    output: str | None  # with its tags
    ascii_ids: bool
    is_call: bool


class DetailReader:
    """`guest` is the user who asks, unless that is the instance's owner."""

    def __init__(self, store: Store, active: Mapping[int, Job], guest: int | None) -> None:
        self._store, self._active, self._guest = store, active, guest
        self._shared: dict[int, _Shared] = {}
        self._environments: dict[int | None, Tree] = {}

    def read(self, ids: Sequence[int]) -> list[JobDetails]:
        """Those of a job that is unknown or damaged are empty."""
        store, connection = self._store, self._store.database.connection
        rows, jobspecs = rows_by_id(connection, ids), store.jobspecs.job_rows(ids)
        params, updated = store.jobspecs.params.of_all(ids), _updated(connection, ids)
        reruns = replacements(connection, ids)

        def details(job_id: int) -> JobDetails:
            if job_id not in rows or job_id not in jobspecs:
                return JobDetails()
            info, (key, stored, copy) = (
                info_from_row(fastjson.loads(rows[job_id])),
                jobspecs[job_id],
            )
            try:
                shared = self._shared.get(key) or self._read_template(key, job_id)
                request = shared.request
                if not request or job_id in updated or _has_changed(info):
                    request = self._request_in_force(job_id)
            except DamageError:
                return JobDetails()
            if self._guest not in (None, info.userid):
                return JobDetails(mem=request.mem, ngpus=request.ngpus)
            # A call's command only starts our worker, and holds the pickled function.
            command, output = None if shared.is_call else fastjson.loads(stored), None
            shown_id = info.id.f58plain if shared.ascii_ids else info.id.f58
            fact = partial(self._fact, info)
            if command and b"{{" in stored:
                command = [render_tags(word, job_id, shown_id, fact) for word in command]
            if shared.output:
                output = full_path(render_tags(shared.output, job_id, shown_id, fact), info.cwd)
            return JobDetails(
                command, copy, output, *request, params.get(job_id), reruns.get(job_id)
            )

        return list(map(details, ids))

    def _read_template(self, key: int, job_id: int) -> _Shared:
        jobspecs = self._store.jobspecs
        body, environment = template_row(self._store.database.connection, key)
        if environment not in self._environments:
            self._environments[environment] = jobspecs.parts(job_id).environment or {}
        document, template = fastjson.loads(body), jobspecs.template(key)
        system, shape = document["attributes"].get("system", {}), template.shape
        varies = template.others or shape.depends_on_hardware or shape != shape.smallest
        self._shared[key] = shared = _Shared(
            None if varies or template.auto else _asked_by(shape),
            printed_paths(system)[0],
            has_ascii_ids(document, self._environments[environment]),
            is_call(system),
        )
        return shared

    def _request_in_force(self, job_id: int) -> _Request:
        if not (job := self._job(job_id)):
            return _Request(None, None)
        request = _asked_by(job.shape)
        if job.attempt and job.state not in PENDING:
            return request._replace(ngpus=_count_gpus(job))
        return request

    def _fact(self, info: JobInfo, tag: str) -> object:
        """What `Tags` gives for the first task, but from the row, which a waiting job has too."""
        subject, _, name = tag.partition(".")
        if subject == "slurm" and (number := self._store.numbers.of(int(info.id))):
            return {
                "SLURM_JOB_ID": number.number,
                "SLURM_ARRAY_JOB_ID": number.array,
                "SLURM_ARRAY_TASK_ID": number.element,
                "SLURM_STEP_ID": number.number - 1,
                "SLURM_RESTART_COUNT": (info.attempt or 1) - 1,
            }.get(name)
        if tag == "node.name" and info.nodelist:
            return hostlist.parse(info.nodelist)[0]
        if tag == "node.broker_rank" and info.ranks:
            return idset.parse_ranges(info.ranks)[0][0]
        if tag in ("node.cores", "node.gpus", "node.ncores") and info.attempt:
            return self._of_first_node(info, name)
        return {
            "name": info.name,
            "nnodes": info.nnodes,
            "attempt": info.attempt,
            "ntasks": info.ntasks,
            **dict.fromkeys(("task.id", "task.localid", "node.id"), 0),
        }.get(tag)

    def _of_first_node(self, info: JobInfo, name: str) -> object:
        job = self._job(int(info.id))
        if not (job and job.attempt):
            return None
        node = job.current.first.nodes[0]
        return len(node.cores) if name == "ncores" else idset.encode(getattr(node, name))

    def _job(self, job_id: int) -> Job | None:
        return self._active.get(job_id) or self._store.job(job_id)


def _updated(connection: sqlite3.Connection, ids: Sequence[int]) -> set[int]:
    """The jobs that may have had an update. Such an event is stored under its name."""
    sql = f"SELECT job FROM events WHERE job IN ({json_list()}) AND instr(CAST(body AS BLOB), ?)"
    rows = connection.execute(sql, (str(list(ids)), JobspecUpdate.name.encode()))
    return {job_id for (job_id,) in rows}


def _has_changed(info: JobInfo) -> bool:
    return (info.attempt or 0) > 1 or "resizes" in info.annotations


def _asked_by(shape: Shape) -> _Request:
    mem = shape.memory
    if shape.share and shape.share.memory:  # its part depends on the GPU
        return _Request(mem or None, None)
    return _Request(mem or None, GPUS.exactly(shape.least.amount))


def _count_gpus(job: Job) -> float:
    """As `ncores` counts: what a running job holds now, and all that any other had."""
    attempt = job.current
    partly_released = 0 < attempt.held_count < len(attempt.shards)
    nodes = attempt.holding.nodes if partly_released else attempt.resources.nodes
    return round(sum(node.ngpus for node in nodes), 4)
