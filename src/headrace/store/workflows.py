"""What workflows keep on disk: symbols and their outcomes, DAGs, and which job reran which."""

import re
import sqlite3
from collections.abc import Callable
from dataclasses import asdict

from headrace.core.job import Job
from headrace.core.workflow.records import DagRecord, FailureCount, SymbolRecord
from headrace.errors import RefusedError
from headrace.formats import fastjson
from headrace.formats.text import storable
from headrace.formats.tree import Tree
from headrace.store.database import Database
from headrace.store.events import Events

# Successes share one row. Each failure has its own, so that a rerun can take out just that one.
_SHARED_ROW = 0
# That of the shared row is the earliest, whichever of them ended first.
_PRODUCER = "json_extract(CAST(cause AS TEXT), '$.upstream')"


def dags_named(
    connection: sqlite3.Connection, name: str, userid: int | None = None
) -> dict[int, int]:
    """By user, the latest DAG of that name, or else the one that it picks as NAME#N."""
    name, found = storable(name), dict[int, int]()
    of_user = "" if userid is None else f"AND userid = {userid:d}"
    sql = f"SELECT userid, max(id) FROM dags WHERE name = ? {of_user} {{}} GROUP BY userid"
    if numbered := re.fullmatch(r"(.+)#([0-9]{1,9})", name):
        found |= connection.execute(sql.format("AND number = ?"), numbered.groups())
    return found | dict(connection.execute(sql.format(""), (name,)))


class WorkflowRecords:
    def __init__(
        self, database: Database, events: Events, load_job: Callable[[int], Job | None]
    ) -> None:
        self._database = database
        self._events = events
        self._load_job = load_job

    def job(self, job_id: int) -> Job | None:
        return self._load_job(job_id)

    def event_names(self, job_id: int) -> set[str]:
        return {event.name for event in self._events.all_of(job_id, "main")}

    def replacement(self, job_id: int) -> int | None:
        sql = "SELECT replacement FROM reruns WHERE original = ?"
        replacement: int | None = self._database.value(sql, (job_id,))
        return replacement

    def set_replacement(self, job_id: int, replacement: int) -> None:
        self._database.write("INSERT INTO reruns VALUES (?, ?)", (job_id, replacement))

    def symbol(self, scope: str, name: str) -> SymbolRecord | None:
        sql = "SELECT id, round, open, produced FROM symbols WHERE scope = ? AND name = ?"
        row = self._database.read(sql, (scope, name)).fetchone()
        return SymbolRecord(row[0], row[1], bool(row[2]), bool(row[3])) if row else None

    def symbol_names(self, scope: str) -> list[str]:
        sql = "SELECT name FROM symbols WHERE scope = ?"
        return [name for (name,) in self._database.read(sql, (scope,))]

    def new_symbol(self, scope: str, name: str) -> SymbolRecord:
        sql = "INSERT INTO symbols VALUES (NULL, ?, ?, 0, 0, 0)"
        return SymbolRecord(self._database.write(sql, (scope, name)).lastrowid or 0)

    def save_symbol(self, symbol: SymbolRecord) -> None:
        sql = "UPDATE symbols SET round = ?, open = ?, produced = ? WHERE id = ?"
        self._database.write(sql, (symbol.generation, symbol.open, symbol.produced, symbol.id))

    def add_outcome(self, symbol: int, generation: int, outcome: int, cause: Tree) -> None:
        job_id = cause["upstream"] if outcome else _SHARED_ROW
        self._database.write(
            "INSERT INTO outcomes VALUES (?, ?, ?, ?, 1, ?) "
            "ON CONFLICT (symbol, outcome, round, job) DO UPDATE SET count = count + 1, "
            f"cause = CASE WHEN ?6 < {_PRODUCER} THEN excluded.cause ELSE cause END",
            (symbol, outcome, generation, job_id, fastjson.dumps(cause), cause["upstream"]),
        )

    def remove_outcome(self, symbol: int, generation: int, outcome: int, job_id: int) -> None:
        key = symbol, outcome, generation, job_id if outcome else _SHARED_ROW
        row = "symbol = ? AND outcome = ? AND round = ? AND job = ?"
        self._database.write(f"UPDATE outcomes SET count = count - 1 WHERE {row}", key)
        self._database.write(f"DELETE FROM outcomes WHERE {row} AND count = 0", key)

    def remove_failures(self, symbol: int, job_id: int) -> None:
        self._database.write("DELETE FROM outcomes WHERE symbol = ? AND job = ?", (symbol, job_id))

    def earliest_producers(self, symbol: int) -> dict[int, int]:
        sql = (
            f"SELECT round, min(ifnull(origin, {_PRODUCER})) FROM outcomes "
            f"LEFT JOIN jobs ON jobs.id = {_PRODUCER} WHERE symbol = ? GROUP BY round"
        )
        return dict(self._database.read(sql, (symbol,)))

    def forget_outcomes(self, symbol: int) -> None:
        self._database.write("DELETE FROM outcomes WHERE symbol = ?", (symbol,))

    def outcomes(
        self, symbol: int, first_generation: int, last_generation: int
    ) -> list[tuple[int, Tree]]:
        """Seeks each distinct outcome in the index, so the cost ignores how many jobs had it."""
        found, value = [], self._database.value
        following = "SELECT min(outcome) FROM outcomes WHERE symbol = ? AND outcome > ?"
        first = (
            "SELECT cause FROM outcomes WHERE symbol = ? AND outcome = ? "
            "AND round BETWEEN ? AND ? ORDER BY round, job LIMIT 1"
        )
        outcome = -2
        while (outcome := value(following, (symbol, outcome))) is not None:
            if cause := value(first, (symbol, outcome, first_generation, last_generation)):
                found.append((outcome, fastjson.loads(cause)))
        return found

    def dag(self, dag_id: int) -> DagRecord:
        sql = "SELECT userid, name, number, t_open, t_closed, counts FROM dags WHERE id = ?"
        row = self._database.read(sql, (dag_id,)).fetchone()
        if row is None:
            raise RefusedError("the DAG has been purged")
        userid, name, number, t_open, t_closed, counts = row
        return DagRecord(dag_id, userid, name, number, t_open, t_closed, fastjson.loads(counts))

    def has_dag(self, dag_id: int) -> bool:
        return bool(self._database.value("SELECT 1 FROM dags WHERE id = ?", (dag_id,)))

    def find_dag(self, userid: int, name: str) -> int | None:
        return dags_named(self._database.connection, name, userid).get(userid)

    def dags_of(self, userid: int, before: int, limit: int) -> list[int]:
        sql = "SELECT id FROM dags WHERE +userid = ? AND id < ? ORDER BY id DESC LIMIT ?"
        return [dag_id for (dag_id,) in self._database.read(sql, (userid, before, limit))]

    def new_dag(self, userid: int, name: str, now: float) -> DagRecord:
        sql = "SELECT number FROM dags WHERE name = ? AND userid = ? ORDER BY id DESC LIMIT 1"
        number = (self._database.value(sql, (name, userid)) or 0) + 1
        sql = "INSERT INTO dags VALUES (NULL, ?, ?, ?, NULL, ?, ?)"
        dag_id = self._database.write(sql, (userid, name, now, b"{}", number)).lastrowid or 0
        return DagRecord(dag_id, userid, name, number, now)

    def save_dag(self, dag: DagRecord) -> None:
        sql = "UPDATE dags SET t_closed = ?, counts = ? WHERE id = ?"
        self._database.write(sql, (dag.t_closed, fastjson.dumps(dag.counts), dag.id))

    def failure_count(self, group: str) -> FailureCount | None:
        body = self._database.value("SELECT body FROM failure_counts WHERE name = ?", (group,))
        return FailureCount(**fastjson.loads(body)) if body else None

    def save_failure_count(self, count: FailureCount, purged_with: int | None) -> None:
        row = count.group, purged_with, fastjson.dumps(asdict(count))
        self._database.write("REPLACE INTO failure_counts VALUES (?, ?, ?)", row)
