"""The eventlogs. Main events share one sequence without gaps, which is the journal's cursor."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from headrace.core.job import Job
from headrace.formats import fastjson
from headrace.model.job.eventlog import Event
from headrace.model.job.typed_event import TypedEvent
from headrace.store.checksums import checksum, verify
from headrace.store.database import Database

EventRow = tuple[int, int, bytes, int | None]
EVENT_COLUMNS = "job, seq, CAST(body AS BLOB), checksum"  # of an EventRow
_PAGE_ROWS = 500


class Page(NamedTuple):
    events: list[Event]
    cursor: int
    more: bool


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database
        last_kept = database.value("SELECT max(seq) FROM events") or 0
        self.last_seq: int = max(last_kept, database.meta("purged_seq", 0))

    def append(self, events: Iterable[tuple[Job, TypedEvent | Event]]) -> None:
        """A row holds consecutive events of one job, under the number of the last."""
        rows = []
        for job, pairs in groupby(events, itemgetter(0)):
            run = [(event.timestamp, event.name, event.context) for _, event in pairs]
            self.last_seq += len(run)
            rows.append(_row(job.id, self.last_seq, run))
        sql = "INSERT INTO events (job, seq, body, checksum) VALUES (?, ?, ?, ?)"
        self._database.write_many(sql, rows)

    def append_exec(self, events: Iterable[tuple[Job, TypedEvent]]) -> None:
        runs: dict[Job, list[object]] = {}
        for job, event in events:
            runs.setdefault(job, []).append((event.timestamp, event.name, event.context))
        rows = [_row(job.id, job.exec_events, run) for job, run in runs.items()]
        self._database.write_many("INSERT INTO exec_events VALUES (?, ?, ?, ?)", rows)

    def page(self, job_id: int, log: str, after: int = 0, limit: int = _PAGE_ROWS) -> Page:
        """A job's events past a cursor, from the "main" or the "exec" eventlog."""
        table = "events" if log == "main" else "exec_events"
        sql = f"SELECT {EVENT_COLUMNS} FROM {table} WHERE job = ? AND seq > ? ORDER BY seq LIMIT ?"
        rows = self._database.read(sql, (job_id, after, limit)).fetchall()
        events = [event for row in rows for event in decode_events(*row)]
        return Page(events, rows[-1][1] if rows else after, len(rows) == limit)

    def all_of(self, job_id: int, log: str) -> list[Event]:
        return self.page(job_id, log, limit=-1).events

    def journal(self, after: int) -> list[tuple[int, int, Event]]:
        """The next events of all jobs, each with its number and its job."""
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
        return numbered_events(self._database.read(sql, (after, _PAGE_ROWS)), after)


def numbered_events(rows: Iterable[EventRow], after: int) -> list[tuple[int, int, Event]]:
    entries = []
    for job_id, last, body, stored in rows:
        run = decode_events(job_id, last, body, stored)
        numbered = enumerate(run, last - len(run) + 1)
        entries += [(seq, job_id, event) for seq, event in numbered if seq > after]
    return entries


def decode_events(job_id: int, seq: int, body: bytes, stored: int | None) -> list[Event]:
    verify(stored, body, job_id, seq)
    return [Event(*fields) for fields in fastjson.loads(body)]


def _row(job_id: int, seq: int, run: object) -> EventRow:
    body = fastjson.dumps(run)
    return job_id, seq, body, checksum(body, job_id, seq)
