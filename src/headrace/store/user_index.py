"""The index of jobs by user, which is there only when the jobs have several users.

With one user it would repeat the index by status, and cost each job a tenth of its disk space.
"""

import sqlite3

from headrace.store.database import Database

_CREATE = "CREATE INDEX main.jobs_by_user ON jobs (userid, status, position)"
_SOLE_USER = """
SELECT (SELECT min(userid) FROM main.jobs) IS (SELECT max(userid) FROM main.jobs)
"""


def has_user_index(connection: sqlite3.Connection) -> bool:
    sql = "SELECT 1 FROM sqlite_master WHERE name = 'jobs_by_user'"
    return bool(connection.execute(sql).fetchall())


def any_user(connection: sqlite3.Connection) -> int | None:
    """Without the index, this is the user of every job."""
    rows = connection.execute("SELECT userid FROM main.jobs LIMIT 1").fetchall()
    return rows[0][0] if rows else None


class UserIndex:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._users: set[int] = set()

    def admit(self, userid: int) -> None:
        """Call before a job of this user is added."""
        if userid in self._users:
            return
        database = self._database
        self._users.add(userid)
        alone = self._users == {userid} and any_user(database.connection) in (userid, None)
        if not has_user_index(database.connection):
            if not alone:
                database.write(_CREATE)
        elif alone and database.value(_SOLE_USER):
            database.write("DROP INDEX main.jobs_by_user")
