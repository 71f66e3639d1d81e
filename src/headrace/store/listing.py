"""Listings whose cost follows the rows that are asked for, not the length of the history.

Jobs are listed in three phases (pending, running, ended), and within a phase by position. Every
index ends in (status, position), so a page is a merge of a few index ranges that are already in
order. Rows are returned as JSON.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from headrace.model.constraint import TIME_OPERATORS, Term
from headrace.model.job.states import PENDING, RUNNING, Result, Status
from headrace.store.conditions import Conditions, Running
from headrace.store.database import json_list
from headrace.store.rows import STORED_ROW, expand
from headrace.store.user_index import any_user, has_user_index

Cursor = tuple[int, float, int]  # the phase, position and id of the last row given

PHASES: tuple[frozenset[Status], ...] = (PENDING, RUNNING, frozenset(Result))
INACTIVE_PHASE = 2

_MOST_MERGED = 16  # with more values in a filter, merging one index range for each costs too much
_MOST_SORTED = 500  # up to this many matches, it is cheaper to fetch them all and sort
_STATUSES_PRESENT = "SELECT DISTINCT status FROM counts WHERE jobs"
_INDEXES = {"dag": "jobs_by_dag", "name": "jobs_by_name", "queue": "jobs_by_queue"}


class ListPage(NamedTuple):
    rows: list[bytes]
    cursor: Cursor | None  # None after the last page
    ids: list[int]


def list_jobs(
    connection: sqlite3.Connection,
    constraint: Term,
    limit: int,
    cursor: Cursor | None = None,
    running: Running | None = None,
) -> ListPage:
    query = Query(connection, constraint, running or {})
    found: list[tuple[float, int]] = []
    following = None
    for phase in range(cursor[0] if cursor else 0, len(PHASES)):
        after = cursor[1:] if cursor and cursor[0] == phase else None
        found += query.page(phase, after, limit - len(found))
        if len(found) == limit:
            following = phase, *found[-1]
            break
    rows = rows_by_id(connection, ids := [job_id for _, job_id in found])
    return ListPage([rows[job_id] for job_id in ids], following, ids)


def rows_by_id(connection: sqlite3.Connection, ids: Sequence[int]) -> dict[int, bytes]:
    sql = f"SELECT {STORED_ROW} FROM jobs WHERE id IN ({json_list()})"
    rows = connection.execute(sql, (str(list(ids)),)) if ids else ()
    return {row[1]: expand(*row) for row in rows}


def latest_ids(
    connection: sqlite3.Connection, userid: int, limit: int, before: int | None
) -> list[int]:
    sql = "SELECT id FROM jobs WHERE id < ? AND +userid = ? ORDER BY id DESC LIMIT ?"
    return [job_id for (job_id,) in connection.execute(sql, (before or 2**63 - 1, userid, limit))]


class Query:
    """The jobs that meet a constraint, and the cheapest way to them."""

    def __init__(self, connection: sqlite3.Connection, constraint: Term, running: Running) -> None:
        self._connection = connection
        self._conditions = conditions = Conditions(connection, running)
        # Terms that every match must meet choose the index. The whole condition is still applied.
        self._required = list(_required_terms(conditions.resolve(constraint)))
        present = {status for (status,) in connection.execute(_STATUSES_PRESENT)}
        self._statuses = frozenset(s for phase in PHASES for s in phase if s in present)
        for term in self._required:
            self._statuses &= _statuses_allowed(term)
        self._indexed = tuple(_INDEXES)
        if (users := self._values("userid")) is not None:
            if has_user_index(connection):
                self._indexed += ("userid",)
            elif any_user(connection) not in users:
                self._statuses = frozenset()
        others = [term for term in self._required if term.operator != "status"]
        self._condition = conditions.sql(Term("and", others))
        self._few = self._few_candidates()
        self.parameters = conditions.parameters

    def condition(self) -> str:
        return f"{_among(self._statuses)} AND {self._condition}"

    def total(self) -> int | None:
        """How many match, if the table `counts` can tell."""
        others = [term for term in self._required if term.operator != "status"]
        if any(term.operator != "queue" for term in others):
            return None
        counts = self._connection.execute("SELECT queue, status, jobs FROM counts")
        return sum(
            jobs
            for queue, status, jobs in counts
            if status in self._statuses and all(queue and queue in t.values for t in others)
        )

    def matches(self, most: int) -> list[int] | None:
        """The ids of all that match, in no order. None if they may be more than `most`."""
        selects = [
            f"SELECT {job} AS id FROM {source} AND {self._condition}"
            for phase, statuses in enumerate(PHASES)
            if self._statuses & statuses
            for source, _, job in self._sources(phase, sorted(self._statuses & statuses))
        ]
        if not selects:
            return []
        if self._searches_all_names():  # the index has them in a fraction of the table's size
            selects = [f"SELECT id FROM jobs INDEXED BY jobs_by_name WHERE {self.condition()}"]
        some = f"{' UNION ALL '.join(selects)} LIMIT {most + 1:d}"
        sql = f"SELECT group_concat(DISTINCT id), count(*) FROM ({some})"
        ids, count = self._connection.execute(sql, self.parameters).fetchone()
        return None if count > most else list(map(int, ids.split(","))) if ids else []

    def page(
        self, phase: int, after: tuple[float, int] | None, limit: int
    ) -> list[tuple[float, int]]:
        statuses = sorted(self._statuses & PHASES[phase])
        if not statuses or self._few == []:
            return []
        bind = self._conditions.bind
        selects = []
        for source, position, job in self._sources(phase, statuses):
            opening = f"SELECT {position}, {job} FROM {source} AND {self._condition}"
            bounds = self._end_bounds(position) if phase == INACTIVE_PHASE else []
            if after is not None:  # as two ranges, since a million jobs may share one position
                last = bind(after[0])
                # With the bounds on this one too, SQLite would scan all that lies within them.
                selects.append(f"{opening} AND {position} = {last} AND {job} > {bind(after[1])}")
                bounds.insert(0, f"{position} > {last}")
            selects.append(" AND ".join([opening, *bounds]))
        if not selects:
            return []
        sql = f"{' UNION '.join(selects)} ORDER BY 1, 2 LIMIT {bind(limit)}"
        return self._connection.execute(sql, self.parameters).fetchall()

    def _sources(self, phase: int, statuses: list[Status]) -> Iterator[tuple[str, str, str]]:
        """The ranges to merge: `TABLES WHERE CONDITION`, the position column and the id column."""
        bind, among = self._conditions.bind, _among(statuses)
        ids, nodes = self._few, self._values("nodes")
        if ids is None and nodes and phase != INACTIVE_PHASE:
            ids = nodes[1]
        if ids is not None:
            chosen = f"id IN ({json_list(bind(str(ids)))})"
            yield f"jobs NOT INDEXED WHERE {chosen} AND {among}", "jobs.position", "jobs.id"
        elif (column := self._best_column()) not in _INDEXES and nodes and _mergeable(nodes[0]):
            for place in nodes[0]:
                joined = "placements CROSS JOIN jobs ON jobs.id = placements.job"
                where = f"placements.place = {bind(place)} AND {among}"
                yield f"{joined} WHERE {where}", "placements.position", "placements.job"
        else:
            index = _INDEXES.get(column, "jobs_by_user") if column else "jobs_by_status"
            keys = [f"{column} = {bind(value)}" for value in self._values(column) or ()]
            for key in keys if column else ["1"]:
                for status in statuses:
                    where = f"{key} AND status = '{status}'"
                    yield f"jobs INDEXED BY {index} WHERE {where}", "jobs.position", "jobs.id"

    def _searches_all_names(self) -> bool:
        is_narrowed = self._few is not None or self._best_column() or self._values("nodes")
        is_long = Result.COMPLETED in self._statuses
        return is_long and not is_narrowed and any(map(_has_glob, self._required))

    def _values(self, operator: str | None) -> list[Any] | None:
        return next((term.values for term in self._required if term.operator == operator), None)

    def _best_column(self) -> str | None:
        return next((column for column in self._indexed if _mergeable(self._values(column))), None)

    def _end_bounds(self, position: str) -> list[str]:
        """Turns time filters into bounds on the position, which is minus a job's end time."""
        bounds = []
        for operator, values in self._required:
            if operator == "since":
                bounds.append(f"{position} < {self._conditions.bind(-values[0])}")
            elif operator in TIME_OPERATORS and values[0][0].startswith(">"):
                bounds.append(f"{position} <= {self._conditions.bind(-values[0][1])}")
            elif operator == "t_inactive":
                bounds.append(f"{position} >= {self._conditions.bind(-values[0][1])}")
        return bounds

    def _few_candidates(self) -> list[int] | None:
        """The ids of all possible matches, if a filter with no ordered index leaves only a few."""
        for operator, values in list(self._required):
            found = None
            if operator == "ids":
                return list(values)
            if operator == "glob" and len(values) == 1:
                found = self._by_prefix(values[0])
            elif operator in _INDEXES and not _mergeable(values):
                found = self._probe(f"{operator} IN ({', '.join('?' * len(values[:999]))})", values)
            elif operator in TIME_OPERATORS:
                comparison, timestamp = values[0]
                if operator in ("t_submit", "t_depend") or comparison.startswith("<"):
                    found = self._probe(f"t_submit {comparison} ?", [timestamp])
            if found is not None:
                return found
        return None

    def _by_prefix(self, glob: str) -> list[int] | None:
        prefix = re.split(r"[*?\[]", glob, maxsplit=1)[0]
        if not prefix:
            return None
        end, names = prefix + "\U0010ffff", list[str]()
        # If the prefix leaves a few names, however many jobs they have, those become a filter.
        sql = "SELECT min(name) FROM jobs WHERE name {} ? AND name < ?"
        (name,) = self._connection.execute(sql.format(">="), (prefix, end)).fetchone()
        while name is not None and len(names) <= _MOST_MERGED:
            names.append(name)
            (name,) = self._connection.execute(sql.format(">"), (name, end)).fetchone()
        if not _mergeable(names):
            return self._probe("name >= ? AND name < ?", [prefix, end])
        matches = self._connection.execute
        names = [name for name in names if matches("SELECT ? GLOB ?", (name, glob)).fetchone()[0]]
        self._required.insert(0, Term("name", names))
        return None

    def _probe(self, condition: str, values: Sequence[object]) -> list[int] | None:
        if len(values) > 999:
            return None
        some = f"SELECT id FROM jobs WHERE {condition} LIMIT ?"
        sql = f"SELECT group_concat(id), count(*) FROM ({some})"
        ids, count = self._connection.execute(sql, (*values, _MOST_SORTED + 1)).fetchone()
        return None if count > _MOST_SORTED else list(map(int, ids.split(","))) if ids else []


def _among(statuses: Iterable[Status]) -> str:
    return "status IN ({})".format(", ".join(f"'{status}'" for status in sorted(statuses)))


def _has_glob(term: Term) -> bool:
    return term.operator == "glob" or (term.operator == "or" and any(map(_has_glob, term.values)))


def _mergeable(values: Sequence[object] | None) -> bool:
    return values is not None and len(values) <= _MOST_MERGED


def _required_terms(term: Term) -> Iterator[Term]:
    if term.operator == "and" or (term.operator == "or" and len(term.values) == 1):
        for child in term.values:
            yield from _required_terms(child)
    elif term.operator == "or" and {child.operator for child in term.values} == {"status"}:
        yield Term("status", [status for child in term.values for status in child.values])
    else:
        yield term


def _statuses_allowed(term: Term) -> frozenset[Status]:
    if term.operator == "status":
        return frozenset(term.values)
    started = RUNNING | PHASES[INACTIVE_PHASE]
    if term.operator in ("t_run", "t_cleanup", "nodes"):
        return started
    return PHASES[INACTIVE_PHASE] if term.operator == "t_inactive" else PENDING | started
