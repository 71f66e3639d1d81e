"""The eventlogs. Main events share one sequence without gaps, which is the journal's cursor."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace.core.job import Job
from headrace.model.job.eventlog import Event
from headrace.model.job.ordinary_run import MAIN_EVENTS, OrdinaryRun
from headrace.model.job.typed_event import TypedEvent
from headrace.store.checksums import checksum, verify
from headrace.store.database import Database
from headrace.store.packing import pack, pack_ordinary_run, unpack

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
        runs: list[tuple[Job, list[TypedEvent | Event] | OrdinaryRun]] = []
        growing: list[TypedEvent | Event] = []
        latest, rows, exec_rows, seq = None, [], [], self.last_seq
        for job, event in events:
            if type(event) is OrdinaryRun:
                latest = None
                runs.append((job, event))
            elif job is latest:
                growing.append(event)
            else:
                latest, growing = job, [event]
                runs.append((job, growing))
        packed, packed_body = list[TypedEvent | Event](), b""
        for job, run in runs:
            job_id = job.id
            if isinstance(run, list):
                seq += len(run)
                # Alike jobs share their events, so the ends of a run tell whether it is the same.
                if not (len(run) == len(packed) and run[0] is packed[0] and run[-1] is packed[-1]):
                    packed, packed_body = run, pack(run)
                body = packed_body
            else:
                seq += MAIN_EVENTS
                body, exec_body = pack_ordinary_run(run)
                stored = checksum(exec_body, job_id, job.exec_events)
                exec_rows.append((job_id, job.exec_events, bytearray(exec_body), stored))
            rows.append((job_id, seq, bytearray(body), checksum(body, job_id, seq)))
        self.last_seq = seq
        self._database.insert_many("events (job, seq, body, checksum)", rows)
        if exec_rows:
            self._database.insert_many("exec_events", exec_rows)

    def append_exec(self, events: Iterable[tuple[Job, TypedEvent]]) -> None:
        runs: dict[Job, list[TypedEvent]] = {}
        for job, event in events:
            runs.setdefault(job, []).append(event)
        bodies = ((job.id, job.exec_events, pack(run)) for job, run in runs.items())
        rows = [(job, seq, bytearray(body), checksum(body, job, seq)) for job, seq, body in bodies]
        self._database.insert_many("exec_events", rows)

    def append_sched(self, job_id: int, event: Event) -> None:
        last = self._database.value("SELECT max(seq) FROM sched_events WHERE job = ?", (job_id,))
        seq, body = (last or 0) + 1, pack([event])
        row = job_id, seq, bytearray(body), checksum(body, job_id, seq)
        self._database.write("INSERT INTO sched_events VALUES (?, ?, ?, ?)", row)

    def page(self, job_id: int, log: str, after: int = 0, limit: int = _PAGE_ROWS) -> Page:
        """A job's events past a cursor, from the "main", "exec" or "sched" eventlog."""
        table = "events" if log == "main" else f"{log}_events"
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
    return [event if isinstance(event, Event) else event.to_entry() for event in unpack(body)]
