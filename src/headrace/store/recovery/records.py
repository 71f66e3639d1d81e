"""Reads all that the database has of each job, expecting damage in any part of it."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from headrace.core.job import Job
from headrace.core.template import Template, default_name
from headrace.errors import HeadraceError
from headrace.formats import fastjson
from headrace.model.job.eventlog import Event
from headrace.model.job.info import JobInfo, info_from_row
from headrace.model.job.states import CLEANUP, DEPEND, INACTIVE, NEW, RUN, SCHED
from headrace.store.database import Database
from headrace.store.events import EVENT_COLUMNS, EventRow, decode_events
from headrace.store.jobspecs import Jobspecs
from headrace.store.rows import STORED_ROW, expand

# What ordinary code raises when it is given damaged data.
MALFORMED = (HeadraceError, ValueError, TypeError, LookupError, AttributeError, AssertionError)

_BATCH_JOBS = 250
_JOB_IDS = """
SELECT job FROM events UNION SELECT job FROM exec_events UNION SELECT job FROM jobspecs
UNION SELECT id FROM main.jobs ORDER BY 1
"""
_AFTER_ALLOC = {"realloc", "start", "finish", "release", "free", "requeue"}


@dataclass(slots=True)
class Record:
    id: int
    events: list[EventRow]
    exec_events: list[EventRow]
    row: tuple[Any, ...]  # the stored columns of its row in `jobs`, if it has one
    template: Template | None  # None unless the whole jobspec is sound
    command: list[str] | None

    def listed(self) -> JobInfo | None:
        """The job's row in the listing, which may know what damaged events no longer tell."""
        try:
            info = info_from_row(fastjson.loads(expand(*self.row)))
            return info if info.id == self.id and info.t_submit > 0 else None
        except MALFORMED:
            return None

    def fold(self, template: Template, rows: int | None = None) -> tuple[Job, int]:
        """Folds the main eventlog up to its first bad row. Returns the job and the rows used."""
        job = Job(self.id, template, default_name(self.command) if self.command else "")
        for count, row in enumerate(self.events[:rows]):
            try:
                for event in decode_events(*row):
                    _apply(job, event)
            except MALFORMED:
                return self.fold(template, count)
        return job, len(self.events[:rows])

    def fold_exec(self, job: Job) -> bool:
        """Returns whether the exec eventlog is whole, and tells of the same attempts."""
        launches, last = 0, None
        try:
            for row in self.exec_events:
                for event in decode_events(*row):
                    job.apply_exec(event)
                    launches, last = launches + (event.name == "starting"), event.name
                if row[1] != job.exec_events:
                    return False
        except MALFORMED:
            return False
        done = bool(job.attempt and job.attempt.outcome.freed)
        return launches == job.next_attempt - 1 and done == (last == "done")

    def sound_job(self) -> Job | None:
        if self.template is None:
            return None
        job, count = self.fold(self.template)
        if count < len(self.events) or not is_at_rest(job):
            return None
        # Of a job that has ended, an earlier repair may have dropped the exec eventlog.
        dropped = job.state is INACTIVE and not self.exec_events
        return job if dropped or self.fold_exec(job) else None


def job_ids(database: Database) -> Sequence[int]:
    """Of every job of which anything is left, in rising order."""
    return array("q", (job for (job,) in database.read(_JOB_IDS) if type(job) is int))


def read_records(database: Database, newest_first: bool = False) -> Iterator[list[Record]]:
    """In batches of neighbouring ids. The caller may change a batch's jobs before the next."""
    jobspecs = Jobspecs(database)
    templates = lru_cache(maxsize=256)(partial(_template, jobspecs))
    all_ids = job_ids(database)[:: -1 if newest_first else 1]
    for start in range(0, len(all_ids), _BATCH_JOBS):
        ids = all_ids[start : start + _BATCH_JOBS]
        span = min(ids), max(ids)
        events, exec_events = (_logs(database, table, span) for table in ("events", "exec_events"))
        sql = f"SELECT {STORED_ROW} FROM main.jobs WHERE id BETWEEN ? AND ?"
        rows = {row[1]: row for row in database.read(sql, span)}
        keys = dict(
            database.read("SELECT job, template FROM jobspecs WHERE job BETWEEN ? AND ?", span)
        )
        batch = []
        for job in ids:
            command = _command(jobspecs, job)
            template = templates(keys[job]) if command else None
            batch.append(
                Record(job, events[job], exec_events[job], rows.get(job, ()), template, command)
            )
        yield batch


def is_at_rest(job: Job) -> bool:
    """Whether a commit can leave a job in this state. Others last only within a step."""
    if job.state in (RUN, CLEANUP):
        return bool(job.attempt and job.attempt.holds_resources)
    return job.state in (SCHED, INACTIVE) or (job.state is DEPEND and bool(job.dependencies))


def _apply(job: Job, event: Event) -> None:
    """The fold accepts events in any order. This refuses one that shows a gap before it."""
    name, state, attempt = event.name, job.state, job.attempt
    if (
        state is INACTIVE
        or (name == "submit") == bool(job.t_submit)
        or (name == "depend" and job.dependencies)
        or (name == "alloc" and (attempt or state in (NEW, DEPEND)))
        or (name in _AFTER_ALLOC and not attempt)
        or (name == "realloc" and job.running)
        or (name == "clean" and (state is not CLEANUP or (attempt and attempt.holds_resources)))
    ):
        raise ValueError(f"{name} is out of place")
    job.apply(event)


def _logs(database: Database, table: str, span: tuple[int, int]) -> dict[int, list[EventRow]]:
    logs = defaultdict(list)
    sql = f"SELECT {EVENT_COLUMNS} FROM {table} WHERE job BETWEEN ? AND ? ORDER BY 1, 2"
    for row in database.read(sql, span):
        logs[row[0]].append(row)
    return logs


def _command(jobspecs: Jobspecs, job_id: int) -> list[str] | None:
    try:
        return list(fastjson.loads(jobspecs.command(job_id)[0]))
    except MALFORMED:
        return None


def _template(jobspecs: Jobspecs, key: int) -> Template | None:
    try:
        jobspecs.verify_template(key)
        return jobspecs.template(key)
    except MALFORMED:
        return None
