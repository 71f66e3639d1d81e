"""Checks a database in full, and repairs it. The caller holds the state directory's lock.

Projections are rebuilt in place. Any other damage is repaired in a new database, which takes the
place of the old files only when it is complete. The old files are kept, with a report.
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
from headrace.model.job.states import DEPEND, SCHED
from headrace.store import mark
from headrace.store.checksums import DamageError
from headrace.store.database import WAL_SUFFIX, Database
from headrace.store.recovery.findings import Findings, Kind
from headrace.store.recovery.inspection import Inspection, inspect, is_malformed, structural_damage
from headrace.store.recovery.jobs import JobRepair
from headrace.store.recovery.losses import (
    LOST_WITH,
    malformed_documents,
    missing_events,
    prefetched_jobs,
    report_lost_rows,
)
from headrace.store.recovery.projections import Replay
from headrace.store.recovery.records import MALFORMED, job_ids, read_records
from headrace.store.recovery.salvage import salvage
from headrace.system.files import sync

REPORT = "report.txt"

_ASIDE = "damaged-"
_DRAFT = ".draft"  # the new database while it is written
_REPAIRED = ".mended"  # and once it is complete; a release may have left one of this name
_SUFFIXES = (WAL_SUFFIX, mark.SUFFIX, "")


def repair(path: str) -> Findings:
    finish_replacing(path)
    seen, findings = inspect(path), Findings()
    try:
        damage = seen.damage or structural_damage(path, seen.wal)
        if damage := damage or _rebuild_in_place(path, findings):
            findings.close()
            findings = Findings()
            findings.add(Kind.DAMAGED, damage)
            _replace(path, inspect(path), findings)  # opening it may have migrated it
    except (sqlite3.Error, OSError) as error:
        raise StateError(f"cannot check {path}: {error}; try again once that is cured") from None
    except MALFORMED as error:
        if isinstance(error, StateError) and not isinstance(error, DamageError):
            raise
        raise StateError(f"{path} is damaged beyond repair ({error!r}); restore a backup") from None
    return findings


def rehearse(path: str) -> Findings:
    """What `repair` would find, from a repair of a copy."""
    source = path + _REPAIRED if os.path.exists(path + _REPAIRED) else path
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
    """Moves a repaired database into place, if there is one. Safe to repeat after a crash."""
    if os.path.exists(path + _REPAIRED):
        aside = kept_aside(path)[-1]
        for suffix in _SUFFIXES:
            with contextlib.suppress(FileNotFoundError):
                os.rename(path + suffix, os.path.join(aside, os.path.basename(path) + suffix))
        sync(aside, os.path.dirname(path))
        os.rename(path + _REPAIRED, path)
        sync(os.path.dirname(path))


def _rebuild_in_place(path: str, findings: Findings) -> str | None:
    """Rebuilds projections. If more is damaged, changes nothing and returns what it is."""
    with closing(Database(path)) as database:
        try:
            if damaged := next(malformed_documents(database), None):
                raise DamageError(f"a row of the table {damaged[0]} cannot be read")
            if missing_events(database):
                raise DamageError("events are missing, or cannot be read")
            _replay(database, findings, salvaged=False, purged=bool(database.meta("purged_id")))
        except DamageError as error:
            return str(error)
        except (*MALFORMED, sqlite3.Error) as error:
            if not is_malformed(error):
                raise
            return f"the database holds what cannot be read: {error!r}"
        if findings.counts:
            database.commit()
    return None


def _replay(database: Database, findings: Findings, salvaged: bool, purged: bool) -> set[str]:
    """Raises DamageError unless every job is sound. Returns the tables that it has checked."""
    database.commit()
    database.read("PRAGMA temp_store = FILE")
    replay = Replay(database, findings, salvaged, time.time())
    ranks = {rank for (rank,) in database.read("SELECT rank FROM nodes")}
    prefetched = prefetched_jobs(database)
    for records in read_records(database, newest_first=True):
        jobs = [job for record in records if (job := record.sound_job())]
        if len(jobs) < len(records):
            raise DamageError("the events or the jobspec of a job are not whole")
        if any(job.running and not ranks.issuperset(job.current.on_rank) for job in jobs):
            raise DamageError("a job runs on a node that is not on record")
        prefetched.difference_update(job.id for job in jobs if job.state in (DEPEND, SCHED))
        replay.add(jobs)
        findings.jobs += len(jobs)
    if prefetched:
        raise DamageError("a job that is on record as prefetched is not pending")
    return replay.finish(purged)


def _replace(path: str, seen: Inspection, findings: Findings) -> None:
    draft = path + _DRAFT
    _remove(draft)
    try:
        incomplete = salvage(path, seen, draft)
        with closing(Database(draft)) as database:
            _repair_salvaged(database, findings, seen, incomplete)
        findings.kept_in = _write_report(path, findings)
        sync(draft)
        os.rename(draft, path + _REPAIRED)
    finally:
        _remove(draft)
    sync(os.path.dirname(path))
    finish_replacing(path)


def _repair_salvaged(
    database: Database, findings: Findings, seen: Inspection, incomplete: set[str]
) -> None:
    database.read("PRAGMA journal_mode = OFF")  # after a crash, the draft is discarded anyway
    database.read("PRAGMA temp_store = FILE")
    for table, key, value in list(malformed_documents(database)):
        database.write(f"DELETE FROM {table} WHERE {key} = ?", (value,))
        incomplete.add(table)
    purged_id = database.meta("purged_id", 0)
    last_id = max([purged_id, seen.mark.last_id if seen.mark else 0, *job_ids(database)[-1:]])
    report_lost_rows(findings, incomplete & LOST_WITH.keys())
    JobRepair(database, findings, seen, incomplete, time.time()).run()
    if findings.has_losses or "meta" in incomplete:
        database.set_meta("purged_id", last_id)  # so that no id is issued twice
    checked = _replay(database, findings, True, purged=bool(purged_id or "meta" in incomplete))
    report_lost_rows(findings, incomplete - checked - LOST_WITH.keys())
    database.commit()


def _write_report(path: str, findings: Findings) -> str:
    """Returns its new directory, whose name sorts last even if the clock has gone back."""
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
