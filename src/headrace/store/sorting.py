"""A page of jobs in the order of any column, for a table that people sort.

An index for each column would cost every job disk and time. So a filter that leaves few jobs finds
them by the indexes of `listing.py`, and otherwise the table is read through, keeping only the best
page so far. A page begins next to a job, not at an offset, so the last costs what the first does.
"""

import sqlite3
from typing import NamedTuple

from headrace.model.constraint import Term
from headrace.model.job.order import Order
from headrace.store.conditions import Running
from headrace.store.database import json_list
from headrace.store.listing import Query, rows_by_id
from headrace.store.rows import row_field

MOST_FETCHED = 20_000

# The row of a running job does not have it yet.
_PEAK_SO_FAR = (
    "CASE WHEN status = 'RUN' THEN (SELECT max(memory) FROM readings WHERE job = jobs.id) END"
)
_KEYS = {
    "id": "id",
    "name": "name",
    "status": "status",
    "user": "userid",
    "queue": "queue",
    "cores": row_field("ncores"),
    "runtime": f"ifnull({row_field('t_cleanup')}, :now) - {row_field('t_run')}",
    "memory": f"coalesce({_PEAK_SO_FAR}, nullif({row_field('peak_mem')}, 0))",
    "ended": "CASE WHEN fate NOTNULL THEN -position END",
}
_NEVER_NULL = ("id", "name", "status", "user")


class SortedPage(NamedTuple):
    ids: list[int]
    rows: list[bytes]
    has_earlier: bool
    has_later: bool
    matching: int
    is_exact: bool  # or else more jobs than `matching` match


def sorted_jobs(
    connection: sqlite3.Connection,
    constraint: Term,
    order: Order,
    limit: int,
    running: Running,
    now: float,
) -> SortedPage:
    query = Query(connection, constraint, running)
    count, few = query.total(), None
    if count is None or count <= MOST_FETCHED:
        few = query.matches(MOST_FETCHED)
        count = count if few is None else len(few)
    source, values = _source(query, few, order), query.parameters | {"now": now, "few": str(few)}

    key, falling = _key(order), order.descending != order.backwards
    sql = f"SELECT {key}, id FROM jobs WHERE id = :start"
    start = connection.execute(sql, {"now": now, "start": order.start}).fetchone()
    if start:  # else it has been purged, and the page is the one at the end
        beyond = "id {} :id" if order.key == "id" else f"({key}, id) {{}} (:key, :id)"
        source += " AND " + beyond.format("<" if falling else ">")
        values |= {"key": start[0], "id": start[1]}
    way = "DESC" if falling else "ASC"
    ordering = f"id {way}" if order.key == "id" else f"{key} {way}, id {way}"
    sql = f"SELECT id FROM {source} ORDER BY {ordering} LIMIT {limit + 1:d}"
    found = [job_id for (job_id,) in connection.execute(sql, values)]

    ids, earlier, later = found[:limit], bool(start), len(found) > limit
    if order.backwards:
        ids, earlier, later = ids[::-1], later, earlier
    rows = rows_by_id(connection, ids)
    counted = (MOST_FETCHED, False) if count is None else (count, True)
    return SortedPage(ids, [rows[job_id] for job_id in ids], earlier, later, *counted)


def _source(query: Query, few: list[int] | None, order: Order) -> str:
    """`TABLE WHERE CONDITION`. Where most jobs match, an index that finds them only costs seeks."""
    if few is not None:
        return f"jobs WHERE id IN ({json_list(':few')})"
    access = "INDEXED BY jobs_by_name" if order.key == "name" else "NOT INDEXED"
    return f"jobs {access} WHERE {query.condition()}"


def _key(order: Order) -> str:
    """Jobs without a value come last, whichever way the others go."""
    if order.key in _NEVER_NULL:
        return _KEYS[order.key]
    # SQLite sorts numbers before text, and text before blobs.
    last = "-1e300" if order.descending else "x'ff'"
    return f"ifnull({_KEYS[order.key]}, {last})"
