"""Connections to the database, all from the one process that holds the state directory's lock."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any
from urllib.parse import quote

from headrace.errors import StateError
from headrace.store import schema
from headrace.store.checksums import DamageError
from headrace.store.mark import Mark, MarkFile

WAL_SUFFIX = "-wal"

_ROWS_PER_INSERT = 50
_REACHED = "SELECT ifnull((SELECT max(seq) FROM events), 0), ifnull(max(job), 0) FROM jobspecs"


def is_damage(error: BaseException) -> bool:
    """Whether the stored data is bad. Other errors, such as a full disk, leave it intact."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, DamageError) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def may_lack_space(error: BaseException) -> bool:
    """SQLite reports a quota that is used up as a failure to write or to open."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    codes = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN
    return isinstance(error, OSError) or code in codes


def connect(path: str, options: str = "vfs=unix-excl") -> sqlite3.Connection:
    # unix-excl keeps the WAL's index in this process, since shared memory fails on NFS and Lustre.
    uri = f"file:{quote(os.fsencode(path))}?{options}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def json_list(parameter: str = "?") -> str:
    """A subquery over a JSON array. It binds any number of values as one parameter, for `IN`."""
    return f"SELECT value FROM json_each({parameter})"


@cache
def _insert(table: str, columns: int, rows: int) -> str:
    """OR FAIL spares SQLite the means to undo half a statement: the whole step is rolled back."""
    row = f"({', '.join('?' * columns)})"
    return f"INSERT OR FAIL INTO {table} VALUES {', '.join([row] * rows)}"


class Database:
    """The one writing connection. The first write opens a transaction, and `commit` ends it."""

    def __init__(self, path: str, marked: bool = False) -> None:
        """With `marked`, each commit also updates the mark file; see `mark.py`."""
        self.path = path
        self._mark: MarkFile | None = None
        self.checkpoint_wanted = False  # only a checkpoint makes the files shorter
        self.vacuum_wanted = False
        self._wal_removed = False
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600))  # the WAL copies this mode
            self.connection = connect(path)
            try:
                self._prepare()
                self._mark = MarkFile(path) if marked else None
                self._write_mark(self._reached())
            except BaseException:
                self.connection.close()
                raise
        except (sqlite3.Error, OSError) as error:
            kind = DamageError if is_damage(error) else StateError
            raise kind(f"cannot open {path}: {error}") from None
        self.read = self.connection.execute
        self._page_bytes = self.value("PRAGMA page_size")

    def _prepare(self) -> None:
        execute = self.connection.execute
        version = schema.check_format(self.connection, self.path)
        if version == 0:
            execute("PRAGMA auto_vacuum = INCREMENTAL")  # it cannot be turned on later
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = FULL")
        execute(f"PRAGMA journal_size_limit = {32 * 2**20}")
        execute("PRAGMA busy_timeout = 200")  # a checkpoint may have to wait for a slow listing
        execute("PRAGMA wal_autocheckpoint = 4000")
        execute("PRAGMA temp_store = MEMORY")
        execute("PRAGMA cache_size = -16384")
        # Some builds zero every freed page, so a purge would write as much as it removes.
        execute("PRAGMA secure_delete = FAST")
        schema.migrate(self.connection, version)

    def value(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """The first column of the first row, or None."""
        row = self.read(sql, parameters).fetchone()
        return row[0] if row else None

    def write(self, sql: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        self._begin()
        return self.connection.execute(sql, parameters)

    def write_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        if rows:
            self._begin()
            self.connection.executemany(sql, rows)

    def insert_many(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """`table` may name its columns. A statement for each row would take twice as long.

        The sqlite3 module binds a `bytearray` faster than `bytes`.
        """
        rest = len(rows) % _ROWS_PER_INSERT
        if rest:
            self.write_many(_insert(table, len(rows[0]), 1), rows[:rest])
        if len(rows) > rest:
            starts = range(rest, len(rows), _ROWS_PER_INSERT)
            batches = ([*chain(*rows[start : start + _ROWS_PER_INSERT])] for start in starts)
            self.write_many(_insert(table, len(rows[0]), _ROWS_PER_INSERT), batches)

    def meta(self, key: str, default: Any = None) -> Any:
        value = self.value("SELECT value FROM meta WHERE key = ?", (key,))
        return default if value is None else value

    def set_meta(self, key: str, value: Any) -> None:
        self.write("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, value))

    def commit(self) -> None:
        if self.connection.in_transaction:
            reached = self._reached()  # a read costs less inside the open transaction
            self.connection.execute("COMMIT")
            if self._wal_removed:
                self.checkpoint()
            self._write_mark(reached)
        if self.vacuum_wanted:
            self.vacuum_wanted = False
            with contextlib.suppress(sqlite3.OperationalError):  # it needs some free space
                self.connection.execute("VACUUM")
        if self.checkpoint_wanted:
            self.checkpoint_wanted = False
            self.checkpoint("TRUNCATE")

    def checkpoint(self, mode: str = "PASSIVE") -> None:
        """This can fail on a full disk, but commits are durable without it."""
        with contextlib.suppress(sqlite3.OperationalError):
            self.connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def notice_removed_wal(self) -> bool:
        """Commits in a removed WAL would not outlast a crash, so from now on each is copied out."""
        if self._wal_removed or os.path.exists(self.path + WAL_SUFFIX):
            return False
        self._wal_removed = self.checkpoint_wanted = True
        return True

    def size(self) -> int:
        return int(self.value("PRAGMA page_count") * self._page_bytes)

    def bytes_to_checkpoint(self) -> int:
        """By how much the next checkpoint will lengthen the database's file."""
        with contextlib.suppress(OSError):
            return max(0, self.size() - os.path.getsize(self.path))
        return 0

    def rollback(self) -> None:
        self.connection.rollback()

    def close(self) -> None:
        self.connection.close()
        if mark := self._mark:
            self._mark = None
            mark.close(wal_is_gone=not os.path.exists(self.path + WAL_SUFFIX))

    def _reached(self) -> tuple[int, int]:
        return self.connection.execute(_REACHED).fetchone() if self._mark else (0, 0)

    def _write_mark(self, reached: tuple[int, int]) -> None:
        if self._mark:
            self._mark.write(Mark(len(schema.MIGRATIONS), *reached, False))

    def _begin(self) -> None:
        if not self.connection.in_transaction:
            self.connection.execute("BEGIN IMMEDIATE")
