"""Repairs the jobs of a salvaged database, so that a manager can load every one of them.

No job may run twice unnoticed. A pending job goes on only if its launch cannot be among what was
lost, and is held otherwise. A job that was launched and whose record is incomplete fails, without
a retry.
"""

from collections.abc import Iterator

from headrace.core.job import Job
from headrace.core.template import Template, default_name, read_template
from headrace.formats import fastjson
from headrace.model.job.info import JobInfo
from headrace.model.job.states import CLEANUP, DEPEND, INACTIVE, NEW, SCHED
from headrace.store.database import Database
from headrace.store.events import Events
from headrace.store.jobspecs import Jobspecs
from headrace.store.packing import unpack
from headrace.store.recovery.endings import STAND_IN_COMMAND, Ending, stand_in_jobspec
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.inspection import Inspection
from headrace.store.recovery.losses import assess_losses, prefetched_jobs
from headrace.store.recovery.records import MALFORMED, Record, is_at_rest, read_records

_MAY_HAVE_RUN = "the record of its launch may be lost, so it may have run"


class JobRepair:
    def __init__(
        self,
        database: Database,
        findings: Findings,
        seen: Inspection,
        incomplete: set[str],
        now: float,
    ) -> None:
        """`incomplete` names the tables that may have lost rows."""
        self._database = database
        self._findings = findings
        self._now = now
        self._jobspecs = Jobspecs(database)
        self._placeholder = read_template(stand_in_jobspec("unknown", None))
        self._lost = assess_losses(database, findings, seen, incomplete)
        self._events = Events(database)

    def run(self) -> None:
        for batch in read_records(self._database):
            for record in batch:
                self._repair(record)
        self._settle_active_jobs()
        self._remove_orphans()

    def _repair(self, record: Record) -> None:
        job, info = record.sound_job(), record.listed()
        if job is None or self._listing_is_ahead(info, job):
            try:
                self._rebuild(record, info)
            except MALFORMED:  # its row in the listing is damaged as well
                self._drop(record)
        elif job.state is not INACTIVE and self._lost.events and not _agrees(info, job):
            self._lost.reports = True
            running = "it was running, and its end may be lost"
            self._stop(job, running if job.running else _MAY_HAVE_RUN)

    def _listing_is_ahead(self, info: JobInfo | None, job: Job) -> bool:
        """Whether the listing knows of a launch or an end whose events were lost."""
        if not (info and self._lost.events):
            return False
        if info.result:
            return info.result != job.result
        return job.state is not INACTIVE and (info.attempt or 0) >= job.next_attempt

    def _rebuild(self, record: Record, info: JobInfo | None) -> None:
        """Keeps the events that make sense, and adds some that end or hold the job."""
        job, rows = record.fold(record.template or self._placeholder)
        if not (rows or info):
            self._drop(record)
            return
        if not (record.template or (info and info.result)):
            # The jobspec named the job's symbols. Without it, their consumers would see no failure.
            self._lost.dependencies |= not rows or bool(job.bindings)
        template = record.template or self._replace_jobspec(record, info)
        job, rows = record.fold(template)
        if job.state is INACTIVE and not self._listing_is_ahead(info, job):
            if record.exec_events and not record.fold_exec(job):
                self._cut(record, rows)
                self._findings.add(Kind.LOST, "its exec eventlog", job.id)
            elif rows < len(record.events):
                self._cut(record, rows)
                self._findings.add(Kind.LOST, "events that came after its end", job.id)
            return
        # Go back to before the job's end, which is written anew below.
        while job.state is INACTIVE or (job.state is CLEANUP and info and info.result):
            job, rows = record.fold(template, rows - 1)
        launched = bool(record.exec_events or job.attempt or (info and info.t_run))
        whole = rows == len(record.events) and is_at_rest(job)
        self._cut(record, rows)
        ending = Ending(job, self._now)
        if info and not rows:
            ending.submit(
                info, self._database.value("SELECT dag FROM jobs WHERE id = ?", (job.id,))
            )
        if info and info.result:
            ending.as_listed(info, "its events were lost, and are pieced together from its listing")
            self._findings.add(Kind.LOST, f"part of its eventlog; it stays {job.result}", job.id)
        elif record.template and is_at_rest(job) and not launched:
            ending.hold(_MAY_HAVE_RUN)
            self._findings.add(Kind.HELD, _MAY_HAVE_RUN, job.id)
        else:
            lost = "its jobspec" if whole and not record.template else "part of its eventlog"
            note = f"{lost} was lost" + ("; it had been launched" if launched else "")
            ending.fail(note)
            self._findings.add(Kind.ENDED, note, job.id)
        self._lost.reports |= not (info and info.result) and (launched or not whole)
        self._events.append([(job, event) for event in ending.events])

    def _cut(self, record: Record, rows: int) -> None:
        """Keeps the first `rows` rows of the job's main eventlog, and drops its exec eventlog."""
        self._database.write("DELETE FROM exec_events WHERE job = ?", (record.id,))
        if rows < len(record.events):
            sql = "DELETE FROM events WHERE job = ? AND seq >= ?"
            self._database.write(sql, (record.id, record.events[rows][1]))
            self._database.set_meta("purged_seq", self._lost.last_seq)  # refuses older cursors

    def _drop(self, record: Record) -> None:
        self._cut(record, 0)
        for table in ("sched_events", "readings", "jobspecs"):
            self._database.write(f"DELETE FROM {table} WHERE job = ?", (record.id,))
        self._database.write("DELETE FROM jobs WHERE id = ?", (record.id,))
        self._lost.dependencies = self._lost.reports = True
        command = f", whose command was {' '.join(record.command)[:200]}" if record.command else ""
        self._findings.add(Kind.LOST, f"the whole job{command}", record.id)

    def _replace_jobspec(self, record: Record, info: JobInfo | None) -> Template:
        name = info.name if info else default_name(record.command or ["unknown"])
        document = stand_in_jobspec(name, info)
        template = self._jobspecs.add_template(read_template(document), document, None)
        self._database.write("DELETE FROM jobspecs WHERE job = ?", (record.id,))
        self._jobspecs.add_jobs([(record.id, template.key, fastjson.dumps(STAND_IN_COMMAND), None)])
        command = f"; its command was {' '.join(record.command)[:200]}" if record.command else ""
        self._findings.add(Kind.LOST, f"its jobspec{command}", record.id)
        return template

    def _settle_active_jobs(self) -> None:
        """Stops the intact jobs that the losses put in doubt, now that all losses are known."""
        database, prefetched = self._database, prefetched_jobs(self._database)
        ranks = {rank for (rank,) in database.read("SELECT rank FROM nodes")}
        still_pending = set()
        for job in _active_jobs(database):
            if job.id in prefetched and job.state in (DEPEND, SCHED) and job.urgency:
                still_pending.add(job.id)
            self._lost.reports |= job.running and not ranks.issuperset(job.current.on_rank)
        self._lost.reports |= still_pending != prefetched
        if not (self._lost.reports or self._lost.dependencies):
            return
        for job in _active_jobs(database):
            if job.running and self._lost.reports:
                self._stop(job, "it was running, and what its node had reported may be lost")
            elif job.running or not job.urgency:
                continue
            elif (
                self._lost.commits
                or (self._lost.prefetch and job.state in (DEPEND, SCHED))
                or (self._lost.reports and job.id in prefetched)
            ):
                self._stop(job, _MAY_HAVE_RUN)
            elif self._lost.dependencies and job.state is DEPEND:
                self._stop(job, "the record of what it depends on may be lost")
        if self._lost.reports:
            # The manager refuses an agent whose incarnation it does not know, which kills its jobs.
            database.write("UPDATE nodes SET incarnation = '', reports = 0, in_line = NULL")

    def _stop(self, job: Job, note: str) -> None:
        ending = Ending(job, self._now)
        if job.running:
            self._database.write("DELETE FROM exec_events WHERE job = ?", (job.id,))
            ending.fail(note)
        else:
            ending.hold(note)
        self._findings.add(Kind.ENDED if job.state is INACTIVE else Kind.HELD, note, job.id)
        self._events.append([(job, event) for event in ending.events])

    def _remove_orphans(self) -> None:
        write, known = self._database.write, "IN (SELECT job FROM jobspecs)"
        write(f"DELETE FROM output WHERE job NOT {known}")
        write(f"DELETE FROM receipts WHERE first_job NOT {known}")
        write(f"DELETE FROM params WHERE job NOT {known}")
        write("DELETE FROM purged_output")
        # Or a new submit would find a damaged part by its digest, and share it.
        write("DELETE FROM templates WHERE id NOT IN (SELECT template FROM jobspecs)")
        used = "SELECT environment FROM templates WHERE environment NOTNULL"
        bases = f"SELECT base FROM environments WHERE id IN ({used}) AND base NOTNULL"
        write(f"DELETE FROM environments WHERE id NOT IN ({used} UNION {bases})")


def _active_jobs(database: Database) -> Iterator[Job]:
    for batch in read_records(database):
        for record in batch:
            # Most jobs have ended, which their last event shows without a fold.
            ended = unpack(record.events[-1][2])[-1].name == "clean"
            if not ended and (job := record.sound_job()) and job.state not in (NEW, INACTIVE):
                yield job


def _agrees(info: JobInfo | None, job: Job) -> bool:
    return info is not None and (info.state, info.urgency) == (job.state, job.urgency)
