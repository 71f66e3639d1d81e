"""Checks the tables that follow from events, by replaying every job through the live code.

For the replay, each table is hidden behind an empty temporary table of the same name. The store
writes to those just as it does in a commit. Each stored table is then made equal to its twin.

A new projection needs nothing here but a primary key. If it has a column `job`, it must match the
replay exactly. Otherwise it is taken for a total that outlives a purge, so that after a purge the
replay gives only its least possible values.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core.job import Job
from headrace.formats import fastjson
from headrace.formats.text import plural
from headrace.model.job.info import whole_row
from headrace.store.database import Database
from headrace.store.purge import PURGED
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.records import MALFORMED
from headrace.store.recovery.workflows import WorkflowReplay
from headrace.store.rows import STORED_COLUMNS, expand
from headrace.store.store import Store
from headrace.store.tables import Table, read_tables

# What the replay reads.
_SOURCES = {"meta", "events", "exec_events", "jobspecs", "templates", "environments", "nodes"}
# Other rows refer to the ids in these, so the replay adds to the stored tables directly.
_REGISTRIES = {"places", "symbols", "dags", "reruns", "sqlite_sequence"}
_DESCRIPTIONS = {
    "placements": "the nodes on which it ran",
    "waitable": "its entry among the waitable jobs, which says whether it can be waited for",
    "usage": "the totals of usage",
    "counts": "the counts of jobs by queue and status",
    "outcomes": "how the producers of symbols, or DAGs, have ended",
}
# `counts` and `usage` have both counted each purged job, so either can stand in for the other.
_COUNT_PURGED_JOBS = f"""
INSERT INTO temp.counts SELECT queue, '{PURGED}', max(sum(counted), sum(charged)) FROM (
    SELECT queue, jobs AS counted, 0 AS charged FROM main.counts WHERE status = '{PURGED}'
    UNION ALL SELECT queue, 0, max(stored.jobs - ifnull(replayed.jobs, 0), 0) FROM main.usage stored
    LEFT JOIN temp.usage replayed USING (day, userid, name, queue, dag)
) GROUP BY queue HAVING max(sum(counted), sum(charged)) > 0
"""


class Replay:
    def __init__(self, database: Database, findings: Findings, salvaged: bool, now: float) -> None:
        """After a salvage, many rows are expected to differ, so they are only counted."""
        self._database = database
        self._findings = findings
        self._salvaged = salvaged
        self._rows_rebuilt = 0
        tables = read_tables(database.connection)
        self._tables = {n: t for n, t in tables.items() if n not in _SOURCES | _REGISTRIES}
        for table in self._tables.values():
            database.write(f"CREATE TEMP TABLE {table.name} {table.definition}")
        database.connection.create_function("equivalent", 3, _equivalent)
        database.connection.create_function("expanded", len(STORED_COLUMNS), _expanded)
        self._store = Store(database)
        self._workflows = WorkflowReplay(database, self._store.workflows, findings, salvaged, now)

    def add(self, jobs: Sequence[Job]) -> None:
        """Call for all the jobs, in batches of neighbouring ids, the newest first."""
        self._store.project(jobs)
        for job in jobs:
            self._workflows.add(job)
        # The listing is large, so it is compared a batch at a time.
        batch = f"id BETWEEN {jobs[-1].id} AND {jobs[0].id}"
        stored = {job for (job,) in self._database.read(f"SELECT id FROM main.jobs WHERE {batch}")}
        for job_id in self._reconcile(self._tables["jobs"], "id", batch):
            problem = "differed from its events" if job_id in stored else "was missing"
            self._report(f"its row in the listing {problem}", job_id)
        self._database.write("DELETE FROM temp.jobs")

    def finish(self, purged: bool) -> set[str]:
        """Returns the tables that the replay has read or checked."""
        database = self._database
        replayed = {
            name: table
            for name, table in self._tables.items()
            if name in _DESCRIPTIONS or database.value(f"SELECT 1 FROM temp.{name}")
        }
        self._workflows.finish(purged)
        self._add_what_events_do_not_tell(replayed, purged)
        for table in replayed.values():
            self._check(table)
        for name in self._tables:
            database.write(f"DROP TABLE temp.{name}")
        if self._rows_rebuilt:
            self._findings.add(Kind.REBUILT, f"listings, in {plural(self._rows_rebuilt, 'place')}")
        return {"jobs", *replayed, *_REGISTRIES, *_SOURCES}

    def _add_what_events_do_not_tell(self, replayed: dict[str, Table], purged: bool) -> None:
        write = self._database.write
        # Taking the result of a waitable job removes its row, and posts no event.
        write(
            "DELETE FROM temp.waitable "
            "WHERE t_inactive NOTNULL AND job NOT IN (SELECT job FROM main.waitable)"
        )
        # Nor does clearing a symbol, so any stored outcome of one may be right. A DAG's failures
        # (under a negative id) follow from its members, as long as none has been purged.
        plausible = "symbol > 0 OR (symbol, job) IN (SELECT symbol, job FROM temp.outcomes)"
        valid = "json_valid(CAST(cause AS TEXT))"
        self._keep_stored(replayed["outcomes"], f"{valid} AND ({int(purged)} OR {plausible})")
        if self._database.meta("purged_id"):
            write(_COUNT_PURGED_JOBS)
            for name, table in replayed.items():
                if _is_total(table) and name != "counts":
                    self._keep_stored(table, "1")
        self._keep_stored(replayed["counts"], "jobs = 0")

    def _keep_stored(self, table: Table, condition: str) -> None:
        """Accepts the stored rows that meet the condition, but no number below the replay's."""
        key = ", ".join(column.name for column in table.columns if column.in_key)
        updates = ", ".join(
            f"{name} = max({name}, excluded.{name})"
            if kind in ("INTEGER", "REAL")
            else f"{name} = excluded.{name}"
            for name, kind, *_ in table.columns
        )
        self._database.write(
            f"INSERT INTO temp.{table.name} SELECT * FROM main.{table.name} WHERE {condition} "
            f"ON CONFLICT ({key}) DO UPDATE SET {updates}"
        )

    def _check(self, table: Table) -> None:
        description = _DESCRIPTIONS.get(table.name, f"rows of the table {table.name}")
        # The `job` of an outcome is not its owner: all successes share one row.
        by_job = not _is_total(table) and table.name != "outcomes"
        for job_id in self._reconcile(table, "job" if by_job else "NULL", "1"):
            self._report(description, job_id)

    def _reconcile(self, table: Table, label: str, scope: str) -> Iterator[Any]:
        """Makes the stored rows within `scope` equal to the replayed ones.

        Yields each distinct value of the expression `label` among the rows that differed.
        """
        name, is_total = table.name, int(_is_total(table))
        same = " AND ".join(
            f"other.{c.name} = {name}.{c.name}"
            if c.in_key
            else f"(other.{c.name} IS {name}.{c.name} "
            f"OR equivalent({_meaning('other', c.name)}, {_meaning(name, c.name)}, {is_total}))"
            for c in table.columns
        )
        surplus, missing = (
            f"FROM {this}.{name} WHERE {scope} "
            f"AND NOT EXISTS (SELECT 1 FROM {that}.{name} AS other WHERE {same})"
            for this, that in (("main", "temp"), ("temp", "main"))
        )
        differed = False
        for (value,) in self._database.read(
            f"SELECT {label} {surplus} UNION SELECT {label} {missing}"
        ):
            differed = True
            yield value
        if differed:
            self._database.write(f"DELETE {surplus}")
            self._database.write(f"INSERT INTO main.{name} SELECT * {missing}")

    def _report(self, text: str, job_id: int | None) -> None:
        if self._salvaged and job_id is not None:
            self._rows_rebuilt += 1
        else:
            self._findings.add(Kind.REBUILT, text, job_id)


def _is_total(table: Table) -> bool:
    return table.name != "jobs" and all(column.name != "job" for column in table.columns)


def _meaning(table: str, column: str) -> str:
    """SQL for a column's value. Earlier formats stored every row of the listing whole."""
    if column != "row":
        return f"{table}.{column}"
    return "expanded({})".format(", ".join(f"{table}.{name}" for name in STORED_COLUMNS))


def _expanded(*columns: Any) -> bytes | None:
    try:
        return expand(*columns)
    except MALFORMED:
        return None


def _equivalent(one: Any, other: Any, is_total: bool) -> bool:
    """Whether two unequal values mean the same."""
    if is_total and isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-3)  # sums depend on their order
    if not (isinstance(one, bytes) and isinstance(other, bytes)):
        return False
    try:  # JSON may differ in the order of keys, or in fields that a later version has added
        return bool(_padded(fastjson.loads(one)) == _padded(fastjson.loads(other)))
    except MALFORMED:
        return False


def _padded(value: Any) -> Any:
    return whole_row(value) if isinstance(value, list) else value
