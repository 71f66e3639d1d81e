"""Each job's readings. When a node has too many, they are merged into half as many."""

from collections.abc import Iterable

from headrace.core.job import Job
from headrace.model.job.readings import Reading, thinned
from headrace.store.database import Database

_MOST_OF_A_NODE = 256
_MOST_OF_A_JOB = 2048
_LEAST_OF_A_NODE = 4

_COLUMNS = ", ".join(Reading._fields)
_INSERT = f"INSERT OR IGNORE INTO readings (job, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_OF_NODE = "FROM readings WHERE job = ? AND rank = ?"


class Readings:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, readings: Iterable[tuple[Job, Reading]]) -> None:
        """One that an agent repeats is ignored."""
        database = self._database
        for job, reading in readings:
            database.write(_INSERT, (job.id, *reading))
            node, share = (job.id, reading.rank), _MOST_OF_A_JOB // len(job.current.resources.nodes)
            most = max(_LEAST_OF_A_NODE, min(share, _MOST_OF_A_NODE))
            if database.value(f"SELECT count(*) {_OF_NODE}", node) > most:
                rows = database.read(f"SELECT {_COLUMNS} {_OF_NODE} ORDER BY time", node)
                kept = thinned(list(map(Reading._make, rows)), most // 2)
                database.write(f"DELETE {_OF_NODE}", node)
                database.write_many(_INSERT, [(job.id, *each) for each in kept])

    def of(self, job_id: int) -> list[Reading]:
        sql = f"SELECT {_COLUMNS} FROM readings WHERE job = ? ORDER BY time, rank"
        return list(map(Reading._make, self._database.read(sql, (job_id,))))
