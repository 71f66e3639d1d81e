"""Works out what a database has lost, apart from the damage to single jobs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from headrace.formats import fastjson
from headrace.formats.text import plural
from headrace.store.database import Database
from headrace.store.events import EVENT_COLUMNS, Events, decode_events
from headrace.store.packing import unpack
from headrace.store.params import PARAMS_COLUMNS, decode_params
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.inspection import Inspection
from headrace.store.recovery.records import MALFORMED

# What lost rows mean to a user, or None if nothing. A table that is not here is reported by name.
LOST_WITH = {
    "output": "some captured output",
    "exec_events": "some exec eventlogs, with the jobs' CPU time and memory",
    "sched_events": "why some jobs waited",
    "readings": "what some jobs were using over time",
    "kept": "drains, stopped queues, the loaded policy or what rules have fired",
    "nests": "where the instances of some batch and alloc jobs are",
    "numbers": "the numbers by which Slurm's commands know some jobs",
    "failure_counts": "the --max-fails of some sweeps or DAGs",
    "params": "the parameters of some jobs",
    "usage": "the usage of some purged jobs, if there were any",
    "waitable": "which results of waitable jobs are still to be taken",
    "receipts": None,
    "purged_output": None,
}
# JSON that no replay brings back: the table, its key, the column, and the type that it holds.
_DOCUMENTS = (
    ("nodes", "rank", "sockets", list),
    ("nodes", "rank", "in_line", list),
    ("kept", "name", "body", dict),
    ("nests", "job", "body", dict),
    ("failure_counts", "name", "body", dict),
)


@dataclass(slots=True)
class Losses:
    """What may be missing. Repairing a job can show more."""

    events: bool
    commits: bool  # the latest ones, so the listing is as far behind as the events
    reports: bool  # something that an agent has reported, and will not report again
    prefetch: bool  # which jobs an agent was allowed to start by itself
    dependencies: bool  # how some job ended that others may depend on
    last_seq: int  # the highest number that an event had before the repair


def assess_losses(
    database: Database, findings: Findings, seen: Inspection, incomplete: set[str]
) -> Losses:
    last_seq, mark = Events(database).last_seq, seen.mark
    closed = bool(mark and mark.closed)
    at_the_end = max(mark.last_seq - last_seq, 0) if mark else 0
    missing = at_the_end + (0 if "meta" in incomplete else missing_events(database))
    # The numbers cannot show a loss among purged events, or after a mark that may lag behind.
    countable = closed and "meta" not in incomplete and not database.meta("purged_seq")
    # A closed database had no WAL to lose: its last events went with damaged pages.
    commits = seen.wal.damaged or bool(at_the_end and not (closed and "events" in incomplete))
    events = bool(missing or commits or ("events" in incomplete and not countable))
    if events:
        amount = plural(missing, "event") if missing else "perhaps some events"
        more = ", and with them any job that was submitted last" if at_the_end or commits else ""
        findings.add(Kind.LOST, amount + more)
    if events or "meta" in incomplete:
        # As after a purge: older journal cursors are refused, and no number is used twice.
        database.set_meta("purged_seq", last_seq + at_the_end)
    return Losses(
        events=events,
        commits=commits,
        reports=commits or bool(incomplete & {"nodes", "exec_events"}),
        prefetch="nodes" in incomplete,
        dependencies=bool(incomplete & {"symbols", "outcomes", "dags", "reruns"}),
        last_seq=last_seq + at_the_end,
    )


def report_lost_rows(findings: Findings, tables: set[str]) -> None:
    for table in sorted(tables):
        if text := LOST_WITH.get(table, f"some rows of the table {table}"):
            findings.add(Kind.LOST, text)


def malformed_documents(database: Database) -> Iterator[tuple[str, str, Any]]:
    """The table, key column and key of each row whose JSON cannot be used."""
    for table, key, column, kind in _DOCUMENTS:
        sql = f"SELECT {key}, CAST({column} AS BLOB) FROM {table} WHERE {column} NOTNULL"
        for value, body in database.read(sql):
            try:
                sound = isinstance(fastjson.loads(body), kind)
            except MALFORMED:
                sound = False
            if not sound:
                yield table, key, value
    for row in database.read(f"SELECT {EVENT_COLUMNS} FROM sched_events"):
        try:
            decode_events(*row)
        except MALFORMED:
            yield "sched_events", "job", row[0]
    for row in database.read(f"SELECT {PARAMS_COLUMNS} FROM params"):
        try:
            decode_params(*row)
        except MALFORMED:
            yield "params", "job", row[0]


def missing_events(database: Database) -> int:
    """Counts the gaps in the events' numbers, which have none since the last purge or repair."""
    horizon = database.meta("purged_seq", 0)
    last, count = horizon, 0
    sql = "SELECT seq, CAST(body AS BLOB) FROM events WHERE seq > ? ORDER BY seq"
    for last, body in database.read(sql, (horizon,)):  # noqa: B007
        with suppress(*MALFORMED):
            count += len(unpack(body))
    return max(int(last - horizon - count), 0)


def prefetched_jobs(database: Database) -> set[int]:
    rows = database.read("SELECT in_line FROM nodes WHERE in_line NOTNULL")
    return {job for (body,) in rows for job in fastjson.loads(body)}
