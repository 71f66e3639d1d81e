"""Whatever part of the files is damaged: the rest loads, no job runs twice, and ids keep rising."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from headrace.errors import StateError
from headrace.store import schema
from headrace.store.database import Database
from headrace.store.recovery import repair as repair_module
from headrace.store.recovery.inspection import inspect
from headrace.store.recovery.wal import read_wal

from support.damage import (
    FRAME,
    PAGE,
    SEEDS,
    WAL_HEADER,
    History,
    cut,
    files_in,
    pages_of,
    query,
    repaired,
    sql,
    zero,
)

FIRST_ROW = "SELECT min(seq) FROM events WHERE job ="


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    made = History(tmp_path_factory.mktemp("history") / "original")
    yield made
    made.model.close()


def wal_of(path):
    return path.with_name(path.name + "-wal")


def repair_and_resume(history, path):
    """Returns the findings, and each surviving job as the repair left it."""
    findings = repaired(path)
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    assert repaired(path).first == []
    with closing(history.resume(path)) as model:
        jobs = {job_id: job for job_id in history.ids if (job := model.job(job_id))}
        assert findings.has_losses or len(jobs) == len(history.ids)
        for job_id, job in jobs.items():
            if job.result and job.result != history.results[job_id]:
                assert job.fatal.type in ("damage", "dependency")
        assert model.submit() > history.ids[-1]
        model.drain()
        for job in model.core.jobs.values():
            assert job.state == "DEPEND" or "damage" in job.memo
    return findings, jobs


def held(jobs):
    return {job_id for job_id, job in jobs.items() if not (job.urgency or job.result)}


def results(jobs):
    return {job_id: job.result for job_id, job in jobs.items()}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_damage(history, tmp_path, seed):
    random = Random(seed)
    path = random.choice([history.closed, history.crashed])(tmp_path / "state")
    victim = wal_of(path) if wal_of(path).exists() else path
    for _ in range(random.choice([1, 1, 3])):
        size = victim.stat().st_size
        length = random.choice([100, PAGE, 5 * PAGE, random.randrange(1, size // 2 + 2)])
        start = random.randrange(size) // 512 * 512
        match random.randrange(4):
            case 0:
                cut(victim, min(length, size - 1))
            case 1:
                zero(victim, -length)
            case _:
                zero(victim, start, length)
    repair_and_resume(history, path)


@pytest.mark.parametrize(
    "name", ["jobs", "events_of_job", "jobs_by_status", "placements", "counts"]
)
def test_pages_of_projections_and_indexes_cost_no_job_anything(history, tmp_path, name):
    path = history.closed(tmp_path / "state")
    for start in pages_of(path, name):
        zero(path, start, PAGE)
    damaged = files_in(path.parent)
    findings, jobs = repair_and_resume(history, path)
    assert not findings.has_losses and not held(jobs)
    assert results(jobs) == history.results
    aside = files_in(Path(findings.kept_in))
    assert aside.pop("report.txt").startswith(b"damaged: the database is malformed")
    assert aside == damaged


@pytest.mark.parametrize("name", ["events", "jobspecs", "sqlite_schema"])
def test_the_rows_below_a_lost_root_are_found(history, tmp_path, name):
    path = history.closed(tmp_path / "state")
    (root,) = pages_of(path, name, "internal")
    zero(path, root, PAGE)
    findings, jobs = repair_and_resume(history, path)
    assert findings.kept_in and not findings.has_losses
    assert results(jobs) == history.results


def test_rows_that_are_older_than_a_column_are_salvaged(tmp_path):
    path = tmp_path / "state.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        schema.advance(connection, 0, 1)
        connection.execute("INSERT INTO meta VALUES ('purged_id', 1)")
        connection.execute("INSERT INTO nodes VALUES (0, 'host', 4, 0, 'first', 0, NULL)")
        connection.execute("INSERT INTO usage VALUES (1, 0, 'app', '', '', 2, 1, 0, 1, 0.5)")
    Database(str(path)).close()
    sound = [query(path, f"SELECT * FROM {table}") for table in ("nodes", "usage")]
    zero(path, pages_of(path, "jobs")[0], PAGE)
    findings = repaired(path)
    assert findings.kept_in and not findings.has_losses
    assert [query(path, f"SELECT * FROM {table}") for table in ("nodes", "usage")] == sound


def test_ended_jobs_keep_their_results_when_their_events_are_lost(history, tmp_path):
    path = history.closed(tmp_path / "state")
    usage = query(path, "SELECT sum(jobs), round(sum(core_seconds)) FROM usage")
    for start in pages_of(path, "events")[:1]:
        zero(path, start, PAGE)
    findings = repaired(path)
    assert "part of its eventlog; it stays COMPLETED" in {found.text for found in findings.first}
    assert query(path, "SELECT sum(jobs), round(sum(core_seconds)) FROM usage") == usage
    _, jobs = repair_and_resume(history, path)
    assert results(jobs) == history.results and not held(jobs)


def test_a_job_whose_launch_is_lost_ends_and_is_not_launched_again(history, tmp_path):
    path = history.closed(tmp_path / "state")
    victim = history.waiting[0]
    sql(
        path,
        f"DELETE FROM events WHERE job = {victim} AND seq > ({FIRST_ROW} {victim});"
        f"DELETE FROM jobs WHERE id = {victim}",
    )
    findings, jobs = repair_and_resume(history, path)
    assert jobs[victim].fatal.type == "damage"
    assert ("ended", victim) in {(finding.kind, finding.job) for finding in findings.first}
    assert held(jobs).isdisjoint(history.pending)


def test_a_pending_job_that_nothing_vouches_for_is_held(history, tmp_path):
    path = history.closed(tmp_path / "state")
    victim = history.waiting[0]
    sql(
        path,
        f"DELETE FROM events WHERE job = {victim} AND seq > ({FIRST_ROW} {victim});"
        f"DELETE FROM jobs WHERE id = {victim}; DELETE FROM exec_events WHERE job = {victim}",
    )
    _, jobs = repair_and_resume(history, path)
    assert victim in held(jobs)
    assert jobs[victim].memo["damage"].endswith("so it may have run; its urgency was 16")


def test_a_producer_whose_jobspec_is_lost_lets_no_consumer_run(history, tmp_path):
    path = history.closed(tmp_path / "state")
    sql(path, f"UPDATE jobspecs SET command = x'00' WHERE job = {history.maker}")
    _, jobs = repair_and_resume(history, path)
    assert jobs[history.maker].fatal.note == "its jobspec was lost"
    assert held(jobs) == {history.user}


def test_one_changed_byte_of_an_environment_is_found(history, tmp_path):
    path = history.closed(tmp_path / "state")
    path.write_bytes(path.read_bytes().replace(b"2" * 3000, b"3" + b"2" * 2999, 1))
    findings, jobs = repair_and_resume(history, path)
    assert [finding.text for finding in findings.first if finding.job] == [
        "its jobspec; its command was app"
    ] * 6
    assert results(jobs) == history.results


@pytest.mark.parametrize(
    "harm", [lambda wal: cut(wal, 150 * FRAME), lambda wal: zero(wal, -150 * FRAME)]
)
def test_a_wal_that_has_lost_its_end_is_noticed(history, tmp_path, harm):
    path = history.crashed(tmp_path / "state")
    harm(wal_of(path))
    damaged = files_in(path.parent)
    assert "events were committed up to" in inspect(str(path)).damage
    assert files_in(path.parent) == damaged
    _, jobs = repair_and_resume(history, path)
    assert held(jobs) == {job_id for job_id, job in jobs.items() if not job.result} != set()


def test_commits_behind_a_bad_frame_are_noticed_and_kept(history, tmp_path):
    path = history.crashed(tmp_path / "state")
    path.with_name("state.db-mark").unlink()
    zero(wal_of(path), WAL_HEADER + 100 * FRAME + 24, PAGE)
    assert "commits behind a damaged one" in inspect(str(path)).damage
    _, jobs = repair_and_resume(history, path)
    assert jobs.keys() == set(history.ids)


@pytest.mark.parametrize("frames_back", [1, 2, 3])
def test_a_torn_last_commit_is_no_damage(history, tmp_path, frames_back):
    """A power cut may leave any of its frames unwritten, and comes before its mark."""
    path = history.crashed(tmp_path / "state")
    path.with_name("state.db-mark").unlink()
    whole = read_wal(str(wal_of(path)))
    zero(wal_of(path), -frames_back * FRAME, FRAME)
    assert read_wal(str(wal_of(path))).offsets != whole.offsets
    assert inspect(str(path)).damage is None
    assert repaired(path).first == []


@pytest.mark.parametrize("step", range(1, 6))
def test_a_repair_that_is_cut_off_is_done_by_the_next(history, tmp_path, monkeypatch, step):
    path = history.crashed(tmp_path / "state")
    zero(wal_of(path), WAL_HEADER + 100 * FRAME + 24, PAGE)
    damaged, renames, rename = files_in(path.parent), iter(range(1, 99)), os.rename

    def rename_or_die(*names):
        if next(renames) == step:
            raise OSError("cut off")
        rename(*names)

    with monkeypatch.context() as patch:
        patch.setattr(repair_module.os, "rename", rename_or_die)
        with pytest.raises(StateError, match="cut off"):
            repaired(path)
    _, jobs = repair_and_resume(history, path)
    assert jobs.keys() == set(history.ids) and held(jobs)
    aside = files_in(max(path.parent.glob("damaged-*")))
    assert aside.pop("report.txt") and aside == damaged
