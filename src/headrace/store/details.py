"""Works out the details of listed jobs from their jobspecs, so that nothing is stored for them.

Most jobs have just what their template asks for. Only the others are folded from their events,
which is many times slower.
"""

import os
import sqlite3
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from headrace.core.job import Job
from headrace.formats import fastjson, hostlist, idset, mustache
from headrace.formats.jobid import ENCODINGS, wants_ascii
from headrace.formats.tree import get_path
from headrace.model.job.details import JobDetails
from headrace.model.job.events import JobspecUpdate
from headrace.model.job.info import JobInfo, info_from_row
from headrace.model.job.states import PENDING
from headrace.model.jobspec.streams import descriptor_named
from headrace.model.resources.amount import GPUS
from headrace.model.resources.shape import Shape
from headrace.store.checksums import DamageError
from headrace.store.database import json_list
from headrace.store.listing import rows_by_id
from headrace.store.store import Store

# The tags whose value is 0 for a job's first task.
_FIRST = ("taskid", "task.id", "task.rank", "task.index", "task.localid", "node.id")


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

    def read(self, ids: Sequence[int]) -> list[JobDetails]:
        """Those of a job that is unknown or damaged are empty."""
        store, connection = self._store, self._store.database.connection
        rows, jobspecs = rows_by_id(connection, ids), store.jobspecs.job_rows(ids)
        params, updated = store.jobspecs.params.of_all(ids), _updated(connection, ids)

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
            command, output = fastjson.loads(stored), None
            if shared.is_call and command[-2:-1] == ["call"]:
                del command[-1]  # the pickled function and its arguments
            value_of = partial(self._tag_value, info, shared.ascii_ids)
            if b"{{" in stored:
                command = [mustache.render(word, value_of) for word in command]
            if shared.output:
                output = mustache.render(shared.output, value_of).removeprefix("./")
                if not output.startswith("{{tmpdir}}"):
                    output = os.path.join(info.cwd or "", output)
            return JobDetails(command, copy, output, *request, params.get(job_id))

        return list(map(details, ids))

    def _read_template(self, key: int, job_id: int) -> _Shared:
        template, parts = self._store.jobspecs.template(key), self._store.jobspecs.parts(job_id)
        options = get_path(parts.template, "attributes.system.shell.options", {})
        stdout, shape = get_path(options, "output.stdout", {}), template.shape
        path = stdout.get("path") if stdout.get("type", "file") == "file" else None
        own = get_path(parts.template["tasks"][0], "attributes.environment", {})
        varies = template.others or shape.depends_on_hardware or shape != shape.smallest
        self._shared[key] = shared = _Shared(
            None if varies or template.auto else _asked_by(shape),
            path if descriptor_named(path) is None else None,
            wants_ascii((parts.environment or {}) | own),
            "interpreter" in options,
        )
        return shared

    def _request_in_force(self, job_id: int) -> _Request:
        if not (job := self._active.get(job_id) or self._store.job(job_id)):
            return _Request(None, None)
        request = _asked_by(job.shape)
        if job.attempt and job.state not in PENDING:
            return request._replace(ngpus=_count_gpus(job))
        return request

    def _tag_value(self, info: JobInfo, ascii_ids: bool, tag: str) -> object:
        """As the agent fills it in for the first task. None for what is not known, or not yet."""
        stem, _, width = tag.rpartition(".")
        if width.isdecimal() and len(width) < 3:
            value = self._tag_value(info, ascii_ids, stem)
            return None if value is None else str(value).zfill(int(width))
        subject, _, name = tag.partition(".")
        if subject in ("id", "jobid"):
            if name in ("", "f58"):
                return info.id.f58plain if ascii_ids else info.id.f58
            return getattr(info.id, name) if name in ENCODINGS else None
        if subject == "slurm" and (number := self._store.numbers.of(info.id)):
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
        return {
            "name": info.name,
            "nnodes": info.nnodes,
            "attempt": info.attempt,
            **dict.fromkeys(("size", "ntasks"), info.ntasks),
            **dict.fromkeys(_FIRST, 0),
        }.get(tag)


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
