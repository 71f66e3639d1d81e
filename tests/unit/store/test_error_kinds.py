"""Which of SQLite's errors a user can cure by freeing space."""

import sqlite3
from contextlib import closing

import pytest

from headrace.store.database import may_lack_space


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("SELECT missing FROM t", False), ("INSERT INTO t VALUES (zeroblob(99999))", True)],
)
def test_only_a_failure_to_write_is_put_down_to_space(statement, expected):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("CREATE TABLE t (a); PRAGMA max_page_count = 2")
        with pytest.raises(sqlite3.OperationalError) as raised:
            connection.execute(statement)
    assert may_lack_space(raised.value) is expected
