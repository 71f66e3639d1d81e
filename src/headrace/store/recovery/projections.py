"""Derives the projections anew from the events, and mends the stored ones where they differ.

`Projection` writes to temporary tables, which hide the stored ones of the same names. They lie in
a file, so memory stays small.

Totals outlive a purge. Once there has been one, the events give only their least possible values.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core.job import Job
from headrace.formats import fastjson
from headrace.model.job.info import whole_row
from headrace.model.job.states import INACTIVE
from headrace.model.job.urgency import WAITABLE
from headrace.store.database import Database
from headrace.store.projection import Projection
from headrace.store.purge import PURGED
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.records import MALFORMED

_SHADOWED = ("jobs", "placements", "counts", "usage")
_USAGE_KEY = "day, userid, name, queue, dag"
_SECONDS = ("core_seconds", "gpu_seconds", "node_seconds", "cpu_time", "epilog_seconds")


class Projections:
    def __init__(self, database: Database, findings: Findings, by_job: bool) -> None:
        """Without `by_job`, it says only how many rows it has rebuilt."""
        self._database = database
        self._findings = findings
        self._by_job = by_job
        self._rebuilt = 0
        for table in _SHADOWED:
            sql = database.value("SELECT sql FROM sqlite_master WHERE name = ?", (table,))
            database.write(sql.replace("CREATE TABLE", "CREATE TEMP TABLE", 1))
        self._projection = Projection(database)

    def add(self, jobs: Sequence[Job]) -> None:
        """Takes all the jobs, in batches of rising ids."""
        database = self._database
        self._projection.write(jobs)
        sql = "SELECT * FROM main.jobs WHERE id BETWEEN ? AND ?"
        stored = {row[0]: row for row in database.read(sql, (jobs[0].id, jobs[-1].id))}
        for row in database.read("SELECT * FROM temp.jobs").fetchall():
            if not _same_job(stored.get(row[0]), row):
                marks = ", ".join("?" * len(row))
                database.write(f"INSERT OR REPLACE INTO main.jobs VALUES ({marks})", row)
                problem = "differed from its events" if row[0] in stored else "was missing"
                self._note(f"its row in the listing {problem}", row[0])
        database.write("DELETE FROM temp.jobs")
        self._mend_waitable(jobs)

    def finish(self) -> None:
        database = self._database
        purged = bool(database.meta("purged_id"))
        self._mend_placements()
        sql = "DELETE FROM waitable WHERE job NOT IN (SELECT id FROM main.jobs)"
        if database.write(sql).rowcount:
            self._findings.add(Kind.REBUILT, "the waitable jobs, some of which do not exist")
        self._mend_usage(purged)
        self._mend_counts(purged)
        if self._rebuilt:
            self._findings.add(Kind.REBUILT, f"listings, in {self._rebuilt} places")
        for table in _SHADOWED:
            database.write(f"DROP TABLE temp.{table}")

    def _note(self, text: str, job_id: int) -> None:
        if self._by_job:
            self._findings.add(Kind.REBUILT, text, job_id)
        else:
            self._rebuilt += 1

    def _mend_waitable(self, jobs: Sequence[Job]) -> None:
        """That a result has been taken is no event, so an ended job may well have no row."""
        sql = "SELECT job, t_inactive FROM waitable WHERE job BETWEEN ? AND ?"
        stored = dict(self._database.read(sql, (jobs[0].id, jobs[-1].id)))
        for job in jobs:
            due = job.flags & WAITABLE and (job.state is not INACTIVE or job.id in stored)
            if due and stored.get(job.id, 0) != job.t_inactive:
                sql = "INSERT OR REPLACE INTO waitable VALUES (?, ?)"
                self._database.write(sql, (job.id, job.t_inactive))
            elif not due and job.id in stored:
                self._database.write("DELETE FROM waitable WHERE job = ?", (job.id,))
            else:
                continue
            self._note("whether it can be waited for", job.id)

    def _mend_placements(self) -> None:
        sql = "SELECT job FROM (SELECT * FROM {}.placements EXCEPT SELECT * FROM {}.placements)"
        both_ways = f"{sql.format('main', 'temp')} UNION {sql.format('temp', 'main')}"
        differed = False
        for (job_id,) in self._database.read(both_ways):
            differed = True
            self._note("the nodes on which it ran", job_id)
        if differed:
            self._replace("placements")

    def _mend_usage(self, purged: bool) -> None:
        database = self._database
        # Sums of floats depend on their order.
        less = [f"stored.{name} < derived.{name} * (1 - 1e-6) - 1e-3" for name in _SECONDS]
        too_low = f"""
            FROM {{}}.usage AS derived LEFT JOIN {{}}.usage AS stored USING ({_USAGE_KEY})
            WHERE ifnull(stored.jobs, 0) < derived.jobs OR {" OR ".join(less)}
        """
        wrong = database.value("SELECT count(*) " + too_low.format("temp", "main"))
        if not purged:
            wrong += database.value("SELECT count(*) " + too_low.format("main", "temp"))
        if wrong and purged:
            most = ", ".join(f"{n} = max({n}, excluded.{n})" for n in ("jobs", *_SECONDS))
            database.write(
                "INSERT INTO main.usage SELECT * FROM temp.usage WHERE true "
                f"ON CONFLICT ({_USAGE_KEY}) DO UPDATE SET {most}"
            )
        elif wrong:
            self._replace("usage")
        if wrong:
            self._findings.add(Kind.REBUILT, "the totals of usage")

    def _mend_counts(self, purged: bool) -> None:
        database = self._database
        if purged:
            sql = "INSERT INTO temp.counts VALUES (?, ?, ?)"
            database.write_many(sql, [(queue, PURGED, n) for queue, n in self._purged_jobs()])
        sql = "SELECT * FROM {}.counts WHERE jobs != 0 ORDER BY 1, 2"
        stored, derived = (database.read(sql.format(name)).fetchall() for name in ("main", "temp"))
        if stored != derived:
            self._replace("counts")
            self._findings.add(Kind.REBUILT, "the counts of jobs by queue and status")

    def _purged_jobs(self) -> Iterator[tuple[str, int]]:
        """By queue. Usage has counted them too, so either table can stand in for the other."""
        yield from self._database.read(
            """
            SELECT queue, max(sum(counted), sum(charged), 0) FROM (
                SELECT queue, jobs AS counted, 0 AS charged FROM main.counts WHERE status = ?
                UNION ALL SELECT queue, 0, jobs FROM main.usage
                UNION ALL SELECT queue, 0, -jobs FROM temp.usage
            ) GROUP BY queue
            """,
            (PURGED,),
        )

    def _replace(self, table: str) -> None:
        self._database.write(f"DELETE FROM main.{table}")
        self._database.write(f"INSERT INTO main.{table} SELECT * FROM temp.{table}")


def _same_job(stored: tuple[Any, ...] | None, derived: tuple[Any, ...]) -> bool:
    """Equal rows can differ as JSON: in the order of keys, or in fields that a version added."""
    if stored is None or stored == derived:
        return stored is not None
    try:
        return _decoded(stored) == _decoded(derived)
    except MALFORMED:
        return False


def _decoded(columns: tuple[Any, ...]) -> list[Any]:
    return [
        whole_row(fastjson.loads(value)) if isinstance(value, bytes) else value for value in columns
    ]
