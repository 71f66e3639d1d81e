"""Queries of the `jobs` table. Rows leave as the JSON that was stored, without being parsed."""

import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace.formats.states import PENDING, RUNNING, Result, Status
from headrace.formats.text import storable
from headrace.store.schema import INACTIVE_PHASE, PENDING_PHASE, RUNNING_PHASE

Cursor = tuple[int, float, int]  # the phase, position and id of the last row given

_STATUSES_OF_PHASE: dict[int, frozenset[Status]] = {
    PENDING_PHASE: PENDING,
    RUNNING_PHASE: RUNNING,
    INACTIVE_PHASE: frozenset(Result),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    statuses: Collection[Status]
    userid: int | None = None
    names: Sequence[str] | None = None
    queues: Sequence[str] | None = None
    since: float | None = None  # leaves out jobs that ended earlier


class ListPage(NamedTuple):
    rows: list[bytes]
    cursor: Cursor | None  # None after the last page


def list_jobs(
    connection: sqlite3.Connection, wanted: Filter, limit: int, cursor: Cursor | None
) -> ListPage:
    rows: list[bytes] = []
    for phase, statuses in _STATUSES_OF_PHASE.items():
        if statuses.isdisjoint(wanted.statuses) or (cursor and phase < cursor[0]):
            continue
        terms = _terms(phase, wanted)
        if cursor and phase == cursor[0]:
            terms.append(("(position, id) > (?, ?)", cursor[1:]))
        found = connection.execute(
            f"SELECT position, id, row FROM jobs WHERE {' AND '.join(sql for sql, _ in terms)} "
            "ORDER BY position, id LIMIT ?",
            [value for _, values in terms for value in values] + [limit - len(rows)],
        ).fetchall()
        rows += [row for _, _, row in found]
        if len(rows) == limit:
            return ListPage(rows, (phase, found[-1][0], found[-1][1]))
    return ListPage(rows, None)


def rows_by_id(connection: sqlite3.Connection, ids: Sequence[int]) -> dict[int, bytes]:
    sql = "SELECT id, row FROM jobs WHERE id IN (SELECT value FROM json_each(?))"
    return dict(connection.execute(sql, (str(list(ids)),)))


def latest_ids(
    connection: sqlite3.Connection, userid: int, limit: int, before: int | None
) -> list[int]:
    sql = "SELECT id FROM jobs WHERE id < ? AND +userid = ? ORDER BY id DESC LIMIT ?"
    return [job_id for (job_id,) in connection.execute(sql, (before or 2**63 - 1, userid, limit))]


def _terms(phase: int, wanted: Filter) -> list[tuple[str, Sequence[Any]]]:
    terms: list[tuple[str, Sequence[Any]]] = [("phase = ?", [phase])]
    statuses = _STATUSES_OF_PHASE[phase].intersection(wanted.statuses)
    if statuses != _STATUSES_OF_PHASE[phase]:
        terms.append(_among("status", [str(status) for status in statuses]))
    if wanted.userid is not None:
        terms.append(("userid = ?", [wanted.userid]))
    if wanted.names:
        terms.append(_among("name", [storable(name) for name in wanted.names]))
    if wanted.queues:
        terms.append(_among("queue", [storable(queue) for queue in wanted.queues]))
    if wanted.since is not None and phase == INACTIVE_PHASE:
        terms.append(("position < ?", [-wanted.since]))
    return terms


def _among(column: str, values: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    return f"{column} IN ({', '.join('?' * len(values))})", values
