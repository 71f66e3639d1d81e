"""The tables of a database as SQLite describes them, for code that must work on any table."""

import sqlite3
from typing import NamedTuple


class Column(NamedTuple):
    name: str
    type: str
    not_null: bool
    in_key: bool


class Table(NamedTuple):
    name: str
    root_page: int
    definition: str  # what follows the name in its CREATE TABLE
    columns: list[Column]

    @property
    def has_rowid(self) -> bool:
        return not self.definition.endswith("WITHOUT ROWID")


def read_tables(connection: sqlite3.Connection) -> dict[str, Table]:
    tables = connection.execute(
        "SELECT name, rootpage, sql FROM sqlite_master WHERE type = 'table'"
    )
    columns = 'SELECT name, type, "notnull", pk > 0 FROM pragma_table_info(?)'
    return {
        name: Table(
            name,
            root_page,
            sql[sql.index("(") :],
            [Column(*column) for column in connection.execute(columns, (name,))],
        )
        for name, root_page, sql in tables.fetchall()
    }
