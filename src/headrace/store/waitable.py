"""Waitable jobs whose result has not been taken yet."""

from collections.abc import Iterable

from headrace.core.job import Job
from headrace.model.job.urgency import WAITABLE
from headrace.store.database import Database


class Waitable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def note(self, jobs: Iterable[Job]) -> None:
        rows = [(job.id, job.t_inactive) for job in jobs if job.flags & WAITABLE]
        self._database.write_many("INSERT OR REPLACE INTO waitable VALUES (?, ?)", rows)

    def exists(self, job_id: int | None) -> bool:
        """Whether this job, or with None any job, can be waited for."""
        if job_id is None:
            return bool(self._database.value("SELECT 1 FROM waitable"))
        return bool(self._database.value("SELECT 1 FROM waitable WHERE job = ?", (job_id,)))

    def take(self, job_id: int | None) -> int | None:
        """Takes this job if it has ended, or with None the one that ended first."""
        ended = "SELECT job FROM waitable WHERE t_inactive > 0"
        if job_id is None:
            taken: int | None = self._database.value(f"{ended} ORDER BY t_inactive LIMIT 1")
        else:
            taken = self._database.value(f"{ended} AND job = ?", (job_id,))
        if taken is not None:
            self._database.write("DELETE FROM waitable WHERE job = ?", (taken,))
        return taken
