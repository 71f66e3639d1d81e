"""A quick look at the database's files, which writes nothing and does not read the history.

It must come before SQLite opens them for writing. SQLite would silently drop the commits that
follow damage in the WAL, and would checkpoint the WAL even into a database of a newer format.
"""

import os
import sqlite3
from contextlib import closing
from typing import NamedTuple

from headrace.errors import StateError
from headrace.store import schema
from headrace.store.database import WAL_SUFFIX, connect, is_damage
from headrace.store.mark import Mark, read_mark
from headrace.store.recovery.pages import SIGNATURE, Pages
from headrace.store.recovery.wal import Wal, read_wal

_LAST_SEQ = """
SELECT max(ifnull((SELECT max(seq) FROM events), 0),
    ifnull((SELECT value FROM meta WHERE key = 'purged_seq'), 0))
"""


class Inspection(NamedTuple):
    version: int  # of the format; 0 if there is no database yet
    wal: Wal
    mark: Mark | None
    damage: str | None = None
    suspect: bool = False  # it may be damaged, but only a full check can tell


def inspect(path: str) -> Inspection:
    """Raises StateError for a newer format, or a file that is not a database."""
    try:
        wal, mark = read_wal(path + WAL_SUFFIX), read_mark(path)
        if not os.path.exists(path):
            if wal.offsets:
                raise StateError(f"{path} is missing; put it back, or remove {path}{WAL_SUFFIX}")
            return Inspection(0, wal, None)
        with closing(Pages(path, wal)) as pages:
            seen = Inspection(_version(path, pages, mark), wal, mark)
            if not seen.version:
                return seen
            damage = _damage_to_files(pages, wal) or _damage_to_tables(path, seen)
            return seen._replace(damage=damage, suspect=pages.tail_looks_zeroed())
    except (OSError, sqlite3.Error) as error:
        raise StateError(f"cannot open {path}: {error}") from None


def connect_read_only(path: str, wal: Wal) -> sqlite3.Connection:
    """Makes no file and changes none. The caller must hold the state's lock."""
    connection = connect(path, "vfs=unix-none&mode=ro" if wal.offsets else "immutable=1")
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the WAL's index in memory
    return connection


def _version(path: str, pages: Pages, mark: Mark | None) -> int:
    header = pages.header
    version, application = int.from_bytes(header[60:64]), int.from_bytes(header[68:72])
    if not (header.startswith(SIGNATURE) and application == schema.APPLICATION_ID):
        foreign = header.startswith(SIGNATURE) and application
        if not (mark and mark.last_seq) or foreign:
            if pages.file_bytes and not header.startswith(SIGNATURE):
                raise StateError(f"{path} is not a database; restore a backup, or move it away")
            return 0  # it is new, or another program's, which opening it will show
        version = mark.version
    schema.refuse_newer(version, path)
    return version


def _damage_to_files(pages: Pages, wal: Wal) -> str | None:
    if wal.damaged:
        return "the write-ahead log has commits behind a damaged one"
    if not pages.header.startswith(SIGNATURE):
        return "the database's header is gone"
    return "the database file is cut short" if pages.is_cut() else None


def _damage_to_tables(path: str, seen: Inspection) -> str | None:
    last_seq = _ask(path, seen.wal, _LAST_SEQ)
    if isinstance(last_seq, Exception):
        return f"the database cannot be read: {last_seq}"
    if seen.mark and isinstance(last_seq, int) and seen.mark.last_seq > last_seq:
        return f"events were committed up to number {seen.mark.last_seq}, but end at {last_seq}"
    return None


def structural_damage(path: str, wal: Wal) -> str | None:
    """Unlike `inspect`, this reads every page."""
    verdict = str(_ask(path, wal, "PRAGMA integrity_check(1)"))
    return None if verdict == "ok" else f"the database is malformed: {verdict.splitlines()[-1]}"


def _ask(path: str, wal: Wal, sql: str) -> object:
    """The statement's one value, or the error if the database is too damaged to answer."""
    try:
        with closing(connect_read_only(path, wal)) as connection:
            return connection.execute(sql).fetchone()[0]
    except (sqlite3.Error, UnicodeError) as error:
        if not is_malformed(error):
            raise
        return error


def is_malformed(error: Exception) -> bool:
    """Whether damage caused the error. Only for statements that work on any sound database."""
    general = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR
    return general or is_damage(error)
