"""The numbers of the jobs that came from Slurm's commands. A number is never used twice."""

from collections.abc import Iterable, Sequence

from headrace.model.job.number import JobNumber
from headrace.store.database import Database, json_list

Row = tuple[int, int, int | None, int | None]  # a job's id, and then its `JobNumber`


class Numbers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def issue(self, jobs: Iterable[tuple[int, int | None, bool]], array: int | None) -> None:
        """Takes ids with their --cc ids. The copies are one array, new unless `array` is given.

        The one that is marked as the last has the array's own number, as in Slurm. Clients take
        that number's end for the array's.
        """
        rows: list[Row] = []
        stored = self._database.value("SELECT max(number) FROM numbers") or 0
        number = max(stored, self._database.meta("last_number", 0))
        for job_id, copy, is_last in jobs:
            if copy is not None and not array:
                array = number = number + 1
            if copy is not None and array and is_last:
                rows.append((job_id, array, array, copy))
            else:
                number += 1
                rows.append((job_id, number, None if copy is None else array, copy))
        self._database.write_many("INSERT INTO numbers VALUES (?, ?, ?, ?)", rows)
        self._database.set_meta("last_number", number)

    def pass_on(self, job_id: int, rerun: int) -> None:
        sql = "INSERT INTO numbers SELECT ?, number, array, element FROM numbers WHERE job = ?"
        self._database.write(sql, (rerun, job_id))

    def of(self, job_id: int) -> JobNumber | None:
        return next((JobNumber(*row[1:]) for row in self.of_all([job_id])), None)

    def of_all(self, ids: Sequence[int]) -> list[Row]:
        sql = f"SELECT * FROM numbers WHERE job IN ({json_list()})"
        return self._database.read(sql, (str(list(ids)),)).fetchall()

    def find(self, number: int, element: int | None, after: int, limit: int) -> list[Row]:
        """That job, or the jobs of that array, in order. Of reruns, only the latest."""
        if element is not None:
            which = "array = ?1 AND element = ?2"
        elif self._database.value("SELECT 1 FROM numbers WHERE array = ?", (number,)):
            which = "array = ?1"
        else:
            which = "number = ?1"
        return self._database.read(
            f"SELECT max(job), number, array, element FROM numbers WHERE {which} AND number > ?3 "
            "GROUP BY number ORDER BY number LIMIT ?4",
            (number, element, after, limit),
        ).fetchall()
