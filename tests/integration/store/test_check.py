"""`check`, and what a manager does about damage, on real processes."""

import json
import os
import signal

import pytest

from headrace.store import schema
from headrace.store.database import Database

from support.damage import PAGE, cut, files_in, pages_of, sql, zero
from support.harness import await_lines, is_gone, kill_and_wait, wait_for_exit


def stopped_with_history(hr, jobs=60):
    hr.start("--test-size=1", "--test-cores=4")
    hr("submit", f"--cc=1-{jobs}", "--wait", "--job-name=old", "echo", "kept")
    held = hr.submit("--urgency=hold", "true")
    hr("shutdown")
    return hr.state / "headrace.db", held


def statuses(hr):
    return hr("jobs", "-a", "-n", "-o", "{status}").stdout.split()


def test_check_refuses_while_a_manager_runs_and_where_there_is_no_state(hr):
    assert "there is no state in" in hr.refusal("check")
    assert not hr.state.exists()
    hr.start()
    assert "is running; stop it with `headrace shutdown`" in hr.refusal("check")
    assert "is running" in hr.refusal("check", "--dry-run", "--state", hr.state)


def test_check_rebuilds_a_listing_and_a_dry_run_changes_nothing(hr):
    database, held = stopped_with_history(hr, jobs=3)
    assert len(statuses(hr)) == 4  # which leaves a manager that only answers
    assert hr("check").stdout == "checked 4 jobs: nothing is wrong\n"
    sql(database, "DELETE FROM jobs WHERE status = 'SCHED'")
    before = files_in(hr.state)
    assert hr("check", "-n", status=3).stdout.splitlines() == [
        f"rebuilt: {held}: its row in the listing was missing",
        "checked 4 jobs: 1 rebuilt; nothing was changed",
    ]
    assert files_in(hr.state) == before
    report = json.loads(hr("check", "--json", status=3).stdout)
    assert [(found["kind"], found["jobid"]) for found in report["findings"]] == [("rebuilt", held)]
    assert (report["jobs"], report["counts"]["rebuilt"], report["kept_in"]) == (4, 1, None)
    hr("check")
    assert hr.info(held)["state"] == "SCHED"


def test_check_salvages_and_says_what_was_lost(hr):
    database, _ = stopped_with_history(hr)
    zero(database, pages_of(database, "events")[0], PAGE)
    damaged = database.read_bytes()
    rehearsed = hr("check", "--dry-run", status=4).stdout
    assert database.read_bytes() == damaged and not list(hr.state.glob("damaged-*"))
    said = hr("check", status=4).stdout
    (aside,) = hr.state.glob("damaged-*")
    assert said.splitlines()[:-2] == rehearsed.splitlines()[:-1]
    assert "part of its eventlog; it stays COMPLETED" in said and f"kept in {aside}" in said
    assert (aside / "headrace.db").read_bytes() == damaged
    assert {path.stat().st_mode & 0o077 for path in hr.state.rglob("*")} == {0}
    assert f"earlier repair is described in {aside}/report.txt" in hr("check").stdout
    assert statuses(hr) == ["SCHED"] + ["COMPLETED"] * 60
    for job in hr.instance.last(None)[1:]:
        assert job.output() == "kept\n" and next(job.resource_history()).nnodes == 1


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: cut(path, 2 * PAGE + 100),
        lambda path: zero(path, -2 * PAGE - 100),
        lambda path: zero(path, 0, PAGE),
    ],
    ids=["cut tail", "zeroed tail", "zeroed head"],
)
def test_a_manager_loads_what_is_intact_and_keeps_the_damage_aside(hr, harm):
    database, held = stopped_with_history(hr)
    harm(database)
    damaged = database.read_bytes()
    warning = hr("start", "--detach").stderr
    (aside,) = hr.state.glob("damaged-*")
    assert "the state was damaged and has been repaired" in warning and str(aside) in warning
    assert (aside / "headrace.db").read_bytes() == damaged
    assert (aside / "report.txt").read_text().startswith("damaged: the database")
    assert statuses(hr).count("COMPLETED") >= 40
    job = hr.instance.submit(["true"])
    assert job.wait().success and job.id > hr.instance.job(held).id
    assert "Traceback" not in (hr.state / "headrace.log").read_text()


@pytest.mark.parametrize("table", ["output", "receipts"], ids=["a read", "a write"])
def test_damage_that_is_met_later_is_repaired_while_jobs_run_on(hr, table):
    database, _ = stopped_with_history(hr, jobs=3)
    (page,) = pages_of(database, table)
    zero(database, page, PAGE)
    hr.start()
    if table == "output":
        gate = hr.gate()
        running = hr.sh(gate.wait)
        running.wait_event("start")
        done = hr("job", "attach", hr.instance.last(3)[-1].id)
        gate.open()
        assert running.wait().success
    else:
        done = hr("run", "true")
    assert "the state was damaged and has been repaired" in done.stderr
    assert statuses(hr) == ["SCHED"] + ["COMPLETED"] * 4
    assert "Traceback" not in (hr.state / "headrace.log").read_text()


def test_an_event_that_cannot_be_read_does_not_stop_a_manager(hr):
    database, held = stopped_with_history(hr, jobs=1)
    sql(database, "UPDATE events SET body = x'5b5b00' WHERE seq = (SELECT max(seq) FROM events)")
    assert "has been repaired" in hr("start", "--detach").stderr
    assert hr.instance.job(held).info().exception.type == "damage"
    assert "Traceback" not in (hr.state / "headrace.log").read_text()


def test_jobs_whose_launches_went_with_the_wal_do_not_run_again(hr):
    hr.start("--test-size=1", "--test-cores=4")
    hr("queue", "stop")
    quick = [hr.sh(f"echo {number} >> ran") for number in range(3)]
    slow = hr.sh("echo slow >> ran; echo $$; exec sleep 1000")
    wal = hr.state / "headrace.db-wal"
    before_the_launches = wal.stat().st_size
    hr("queue", "start")
    hr.instance.wait(quick)
    (pid,) = await_lines(slow)
    forgotten = hr.submit("--urgency=hold", "true")
    hr.kill_manager()
    os.truncate(wal, before_the_launches)

    assert "4 held" in hr("queue", "start").stderr
    wait_for_exit(int(pid))
    later = hr.sh("true")
    assert later.wait().success and later.id > hr.instance.job(forgotten).id
    for job in (*quick, slow):
        assert job.info().urgency == 0 and "may have run" in job.info().memo["damage"]
    assert sorted((hr.cwd / "ran").read_text().split()) == ["0", "1", "2", "slow"]
    quick[0].set_urgency("default")
    assert quick[0].wait().success


def test_check_after_a_crash_leaves_running_jobs_alone(hr):
    gate = hr.gate()
    job = hr.sh(f"echo $$; {gate.wait}")
    (pid,) = await_lines(job)
    hr.kill_manager()
    before = files_in(hr.state, "headrace.db*")
    hr("check", "--dry-run")
    assert files_in(hr.state, "headrace.db*") == before
    assert hr("check").stdout == "checked 1 job: nothing is wrong\n"
    assert not is_gone(int(pid))
    gate.open()
    assert job.wait().success


def test_check_reports_a_damaged_spool_and_settings(hr):
    hr.start()
    hr("run", "true")
    manager, agent = hr.instance.uptime()["pid"], hr.agent_pid()
    os.kill(agent, signal.SIGSTOP)
    kill_and_wait(manager)
    kill_and_wait(agent)
    (segment,) = (hr.state / "spool/0").glob("*.1")
    cut(segment, 3)
    settings = (hr.state / "settings.json").read_text()
    (hr.state / "settings.json").write_text("{")
    said = hr("check", status=3).stdout
    assert f"damaged: {segment} is not whole" in said and "settings.json" in said
    (hr.state / "settings.json").write_text(settings)


@pytest.mark.parametrize("crashed", [False, True], ids=["shut down", "with a WAL"])
def test_newer_state_is_refused_untouched(hr, crashed):
    database, _ = stopped_with_history(hr, jobs=1)
    newer = Database(str(database))
    newer.write(f"PRAGMA user_version = {len(schema.MIGRATIONS) + 1}")
    newer.commit()
    as_killed = files_in(hr.state)
    newer.close()
    if crashed:
        for name in ("headrace.db", "headrace.db-wal"):
            (hr.state / name).write_bytes(as_killed[name])
    # A later version's settings may well have keys that this one does not know.
    (hr.state / "settings.json").write_text('{"of-the-future": 1}')
    before = files_in(hr.state)
    for command in ("start --detach", "jobs", "check", "check --dry-run", "backup copy"):
        assert "upgrade Headrace" in hr.refusal(*command.split()), command
        assert files_in(hr.state) == before, command
    assert not list(hr.cwd.iterdir())
