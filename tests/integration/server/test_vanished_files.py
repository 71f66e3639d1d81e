"""Files of a live instance are removed, moved or replaced."""

import shutil
from pathlib import Path

import pytest

from support.harness import await_lines, kill_and_wait, wait_for_exit
from support.observing import await_condition


def start_with_a_job(hr):
    """Returns the job, and the pids of the manager, the agent and the task."""
    hr.start("--test-size=1", "--test-cores=1")
    job = hr.sh("echo $$; exec sleep 999")
    return job, (hr.instance.uptime()["pid"], hr.agent_pid(), int(*await_lines(job)))


def runtime_dir(hr):
    return Path(hr.instance.uri.removeprefix("local://")).parent


def test_a_shutdown_works_without_the_runtime_directory(hr):
    job, pids = start_with_a_job(hr)
    shutil.rmtree(runtime_dir(hr))
    assert hr("shutdown").stderr == ""
    assert all(map(wait_for_exit, pids))
    assert job.info().result == "CANCELED"


def test_both_sockets_and_the_link_to_the_state_are_made_anew(hr):
    job, (manager, agent, _) = start_with_a_job(hr)
    directory, by_uri = runtime_dir(hr), {"HEADRACE_URI": hr.instance.uri}
    before = {path.name: path.lstat().st_mode for path in (directory, *directory.iterdir())}
    shutil.rmtree(directory)
    assert hr.json("uptime", "--json")["pid"] == manager
    assert {p.name: p.lstat().st_mode for p in (directory, *directory.iterdir())} == before
    kill_and_wait(agent)
    assert "node failure" in job.wait().exception.note  # as its successor has said
    hr.kill_manager()
    assert hr("run", "echo", "fine", env=by_uri).stdout == "fine\n"


@pytest.mark.parametrize("name", ["owner.json", "manager.lock"])
def test_a_removed_lock_or_record_comes_back(hr, name):
    _, (manager, *_) = start_with_a_job(hr)
    (hr.state / name).unlink()
    await_condition((hr.state / name).exists)
    assert f"(pid {manager}) is already running" in hr.refusal("start", "--detach")


@pytest.mark.parametrize("successor", [True, False])
def test_a_moved_state_stops_its_manager_and_keeps_its_jobs(hr, successor):
    job, pids = start_with_a_job(hr)
    pending, directory = hr.sh("echo ran"), runtime_dir(hr)
    follower = hr.spawn("job", "eventlog", "--follow", pending.id)
    follower.stdout.readline()
    hr.state.rename(old := hr.root / "old")
    if successor:
        gate = hr.gate()
        newcomer = hr.submit("sh", "-c", gate.wait)
    assert all(map(wait_for_exit, pids))
    assert "was moved" in follower.communicate()[1]
    assert not directory.exists()
    if successor:
        assert hr("jobs", "-ano", "{name}").stdout == "sh\n"
        hr.kill_manager()
        gate.open()
        hr("job", "status", newcomer)
        hr("shutdown")
        hr("check")
        shutil.rmtree(hr.state)
    assert not hr.state.exists()
    old.rename(hr.state)
    hr("check")
    assert "was moved" in hr("why", job.id).stdout
    assert hr("job", "attach", pending.id).stdout == "ran\n"


@pytest.mark.parametrize("whole", [True, False], ids=["the directory", "the database"])
def test_a_backup_that_is_moved_into_place_takes_over(hr, whole):
    hr("run", "--job-name=early", "true")
    hr("backup", copy := hr.root / "copy")
    manager, agent = hr.instance.uptime()["pid"], hr.agent_pid()
    hr("run", "--job-name=late", "true")
    if whole:
        shutil.rmtree(hr.state)
        copy.rename(hr.state)
    else:
        (copy / "headrace.db").rename(hr.state / "headrace.db")
    assert hr("jobs", "-ano", "{name}").stdout == "early\n"
    assert wait_for_exit(manager) and wait_for_exit(agent)
    hr("run", "true")


@pytest.mark.parametrize("manager_lives", [True, False])
def test_a_deleted_state_leaves_no_process(hr, manager_lives):
    _, pids = start_with_a_job(hr)
    directory = runtime_dir(hr)
    if not manager_lives:
        hr.kill_manager()
    shutil.rmtree(hr.state)
    assert hr("run", "echo", "anew").stdout == "anew\n"
    assert all(map(wait_for_exit, pids))
    shutil.rmtree(directory, ignore_errors=True)


def test_commits_outlast_a_crash_though_the_wal_was_removed(hr):
    before = hr.submit("--urgency=hold", "true")
    (hr.state / "headrace.db-wal").unlink()
    await_condition(lambda: "WAL was removed" in (hr.state / "headrace.log").read_text())
    after = hr.submit("--urgency=hold", "true")
    hr.kill_manager()
    assert hr("check").stdout == "checked 2 jobs: nothing is wrong\n"
    assert [hr.info(job)["state"] for job in (before, after)] == ["SCHED", "SCHED"]
