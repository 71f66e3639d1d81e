"""Checks a database in full, and mends it. The caller holds the state directory's lock.

Projections are rebuilt in place. Any other damage is mended in a new database, which takes the
place of the old files only when it is whole. Those are kept aside, with a report.
"""

import contextlib
import glob
import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing

from headrace.errors import StateError
from headrace.model.job.states import SCHED
from headrace.store import mark
from headrace.store.database import WAL_SUFFIX, DamageError, Database
from headrace.store.recovery.events import (
    Mending,
    jobs_in_line,
    malformed_documents,
    missing_events,
)
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.inspection import Inspection, connect_read_only, inspect, is_malformed
from headrace.store.recovery.projections import Projections
from headrace.store.recovery.records import MALFORMED, read_records
from headrace.store.recovery.salvage import salvage
from headrace.store.recovery.workflows import Workflows
from headrace.system.files import sync

REPORT = "report.txt"

_ASIDE = "damaged-"
_DRAFT, _MENDED = ".draft", ".mended"
_SUFFIXES = (WAL_SUFFIX, mark.SUFFIX, "")


def repair(path: str) -> Findings:
    finish_replacing(path)
    seen, findings = inspect(path), Findings()
    try:
        damage = seen.damage or _structural_damage(path, seen)
        if damage := damage or _rebuild_in_place(path, findings):
            findings.close()
            findings = Findings()
            findings.add(Kind.DAMAGED, damage)
            _replace(path, inspect(path), findings)  # anew, since opening it may have migrated it
    except (sqlite3.Error, OSError) as error:
        raise StateError(f"cannot check {path}: {error}; try again once that is cured") from None
    except MALFORMED as error:
        if isinstance(error, StateError) and not isinstance(error, DamageError):
            raise
        raise StateError(f"{path} is damaged beyond repair ({error!r}); restore a backup") from None
    return findings


def rehearse(path: str) -> Findings:
    """What `repair` would find, from a repair of a copy."""
    source = path + _MENDED if os.path.exists(path + _MENDED) else path
    inspect(source)
    with tempfile.TemporaryDirectory(prefix="headrace-check-") as directory:
        copy = os.path.join(directory, os.path.basename(path))
        try:
            for suffix in _SUFFIXES:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copyfile(source + suffix, copy + suffix)
        except OSError as error:
            raise StateError(f"cannot copy {path} to {directory}: {error.strerror}") from None
        findings = repair(copy)
    findings.kept_in = None
    return findings


def kept_aside(path: str) -> list[str]:
    """The directories of earlier repairs, the latest last."""
    return sorted(glob.glob(os.path.join(glob.escape(os.path.dirname(path)), _ASIDE + "*")))


def finish_replacing(path: str) -> None:
    """A whole new database is there under another name. After a crash this is done again."""
    if os.path.exists(path + _MENDED):
        aside = kept_aside(path)[-1]
        for suffix in _SUFFIXES:
            with contextlib.suppress(FileNotFoundError):
                os.rename(path + suffix, os.path.join(aside, os.path.basename(path) + suffix))
        sync(aside, os.path.dirname(path))
        os.rename(path + _MENDED, path)
        sync(os.path.dirname(path))


def _structural_damage(path: str, seen: Inspection) -> str | None:
    try:
        with closing(connect_read_only(path, seen.wal)) as connection:
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    except (sqlite3.Error, UnicodeError) as error:
        if not is_malformed(error):
            raise
        verdict = str(error)
    return None if verdict == "ok" else f"the database is malformed: {verdict.splitlines()[-1]}"


def _rebuild_in_place(path: str, findings: Findings) -> str | None:
    """Returns what is damaged, with nothing changed, if that is more than projections."""
    with closing(Database(path)) as database:
        try:
            if damaged := next(malformed_documents(database), None):
                raise DamageError(f"a row of the table {damaged[0]} cannot be read")
            if missing_events(database):
                raise DamageError("events are missing, or cannot be read")
            _rebuild(database, findings, salvaged=False, purged=bool(database.meta("purged_id")))
        except DamageError as error:
            return str(error)
        except (*MALFORMED, sqlite3.Error) as error:
            if not is_malformed(error):
                raise
            return f"the database holds what cannot be read: {error!r}"
        if findings.counts:
            database.commit()
    return None


def _rebuild(database: Database, findings: Findings, salvaged: bool, purged: bool) -> None:
    database.commit()
    database.read("PRAGMA temp_store = FILE")
    projections = Projections(database, findings, by_job=not salvaged)
    workflows = Workflows(database, findings, salvaged, time.time())
    ranks = {rank for (rank,) in database.read("SELECT rank FROM nodes")}
    in_line = jobs_in_line(database)
    for records in read_records(database):
        jobs = [job for record in records if (job := record.sound_job())]
        if len(jobs) < len(records):
            raise DamageError("the events or the jobspec of a job are not whole")
        if any(job.running and not ranks.issuperset(job.current.on_rank) for job in jobs):
            raise DamageError("a job runs on a node that is not on record")
        in_line.difference_update(job.id for job in jobs if job.state is SCHED)
        projections.add(jobs)
        workflows.add(jobs)
        findings.jobs += len(jobs)
    if in_line:
        raise DamageError("a job that is on record as next in line is not pending")
    projections.finish()
    workflows.finish(purged)


def _replace(path: str, seen: Inspection, findings: Findings) -> None:
    draft = path + _DRAFT
    _remove(draft)
    try:
        holes = salvage(path, seen, draft)
        with closing(Database(draft)) as database:
            database.read("PRAGMA journal_mode = OFF")  # a draft is worth nothing until it is whole
            database.read("PRAGMA temp_store = FILE")
            purged = bool(holes["meta"] or database.meta("purged_id"))
            Mending(database, findings, holes, time.time()).run(seen)
            _rebuild(database, findings, salvaged=True, purged=purged)
            database.commit()
        findings.kept_in = _write_report(path, findings)
        sync(draft)
        os.rename(draft, path + _MENDED)
    finally:
        _remove(draft)
    sync(os.path.dirname(path))
    finish_replacing(path)


def _write_report(path: str, findings: Findings) -> str:
    """Returns the new directory that it is in, whose name is the last whatever the clock does."""
    aside = os.path.join(
        os.path.dirname(path), _ASIDE + time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    )
    if (earlier := kept_aside(path)) and earlier[-1] >= aside:
        aside = earlier[-1] + "+"
    os.mkdir(aside, 0o700)
    fd = os.open(report := os.path.join(aside, REPORT), os.O_WRONLY | os.O_CREAT, 0o600)
    with open(fd, "w", encoding="utf-8") as file:
        findings.write_all(file)
    sync(report, aside)
    return aside


def _remove(path: str) -> None:
    for suffix in _SUFFIXES:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path + suffix)
