"""The eventlogs. Main events share one sequence without gaps, which is the journal's cursor."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from headrace.core.job import Job
from headrace.formats import fastjson
from headrace.model.job.eventlog import Event
from headrace.model.job.typed_event import TypedEvent
from headrace.store.database import Database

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
            rows.append((self.last_seq, job.id, fastjson.dumps(run)))
        self._database.write_many("INSERT INTO events VALUES (?, ?, ?)", rows)

    def append_exec(self, events: Iterable[tuple[Job, TypedEvent]]) -> None:
        runs: dict[Job, list[object]] = {}
        for job, event in events:
            runs.setdefault(job, []).append((event.timestamp, event.name, event.context))
        rows = [(job.id, job.exec_events, fastjson.dumps(run)) for job, run in runs.items()]
        self._database.write_many("INSERT INTO exec_events VALUES (?, ?, ?)", rows)

    def page(self, job_id: int, log: str, after: int = 0, limit: int = _PAGE_ROWS) -> Page:
        """A job's events past a cursor, from the "main" or the "exec" eventlog."""
        table = "events" if log == "main" else "exec_events"
        sql = f"SELECT seq, body FROM {table} WHERE job = ? AND seq > ? ORDER BY seq LIMIT ?"
        rows = self._database.read(sql, (job_id, after, limit)).fetchall()
        events = [event for _, body in rows for event in decode_events(body)]
        return Page(events, rows[-1][0] if rows else after, len(rows) == limit)

    def all_of(self, job_id: int, log: str) -> list[Event]:
        return self.page(job_id, log, limit=-1).events

    def journal(self, after: int) -> list[tuple[int, int, Event]]:
        """The next events of all jobs, each with its number and its job."""
        sql = "SELECT seq, job, body FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
        return numbered_events(self._database.read(sql, (after, _PAGE_ROWS)), after)


def numbered_events(
    rows: Iterable[tuple[int, int, bytes]], after: int
) -> list[tuple[int, int, Event]]:
    entries = []
    for last, job_id, body in rows:
        run = decode_events(body)
        numbered = enumerate(run, last - len(run) + 1)
        entries += [(seq, job_id, event) for seq, event in numbered if seq > after]
    return entries


def decode_events(body: bytes) -> list[Event]:
    return [Event(*fields) for fields in fastjson.loads(body)]
