"""Copies every row that can still be read from a damaged database into a new one."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from headrace.store import schema
from headrace.store.database import connect
from headrace.store.recovery.inspection import Inspection
from headrace.store.recovery.pages import Pages

_TABLES = "SELECT name, rootpage, sql LIKE '%WITHOUT ROWID' FROM sqlite_master WHERE type = 'table'"
_STORED_AS: dict[str, tuple[type, ...]] = {
    "INTEGER": (int,),
    "REAL": (int, float),
    "TEXT": (str,),
    "BLOB": (bytes,),
    "": (int, float, str, bytes),
}


def salvage(path: str, seen: Inspection, new_path: str) -> Counter[str]:
    """Returns, by table, in how many places rows may be missing. The new one has the old format."""
    os.close(os.open(new_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    holes: Counter[str] = Counter()
    with closing(Pages(path, seen.wal)) as pages, closing(connect(new_path)) as new:
        for setting in ("auto_vacuum = INCREMENTAL", "journal_mode = OFF", "cache_size = -16384"):
            new.execute(f"PRAGMA {setting}")
        new.execute("BEGIN")
        schema.advance(new, 0, seen.version)
        roots = _roots(pages)
        # The sequences come last, to take the place of those that the inserts have made.
        tables = sorted(new.execute(_TABLES), key=lambda table: table[0] == "sqlite_sequence")
        for name, usual_root, without_rowid in tables:
            rows = _rows(pages, roots.get(name, usual_root), new, name, not without_rowid)
            holes[name] = sum(row is None or not _insert(new, name, *row) for row in rows)
        new.execute("COMMIT")
    return +holes


def _roots(pages: Pages) -> dict[str, int]:
    """A table that is not found here is sought where it lies in a new database."""
    entries = (row[1] for row in pages.rows(1, with_rowid=True) if row and len(row[1]) == 5)
    return {name: root for _, name, _, root, _ in entries if isinstance(root, int)}


def _rows(
    pages: Pages, root: int, new: sqlite3.Connection, table: str, with_rowid: bool
) -> Iterator[tuple[str, list[Any]] | None]:
    """The names of columns and their values. A row that is older than a column goes without."""
    sql = 'SELECT name, type, "notnull", pk FROM pragma_table_info(?)'
    columns = new.execute(sql, (table,)).fetchall()
    if not with_rowid:  # the key is stored first
        columns.sort(key=lambda column: (not column[3], column[3]))
    names = [", ".join(column[0] for column in columns[:n]) for n in range(len(columns) + 1)]
    types = [_STORED_AS[kind] + (() if needed else (type(None),)) for _, kind, needed, _ in columns]
    keyed = with_rowid and columns[0][3]
    for row in pages.rows(root, with_rowid):
        if row is None:
            yield None
            continue
        rowid, values = row
        fits = len(values) <= len(columns) and not (keyed and values[0] is not None)
        if keyed:
            values[0] = rowid
        yield (names[len(values)], values) if fits and all(map(isinstance, values, types)) else None


def _insert(new: sqlite3.Connection, table: str, names: str, values: list[Any]) -> bool:
    if table == "sqlite_sequence":
        sql = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1"
        if len(values) != 2 or new.execute(sql, values).rowcount:
            return True
    marks = ", ".join("?" * len(values))
    sql = f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({marks})"
    return bool(new.execute(sql, values).rowcount)
