"""Makes the events and jobspecs of a salvaged database sound again, so that a manager can load it.

The rule is that no job runs twice unnoticed. A pending job goes on only if its launch cannot be
among what was lost; otherwise it is held. A job that was launched and whose record is not whole
ends, without a retry.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from headrace.core.job import Job
from headrace.core.template import Template, default_name, read_template
from headrace.formats import fastjson
from headrace.formats.text import plural
from headrace.model.job.info import JobInfo
from headrace.model.job.states import CLEANUP, DEPEND, INACTIVE, NEW, SCHED
from headrace.store.database import Database
from headrace.store.events import Events
from headrace.store.jobspecs import Jobspecs
from headrace.store.recovery.endings import STAND_IN_COMMAND, Ending, stand_in_jobspec
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.inspection import Inspection
from headrace.store.recovery.records import MALFORMED, Record, is_at_rest, read_records

# Columns of JSON that no event can bring back, with their table's key and the type that they hold.
_DOCUMENTS = (
    ("nodes", "rank", "sockets", list),
    ("nodes", "rank", "in_line", list),
    ("kept", "name", "body", dict),
    ("nests", "job", "body", dict),
)
_LOST_WITH = {
    "output": "some captured output",
    "exec_events": "some exec eventlogs, with the jobs' CPU time and memory",
    "kept": "drains, stopped queues, the loaded policy or what rules have fired",
    "nests": "where the instances of some batch and alloc jobs are",
    "usage": "the usage of some purged jobs, if there were any",
    "waitable": "which results of waitable jobs are still to be taken",
}
_WORKFLOW_TABLES = ("symbols", "outcomes", "dags", "reruns")
_MAY_HAVE_RUN = "the record of its launch may be lost, so it may have run"


def malformed_documents(database: Database) -> Iterator[tuple[str, str, Any]]:
    """Each with its table, the name of the key, and the key."""
    for table, key, column, kind in _DOCUMENTS:
        sql = f"SELECT {key}, CAST({column} AS BLOB) FROM {table} WHERE {column} NOTNULL"
        for value, body in database.read(sql):
            try:
                sound = isinstance(fastjson.loads(body), kind)
            except MALFORMED:
                sound = False
            if not sound:
                yield table, key, value


def missing_events(database: Database) -> int:
    """Their numbers have no gaps, but for those that a purge or a repair has left."""
    horizon = database.meta("purged_seq", 0)
    last, count = database.read(
        "SELECT ifnull(max(seq), ?1), total(CASE WHEN json_valid(CAST(body AS TEXT)) "
        "THEN json_array_length(CAST(body AS TEXT)) END) FROM events WHERE seq > ?1",
        (horizon,),
    ).fetchone()
    return max(int(last - horizon - count), 0)


def jobs_in_line(database: Database) -> set[int]:
    rows = database.read("SELECT in_line FROM nodes WHERE in_line NOTNULL")
    return {job for (body,) in rows for job in fastjson.loads(body)}


class Mending:
    def __init__(
        self, database: Database, findings: Findings, holes: Counter[str], now: float
    ) -> None:
        """`holes` has the tables of which rows may be missing."""
        self._database = database
        self._findings = findings
        self._holes = holes
        self._now = now
        self._jobspecs = Jobspecs(database)
        self._placeholder = read_template(stand_in_jobspec("unknown", None))
        self._events: Events
        self._events_lost = False
        self._commits_lost = False  # then the listing is as stale as the events, and no witness
        self._line_lost = False
        self._agents_know_more = False
        self._upstream_lost = any(holes[table] for table in _WORKFLOW_TABLES)
        self._last_id = 0

    def run(self, seen: Inspection) -> None:
        database = self._database
        for table, key, value in list(malformed_documents(database)):
            database.write(f"DELETE FROM {table} WHERE {key} = ?", (value,))
            self._holes[table] += 1
        self._judge_loss(seen)
        for table in sorted(self._holes.keys() & _LOST_WITH):
            self._findings.add(Kind.LOST, _LOST_WITH[table])
        for batch in read_records(database):
            for record in batch:
                self._mend(record)
        self._settle_active_jobs()
        self._remove_orphans()
        if self._findings.has_losses or self._holes["meta"]:
            self._keep_ids_rising(seen)

    def _judge_loss(self, seen: Inspection) -> None:
        database, mark, holes = self._database, seen.mark, self._holes
        self._events = events = Events(database)
        at_the_end = max(mark.last_seq - events.last_seq, 0) if mark else 0
        missing = at_the_end + (0 if holes["meta"] else missing_events(database))
        # Where the numbers cannot tell: among purged events, or past the last that is known.
        unknown = holes["meta"] or database.meta("purged_seq") or not (mark and mark.closed)
        only_pages = bool(mark and mark.closed and holes["events"])
        self._commits_lost = seen.wal.damaged or bool(at_the_end and not only_pages)
        self._events_lost = bool(missing or self._commits_lost or (holes["events"] and unknown))
        self._line_lost = bool(holes["nodes"])
        self._agents_know_more = self._commits_lost or bool(holes["nodes"] or holes["exec_events"])
        if self._events_lost:
            amount = plural(missing, "event") if missing else "perhaps some events"
            latest = at_the_end or self._commits_lost
            more = ", and with them any job that was submitted last" if latest else ""
            self._findings.add(Kind.LOST, amount + more)
            events.last_seq += at_the_end
        self._horizon = events.last_seq
        if self._events_lost or holes["meta"]:
            self._refuse_earlier_cursors()

    def _refuse_earlier_cursors(self) -> None:
        """So that a follower of the journal is told, and no number is used twice."""
        self._database.set_meta("purged_seq", self._horizon)

    def _mend(self, record: Record) -> None:
        self._last_id = max(self._last_id, record.id)
        job, info = record.sound_job(), record.listed()
        contradicted = bool(job and info and self._events_lost and _is_ahead(info, job))
        if job is None or contradicted:
            try:
                self._rebuild(record, info)
            except MALFORMED:  # its row in the listing is damaged as well
                self._drop(record)
        elif job.state is not INACTIVE and self._events_lost and not _agrees(info, job):
            self._agents_know_more = True
            self._stop(job, _MAY_HAVE_RUN)

    def _rebuild(self, record: Record, info: JobInfo | None) -> None:
        job, rows = record.fold(record.template or self._placeholder)
        if not (rows or info):
            self._drop(record)
            return
        template = record.template or self._replace_jobspec(record, info)
        job, rows = record.fold(template)
        ended = job.state is INACTIVE and not (info and self._events_lost and _is_ahead(info, job))
        if ended:
            if record.exec_events and not record.fold_exec(job):
                self._cut(record, rows)
                self._findings.add(Kind.LOST, "its exec eventlog", job.id)
            elif rows < len(record.events):
                self._cut(record, rows)
                self._findings.add(Kind.LOST, "events that came after its end", job.id)
            return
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
        self._agents_know_more |= not (info and info.result) and (launched or not whole)
        self._events.append([(job, event) for event in ending.events])

    def _cut(self, record: Record, rows: int) -> None:
        """Keeps so many rows of its main eventlog, and none of the exec eventlog."""
        self._database.write("DELETE FROM exec_events WHERE job = ?", (record.id,))
        if rows < len(record.events):
            sql = "DELETE FROM events WHERE job = ? AND seq >= ?"
            self._database.write(sql, (record.id, record.events[rows][0]))
            self._refuse_earlier_cursors()

    def _drop(self, record: Record) -> None:
        self._cut(record, 0)
        self._database.write("DELETE FROM jobspecs WHERE job = ?", (record.id,))
        self._database.write("DELETE FROM jobs WHERE id = ?", (record.id,))
        self._upstream_lost = self._agents_know_more = True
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
        # Its symbols went with it, so their consumers would take it for a success.
        self._upstream_lost |= not (info and info.result)
        return template

    def _settle_active_jobs(self) -> None:
        """What can be judged only now that the whole loss is known."""
        database, in_line = self._database, jobs_in_line(self._database)
        ranks = {rank for (rank,) in database.read("SELECT rank FROM nodes")}
        pending_in_line = set()
        for job in _active_jobs(database):
            if job.id in in_line and job.state is SCHED and job.urgency:
                pending_in_line.add(job.id)
            self._agents_know_more |= job.running and not ranks.issuperset(job.current.on_rank)
        self._agents_know_more |= pending_in_line != in_line
        if not (self._agents_know_more or self._upstream_lost):
            return
        for job in _active_jobs(database):
            if job.running and self._agents_know_more:
                self._stop(job, "it was running, and what its node had reported may be lost")
            elif job.running or not job.urgency:
                continue
            elif self._commits_lost or (
                job.state is SCHED
                and (self._line_lost or (self._agents_know_more and job.id in in_line))
            ):
                self._stop(job, _MAY_HAVE_RUN)
            elif self._upstream_lost and job.state is DEPEND:
                self._stop(job, "the record of what it depends on may be lost")
        if self._agents_know_more:
            # An agent that is not on record is sent away, and kills what it runs.
            database.write("UPDATE nodes SET incarnation = '', reports = 0, in_line = NULL")

    def _stop(self, job: Job, note: str) -> None:
        ending = Ending(job, self._now)
        if job.running:
            note = "it was running, and its end may be lost" if note == _MAY_HAVE_RUN else note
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
        write("DELETE FROM purged_output")
        # A part with a changed bit still has its digest, by which a new submit would find it.
        write("DELETE FROM templates WHERE id NOT IN (SELECT template FROM jobspecs)")
        write(
            "DELETE FROM environments WHERE id NOT IN "
            "(SELECT environment FROM templates WHERE environment NOTNULL)"
        )

    def _keep_ids_rising(self, seen: Inspection) -> None:
        database = self._database
        marked = seen.mark.last_id if seen.mark else 0
        database.set_meta("purged_id", max(self._last_id, marked, database.meta("purged_id", 0)))


def _active_jobs(database: Database) -> Iterator[Job]:
    for batch in read_records(database):
        for record in batch:
            # Most have ended, and need no fold to show it.
            ended = record.events[-1][1].endswith(b',"clean",null]]')
            if not ended and (job := record.sound_job()) and job.state not in (NEW, INACTIVE):
                yield job


def _is_ahead(info: JobInfo, job: Job) -> bool:
    """Whether the listing knows of a launch or an end that the events do not tell."""
    if info.result:
        return info.result != job.result
    return job.state is not INACTIVE and (info.attempt or 0) >= job.next_attempt


def _agrees(info: JobInfo | None, job: Job) -> bool:
    return info is not None and (info.state, info.urgency) == (job.state, job.urgency)
