"""A backup is whole and private, and once restored it has nothing to do with the original."""

import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import headrace
from headrace.errors import RefusedError
from headrace.protocol.requests import Backup
from headrace.server.instance import backup
from headrace.server.rpc.access import authorize_guest
from headrace.store.database import Database, connect
from headrace.system.statedir import StateDir

from support.damage import PAGE, files_in, pages_of, query, zero
from support.harness import Sandbox, await_lines, is_gone
from support.observing import await_condition


@pytest.fixture
def restored(tmp_path):
    """Its state directory does not exist until a backup is made to it."""
    (tmp_path / "restored").mkdir()
    sandbox = Sandbox(tmp_path / "restored")
    yield sandbox
    sandbox.close()


def test_a_restored_copy_runs_beside_the_original(hr, restored):
    hr.start("--test-size=1", "--test-cores=2", config="provider.listen = '127.0.0.1'")
    done = hr.sh("echo kept")
    done.wait()
    gate = hr.gate()
    once = hr.sh(f"echo $$; {gate.wait}")
    retried = hr.sh("echo $$; [ -e again ] || exec sleep 1000", retries=1)
    pids = [int(*await_lines(job)) for job in (once, retried)]
    pending = hr.sh("echo ran")
    agent = hr.agent_pid()
    assert hr("backup", restored.state).stderr == ""
    assert set(files_in(restored.state)) == {"headrace.db", "settings.json", "owner.json"}
    assert {p.stat().st_mode & 0o077 for p in (restored.state, *restored.state.iterdir())} == {0}
    assert restored("check").stdout == "checked 4 jobs: nothing is wrong\n"
    assert restored.info(pending.id)["state"] == "SCHED"  # a look at it starts nothing
    restored("queue", "stop")

    (hr.cwd / "again").touch()
    copy = restored.start().instance
    assert copy.job(pending.id).info().state == "SCHED"
    restored("queue", "start")
    assert copy.job(done.id).output() == "kept\n"
    assert "restored from a backup" in copy.job(once.id).wait().exception.note
    assert (copy.job(retried.id).wait().success, copy.job(retried.id).info().attempt) == (True, 2)
    assert copy.job(pending.id).wait().success
    tickets = [json.loads((each.state / "ticket.json").read_text()) for each in (hr, restored)]
    assert all(tickets[0][key] != tickets[1][key] for key in ("port", "manager_key", "secret_key"))
    assert copy.uri != hr.instance.uri
    restored("shutdown")

    assert not any(map(is_gone, pids)) and hr.agent_pid() == agent
    gate.open()
    assert once.wait().success and pending.wait().success


def test_prefetched_jobs_count_as_started(hr, restored):
    hr.start("--test-size=1", "--test-cores=1")
    agent = hr.agent_pid()
    for attempt in range(20):  # a line forms only while jobs are quick
        jobs = hr.instance.submit_many([headrace.Jobspec.from_command(["true"])] * 400)
        jobs[20].wait()
        os.kill(agent, signal.SIGSTOP)
        hr.instance.backup(copy := hr.root / f"copy{attempt}")
        os.kill(agent, signal.SIGCONT)
        hr.instance.cancel_all()
        if line := query(copy / "headrace.db", "SELECT in_line FROM nodes")[0][0]:
            break
    copy.rename(restored.state)
    for info in restored.start().instance.wait(json.loads(line)):
        assert "may have started there" in info.exception.note


def test_backups_amid_submits_have_every_job_that_was_acknowledged(hr):
    hr.start()
    acknowledged, stop = [hr.instance.submit(["true"]).id], threading.Event()

    def submit():
        while not stop.is_set():
            acknowledged.append(hr.instance.submit(["true"]).id)

    wanted = {}
    with ThreadPoolExecutor(1) as pool:
        submitting = pool.submit(submit)
        try:
            for number in range(4):
                wanted[hr.root / str(number)] = set(acknowledged)
                hr.instance.backup(hr.root / str(number))
        finally:
            stop.set()
        submitting.result()
    for copy, ids in wanted.items():
        hr("check", "--state", copy)
        assert ids <= {job for (job,) in query(copy / "headrace.db", "SELECT id FROM jobs")}


def test_commits_go_on_during_a_backup_and_stay_out_of_it(tmp_path, monkeypatch):
    state = StateDir(tmp_path / "state")
    state.create()
    with closing(Database(state.database)) as database, closing(connect(state.database)) as reader:
        database.set_meta("count", 0)
        database.commit()

        def commit_meanwhile(fd):
            database.set_meta("count", database.meta("count") + 1)
            database.commit()

        monkeypatch.setattr(backup, "_STEP_PAGES", 5)
        monkeypatch.setattr(backup.os, "fdatasync", commit_meanwhile)
        reader.execute("BEGIN")
        backup.write_backup(reader, state, str(tmp_path / "copy"))
        assert database.meta("count") > 3
    copy = tmp_path / "copy/headrace.db"
    assert query(copy, "SELECT value FROM meta WHERE key = 'count'") == [(0,)]


@pytest.mark.parametrize("stop", [lambda hr: hr("shutdown"), Sandbox.kill_manager])
def test_a_stopped_instance_is_copied_untouched(hr, restored, stop):
    hr.start()
    job = hr.submit("--urgency=hold", "echo", "ran")
    stop(hr)
    before = files_in(hr.state, "headrace.db*")
    hr("backup", "--state", hr.state, restored.state, env={"HEADRACE_STATE": "/nonexistent"})
    assert files_in(hr.state, "headrace.db*") == before
    restored.start()("job", "urgency", job, "default")
    assert restored("job", "attach", job).stdout == "ran\n"


def test_the_backup_of_a_temporary_instance_stays(hr, restored):
    with headrace.start() as instance:
        job = instance.submit(["true"]).wait()
        instance.backup(restored.state)
    assert restored.instance.submit(["true"]).wait().id > job.id
    restored("shutdown")
    assert restored.instance.job(job.id).info().success


def test_nested_instances_come_along_without_their_keys(hr, restored):
    hr.start("--test-size=1", "--test-cores=2")
    ended = hr("batch", "-n1", "--wrap", "headrace", "run", "echo", "inner").stdout.strip()
    hr("job", "status", ended)
    running = hr("alloc", "-n1", "--bg").stdout.strip()
    with hr.instance.nested(running) as inner:
        sleeper = inner.submit(["sh", "-c", "echo $$; exec sleep 1000"])
        (pid,) = await_lines(sleeper)
        assert hr("backup", hr.root / "elsewhere").stderr == ""
        shutil.move(hr.root / "elsewhere", restored.state)
        copied = b"".join(filter(None, files_in(restored.state).values()))
        for keys in hr.state.glob("nested/*/keys.json"):
            assert not any(k.encode() in copied for k in json.loads(keys.read_text()).values())

        copy = restored.start().instance
        assert copy.job(running).wait().result == "FAILED"
        for job, status in ((ended, "COMPLETED"), (running, "FAILED")):
            with copy.nested(job) as history:
                assert history.uptime()["state_dir"].startswith(str(restored.state))
                assert history.last()[0].wait().status == status
        assert not is_gone(int(pid)) and sleeper.info().state == "RUN"


def test_a_slurm_instance_gets_a_job_name_of_its_own(hr, restored):
    hr.start()
    noted = {"job": "17", "name": "headrace-original", "settings": {}, "memory": {}}
    (hr.state / "slurm.json").write_text(json.dumps(noted))
    hr("backup", restored.state)
    copied = json.loads((restored.state / "slurm.json").read_text())
    assert copied["job"] is None and copied["name"] != noted["name"]


def test_a_refused_backup_leaves_nothing(hr):
    assert "there is no state" in hr.refusal("backup", "copy")
    hr.start()
    (hr.cwd / "file").touch()
    assert "exists; name a new directory" in hr.refusal("backup", "file")
    assert "within the state directory" in hr.refusal("backup", hr.state / "nested/1.1")
    assert "cannot back up to" in hr.refusal("backup", "file/copy")
    hr("run", "echo", "output")
    hr("shutdown")
    database = hr.state / "headrace.db"
    zero(database, pages_of(database, "output")[0], PAGE)
    assert "run `headrace check` first" in hr.refusal("backup", "copy")
    assert os.listdir(hr.cwd) == ["file"]


def test_only_the_owner_may_ask_for_one():
    with pytest.raises(RefusedError, match="only the instance's owner may"):
        authorize_guest(None, os.geteuid() + 1, Backup(destination="/anywhere"))


@pytest.mark.parametrize("then", [["jobs"], ["check"], ["backup", "other"]], ids=" ".join)
def test_the_draft_of_a_killed_backup_is_removed(hr, then):
    hr.start()
    (settings := hr.state / "settings.json").rename(hr.root / "settings.json")
    os.mkfifo(settings)  # at which the backup waits, with its database copied
    command = hr.spawn("backup", "copy")
    await_condition(lambda: list(hr.cwd.glob(".copy.*/headrace.db")))
    command.kill()
    hr.kill_manager()
    (hr.root / "settings.json").rename(settings)
    hr(*then)
    assert [path.name for path in hr.cwd.iterdir()] == then[1:]
    assert not list(hr.state.glob("unfinished-backup*"))
