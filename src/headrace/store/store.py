"""The store as the manager sees it: commit a step of the core, and load the core's state."""

import json
from collections.abc import Collection, Iterator
from itertools import groupby
from operator import itemgetter
from sys import intern

from headrace.core.ids import IdGenerator
from headrace.core.job import Job
from headrace.core.ledger import Node, Saved, Step
from headrace.core.template import default_name
from headrace.formats import fastjson
from headrace.model.constraint import parse_constraint
from headrace.model.job.eventlog import Event
from headrace.model.job.events import MainEvent
from headrace.model.job.states import ACTIVE
from headrace.model.resources.rset import whole_node
from headrace.store.checksums import verify
from headrace.store.database import Database
from headrace.store.events import Events
from headrace.store.jobspecs import Jobspecs
from headrace.store.listing import list_jobs
from headrace.store.nests import Nests
from headrace.store.numbers import Numbers
from headrace.store.output import Outputs
from headrace.store.packing import unpack
from headrace.store.projection import Projection, note_counted
from headrace.store.purge import Purge
from headrace.store.readings import Readings
from headrace.store.waitable import Waitable
from headrace.store.workflows import WorkflowRecords

_FOLD_SQL = """
SELECT jobs.id, template, CAST(command AS BLOB), copy, jobspecs.checksum,
    seq, CAST(body AS BLOB), events.checksum FROM jobs
JOIN jobspecs ON jobspecs.job = jobs.id
JOIN events ON events.job = jobs.id
WHERE jobs.id IN ({ids}) ORDER BY jobs.id, seq
"""
_JOBSPEC_COLUMNS = itemgetter(0, 1, 2, 3, 4)


class Store:
    """After a failed commit, roll the database back and make a new `Store` over it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.jobspecs = Jobspecs(database)
        self.events = Events(database)
        self.outputs = Outputs(database)
        self.readings = Readings(database)
        self.nests = Nests(database)
        self.numbers = Numbers(database)
        self.waitable = Waitable(database)
        self.workflows = WorkflowRecords(database, self.events, self.job)
        self._projection = Projection(database)
        self.purge = Purge(database, self._projection)

    def commit(self, step: Step) -> None:
        """Commits the step, with whatever else was written since the last one."""
        if step.jobs:
            self.events.append(step.posted)
            self.events.append_exec(step.posted_exec)
            self.project(step.jobs.values())
        for job_id, event in step.sched_events:
            self.events.append_sched(job_id, event)
        self.readings.add(step.readings)
        for rank, node in step.nodes.items():
            self._write_node(rank, node)
        for rank, jobs in step.prefetch.items():
            sql = "UPDATE nodes SET in_line = ? WHERE rank = ?"
            self.database.write(sql, (fastjson.dumps(list(jobs)) if jobs else None, rank))
        for name, value in step.metadata.items():
            if value is None:
                self.database.write("DELETE FROM kept WHERE name = ?", (name,))
            else:
                sql = "INSERT OR REPLACE INTO kept VALUES (?, ?)"
                self.database.write(sql, (name, json.dumps(value).encode()))
        for original, copy in step.copies:
            self.jobspecs.copy_job(original, copy)
        self.database.commit()

    def project(self, jobs: Collection[Job]) -> None:
        """Writes what follows from these jobs' events. `check` replays every job through this."""
        self._projection.write(jobs)
        self.waitable.note(jobs)

    def id_generator(self, now: float) -> IdGenerator:
        """Ids count from the instance's first start, which keeps them short."""
        if self.database.meta("epoch") is None:
            self.database.set_meta("epoch", now)
        last = self.database.value("SELECT max(job) FROM jobspecs") or 0
        return IdGenerator(
            self.database.meta("epoch"), max(last, self.database.meta("purged_id", 0))
        )

    def saved(self) -> Saved:
        rows = self.database.read("SELECT name, body FROM kept")
        metadata = {name: json.loads(body) for name, body in rows}
        return Saved(self.nodes(), self.active_jobs(), self._prefetched(), metadata, self.past_jobs)

    def nodes(self) -> list[Node]:
        columns = (
            "rank, host, ncores, ngpus, memory, incarnation, sockets, member, allocation, address"
        )
        return [
            Node(
                whole_node(*size),
                incarnation,
                tuple(json.loads(sockets or "[]")),
                member,
                group,
                address,
            )
            for *size, incarnation, sockets, member, group, address in self.database.read(
                f"SELECT {columns} FROM nodes"
            )
        ]

    def _prefetched(self) -> dict[int, list[int]]:
        rows = self.database.read("SELECT rank, in_line FROM nodes WHERE in_line NOTNULL")
        return {rank: fastjson.loads(jobs) for rank, jobs in rows}

    def reports_committed(self, rank: int, incarnation: str) -> int:
        sql = "SELECT reports FROM nodes WHERE rank = ? AND incarnation = ?"
        return self.database.value(sql, (rank, incarnation)) or 0

    def set_reports_committed(self, rank: int, incarnation: str, reports: int) -> None:
        sql = "UPDATE nodes SET reports = ? WHERE rank = ? AND incarnation = ?"
        self.database.write(sql, (reports, rank, incarnation))

    def active_jobs(self) -> Iterator[Job]:
        """Folded from their events. The cost follows their number, not the history's length."""
        statuses = ", ".join(f"'{state}'" for state in ACTIVE)
        return self._fold(f"SELECT id FROM jobs WHERE status IN ({statuses})", ())

    def job(self, job_id: int) -> Job | None:
        found = list(self._fold("?", (job_id,)))  # reading to the end closes the cursor
        return found[0] if found else None

    def past_jobs(self, userid: int, name: str, count: int) -> list[Job]:
        """The user's latest jobs of that name that ended uncanceled, the newest first."""
        terms = {"results": ["completed", "failed", "timeout"], "userid": [userid], "name": [name]}
        ids = list_jobs(self.database.connection, parse_constraint(terms), count).ids
        return list(filter(None, map(self.job, ids)))

    def counts(self) -> list[tuple[str, str, int]]:
        """How many jobs each queue has of each status."""
        return self.database.read("SELECT queue, status, jobs FROM counts").fetchall()

    def user_of(self, job_id: int) -> int | None:
        userid: int | None = self.database.value("SELECT userid FROM jobs WHERE id = ?", (job_id,))
        return userid

    def has_job(self, job_id: int) -> bool:
        return bool(self.database.value("SELECT 1 FROM jobs WHERE id = ?", (job_id,)))

    def _fold(self, ids: str, parameters: tuple[int, ...]) -> Iterator[Job]:
        rows = self.database.read(_FOLD_SQL.format(ids=ids), parameters)
        for (job_id, template, command, copy, stored), group in groupby(rows, _JOBSPEC_COLUMNS):
            verify(stored, command, job_id, template, copy)
            program = intern(default_name(fastjson.loads(command)))
            job = Job(job_id, self.jobspecs.template(template), program)
            for row in group:
                verify(row[7], row[6], job_id, row[5])
                for event in unpack(row[6]):
                    if isinstance(event, MainEvent):
                        job.fold(event)
                    elif isinstance(event, Event):
                        job.apply(event)
            if job.attempt:
                for event in self.events.all_of(job_id, "exec"):
                    job.apply_exec(event)
            note_counted(job)
            yield job

    def _write_node(self, rank: int, node: Node | None) -> None:
        if node is None:
            self.database.write("DELETE FROM nodes WHERE rank = ?", (rank,))
            return
        whole = node.whole
        size, origin = (len(whole.cores), len(whole.gpus)), (node.member, node.group, node.address)
        self.database.write(
            "INSERT OR REPLACE INTO nodes VALUES (?, ?, ?, ?, ?, 0, NULL, ?, ?, ?, ?, ?)",
            (
                rank,
                whole.host,
                *size,
                node.incarnation,
                whole.memory,
                fastjson.dumps(node.sockets),
                *origin,
            ),
        )
