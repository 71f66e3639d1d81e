"""Copies every row that can still be read from a damaged database into a new one.

SQLite gives up on a table at its first bad page, and Python's module lacks the recovery extension.
So each page is shown to SQLite alone, as the only page of a table in a scratch file. A bad page
then costs only its own rows. The tables and their columns come from the schema.
"""

import itertools
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from headrace.store import schema
from headrace.store.database import connect
from headrace.store.recovery.inspection import Inspection, is_malformed
from headrace.store.recovery.pages import Pages, RowPage
from headrace.store.tables import Table, read_tables

_SCHEMA_TABLE = Table("sqlite_master", 1, "(type, name, tbl_name, rootpage, sql)", [])
_PYTHON_TYPES = {"INTEGER": int, "REAL": float, "TEXT": str, "BLOB": bytes}
_SCRATCH_ROOT = 2  # the page of the first table in a new database
_CHANGE_COUNTER_AT = 24  # in a database's header

Row = tuple[Any, ...]


def salvage(path: str, seen: Inspection, new_path: str) -> set[str]:
    """Returns the tables that may have lost rows. The new database has the old one's format."""
    os.close(os.open(new_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    incomplete = set()
    with closing(Pages(path, seen.wal)) as pages, closing(connect(new_path)) as new:
        for setting in ("auto_vacuum = INCREMENTAL", "journal_mode = OFF", "cache_size = -16384"):
            new.execute(f"PRAGMA {setting}")
        new.execute("BEGIN")
        schema.advance(new, 0, seen.version)
        entries = filter(None, _rows(pages, _SCHEMA_TABLE))
        roots = {name: root for _, name, _, root, _ in entries if isinstance(root, int)}
        for name, table in read_tables(new).items():
            # If the old schema has lost the table, look where it lies in a new database.
            for row in _rows(pages, table._replace(root_page=roots.get(name, table.root_page))):
                if not (row and _has_right_types(table, row) and _insert(new, name, row)):
                    incomplete.add(name)
        new.execute("COMMIT")
    return incomplete


def _rows(pages: Pages, table: Table) -> Iterator[Row | None]:
    """In no certain order, with None wherever rows are lost."""
    with (
        tempfile.NamedTemporaryFile() as file,
        closing(connect(file.name, "vfs=unix-none")) as scratch,
    ):
        scratch.executescript(
            f"PRAGMA page_size = {pages.page_bytes}; PRAGMA auto_vacuum = NONE; "
            f"PRAGMA synchronous = OFF; CREATE TABLE page {table.definition}"
        )
        change_counter = itertools.count(100)  # above what creating the table has left

        def select(page: RowPage, offsets: list[int]) -> list[Row] | None:
            if not (image := pages.as_table(page, offsets, _SCRATCH_ROOT)):
                return None
            # A new counter makes SQLite drop its cache, and take the page count from the file.
            for offset, data in (
                (_CHANGE_COUNTER_AT, next(change_counter).to_bytes(4)),
                ((_SCRATCH_ROOT - 1) * pages.page_bytes, image),
            ):
                file.seek(offset)
                file.write(data)
            file.flush()
            try:
                return scratch.execute("SELECT * FROM page NOT INDEXED").fetchall()
            except sqlite3.Error as error:
                if not (is_malformed(error) or isinstance(error, sqlite3.DataError)):
                    raise
                return None

        for page in pages.of_table(table.root_page, table.has_rowid):
            if page is None:
                yield None
            elif rows := select(page, page.offsets):
                yield from rows
            else:  # one row at a time, to lose only the damaged ones
                for offset in page.offsets:
                    rows = select(page, [offset])
                    yield rows[0] if rows else None


def _has_right_types(table: Table, row: Row) -> bool:
    return all(
        not not_null if value is None else isinstance(value, _PYTHON_TYPES.get(kind, object))
        for (_, kind, not_null, _), value in zip(table.columns, row, strict=True)
    )


def _insert(new: sqlite3.Connection, table: str, row: Row) -> bool:
    if table == "sqlite_sequence":  # copying a table's rows may have made its entry already
        sql = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1"
        if new.execute(sql, row).rowcount:
            return True
    marks = ", ".join("?" * len(row))
    return bool(new.execute(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", row).rowcount)
