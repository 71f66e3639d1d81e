"""Queries about workflows in the `jobs` table: what failed, what it took down, what a DAG holds."""

import sqlite3
from collections.abc import Sequence

from headrace.formats import fastjson
from headrace.formats.tree import Tree, get_path
from headrace.model.job.eventlog import Event
from headrace.model.job.exec_events import FilesSeen
from headrace.model.job.fates import CANCELED, FAILED, KNOCK_ON
from headrace.store.database import json_list
from headrace.store.events import EVENT_COLUMNS, decode_events, numbered_events
from headrace.store.jobspecs import template_row
from headrace.store.rows import STORED_ROW, expand

_DEPENDENCIES = "attributes.system.dependencies"
_NOT_RERUN = "id NOT IN (SELECT original FROM reruns)"
_EVENT_ROWS_PER_PAGE = 2000


def failed_jobs(
    connection: sqlite3.Connection, userid: int, dag: int | None, canceled_too: bool
) -> list[int]:
    """Failed jobs that have not been rerun. One taken down by a cancel counts as canceled.

    A batch job that completed is among them if its failure to deliver a symbol took one down.
    """
    by_cancel = "EXISTS (SELECT 1 FROM jobs AS cause WHERE cause.id = jobs.root AND fate = ?)"
    eligible = f"{_NOT_RERUN} AND userid = ? AND (? ISNULL OR dag = ?)"
    sql = f"""
        WITH failed AS (
            SELECT id, root FROM jobs
            WHERE status IN ('FAILED', 'TIMEOUT', 'CANCELED') AND {eligible} AND fate IN (?, ?, ?)
            AND (? OR (fate != ? AND NOT {by_cancel}))
        )
        SELECT id FROM failed
        UNION ALL
        SELECT id FROM jobs
        WHERE id IN (SELECT root FROM failed) AND +status = 'COMPLETED' AND {eligible}
    """  # the + keeps SQLite from visiting every completed job by an index
    whose = userid, dag, dag
    values = *whose, FAILED, KNOCK_ON, CANCELED, canceled_too, CANCELED, CANCELED, *whose
    return [job_id for (job_id,) in connection.execute(sql, values)]


def with_those_taken_down(connection: sqlite3.Connection, ids: Sequence[int]) -> list[int]:
    """These jobs and all that their failures took down, in the order of first submission."""
    sql = f"""
        WITH RECURSIVE chosen (id) AS (
            {json_list()}
            UNION
            SELECT jobs.id FROM chosen JOIN jobs ON upstream = chosen.id
        )
        SELECT id FROM chosen JOIN jobs USING (id) WHERE {_NOT_RERUN} ORDER BY ifnull(origin, id)
    """
    return [job_id for (job_id,) in connection.execute(sql, (str(list(ids)),))]


def replacements(connection: sqlite3.Connection, ids: Sequence[int]) -> dict[int, int]:
    """The rerun of each of these jobs that has one."""
    sql = f"SELECT original, replacement FROM reruns WHERE original IN ({json_list()})"
    return dict(connection.execute(sql, (str(list(ids)),)))


def root_causes(connection: sqlite3.Connection, dag: int, limit: int) -> list[tuple[bytes, int]]:
    """The rows of the jobs that failed by themselves, each with how many members it took down.

    A root cause may lie outside the DAG. Failures come before cancels.
    """
    members = f"FROM jobs WHERE dag = ? AND {_NOT_RERUN}"
    sql = f"""
        WITH causes (id, taken) AS (
            SELECT id, 0 {members} AND fate IN (?, ?)
            UNION ALL
            SELECT root, count(*) {members} AND fate = ? GROUP BY root
        )
        SELECT sum(taken), {STORED_ROW} FROM causes JOIN jobs USING (id)
        GROUP BY id ORDER BY fate = ?, id LIMIT ?
    """
    values = dag, FAILED, CANCELED, dag, KNOCK_ON, CANCELED, limit
    return [(expand(*row), taken) for taken, *row in connection.execute(sql, values)]


def member_ids(connection: sqlite3.Connection, dag: int) -> list[int]:
    sql = "SELECT id FROM jobs WHERE dag = ? ORDER BY ifnull(origin, id), id"
    return [job_id for (job_id,) in connection.execute(sql, (dag,))]


def declared_dependencies(
    connection: sqlite3.Connection, ids: Sequence[int]
) -> tuple[list[int], list[list[Tree]]]:
    """For each job an index into the lists of dependencies, which many jobs may share."""
    sql = f"SELECT job, template FROM jobspecs WHERE job IN ({json_list()})"
    keys = dict(connection.execute(sql, (str(list(ids)),)))
    lists: list[list[Tree]] = [[]]
    place_of: dict[int | None, int] = {None: 0}
    for key in dict.fromkeys(keys.values()):
        found = get_path(fastjson.loads(template_row(connection, key)[0]), _DEPENDENCIES, [])
        if found != lists[-1]:
            lists.append(found)
        place_of[key] = len(lists) - 1
    return [place_of[keys.get(job_id)] for job_id in ids], lists


def file_stamps(connection: sqlite3.Connection, ids: Sequence[int]) -> list[Tree]:
    """The context of each job's last `files` event, or an empty one."""
    sql = f"SELECT {EVENT_COLUMNS} FROM exec_events WHERE job IN ({json_list()}) ORDER BY job, seq"
    found = {
        row[0]: event.context
        for row in connection.execute(sql, (str(list(ids)),))
        for event in decode_events(*row)
        if event.name == FilesSeen.name
    }
    return [found.get(job_id) or {} for job_id in ids]


def event_span(connection: sqlite3.Connection, dag: int) -> tuple[int, int]:
    """Journal cursors between which all the DAG's events so far lie."""
    sql = "SELECT min(seq), max(seq) FROM jobs JOIN events ON job = jobs.id WHERE dag = ?"
    first, last = connection.execute(sql, (dag,)).fetchone()
    (before,) = connection.execute("SELECT max(seq) FROM events WHERE seq < ?", (first,)).fetchone()
    return before or 0, last or 0


def dag_events(
    connection: sqlite3.Connection, dag: int, after: int, until: int
) -> tuple[list[tuple[int, int, Event]], int]:
    """A page of the journal with only the DAG's events left in, and the cursor after it."""
    sql = """
        SELECT job, seq, CASE dag WHEN ? THEN CAST(body AS BLOB) END, checksum
        FROM events JOIN jobs ON jobs.id = job
        WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?
    """
    rows = connection.execute(sql, (dag, after, until, _EVENT_ROWS_PER_PAGE)).fetchall()
    cursor = rows[-1][1] if len(rows) == _EVENT_ROWS_PER_PAGE else until
    return numbered_events((row for row in rows if row[2]), after), cursor
