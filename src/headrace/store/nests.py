"""Where the instance of each batch or alloc job is, or was."""

import json

from headrace.formats.tree import Tree
from headrace.store.database import Database


class Nests:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, job_id: int, nest: Tree) -> None:
        sql = "INSERT OR REPLACE INTO nests VALUES (?, ?)"
        self._database.write(sql, (job_id, json.dumps(nest).encode()))

    def find(self, job_id: int) -> Tree | None:
        body = self._database.value("SELECT body FROM nests WHERE job = ?", (job_id,))
        return json.loads(body) if body else None

    def remove_purged(self) -> list[int]:
        sql = "SELECT job FROM nests WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id = job)"
        purged = self._database.read(sql).fetchall()
        self._database.write_many("DELETE FROM nests WHERE job = ?", purged)
        return [job_id for (job_id,) in purged]
