"""Who runs on a state directory, when, and who may read it."""

import json
import os
import signal
import stat
from pathlib import Path

from support.harness import await_lines, is_gone, wait_for_exit


def test_shutdown_cancels_running_jobs_and_reading_resumes_nothing(hr):
    hr.start("--test-size=1", "--test-cores=1")
    running, pending = hr.sh("echo $$; exec sleep 999"), hr.sh("touch ran")
    pids = int(await_lines(running)[0]), hr.agent_pid(), hr.instance.uptime()["pid"]
    hr("shutdown")
    assert all(map(is_gone, pids))
    journal = hr("journal").stdout
    assert hr("jobs", "-ano", "{status}").stdout.split() == ["SCHED", "CANCELED"]
    for command in (["last"], ["eventlog", pending.id], ["info", pending.id, "jobspec"]):
        hr("job", *command)
    assert hr.json("uptime", "--json")["agents"] == []
    assert "headrace start" in hr.refusal("job", "status", pending.id)
    assert "headrace start" in hr.refusal("queue", "drain")
    assert hr("journal").stdout == journal
    assert not (hr.cwd / "ran").exists()
    hr.start()
    assert pending.wait().nodelist == "node0"
    assert (hr.cwd / "ran").exists()


def test_after_shutdown_a_pending_job_can_be_canceled_and_a_submit_resumes_the_rest(hr):
    hr.start("--test-size=1", "--test-cores=1")
    await_lines(hr.sh("echo; exec sleep 999"))
    unwanted, wanted = hr.sh("touch unwanted"), hr.sh("true")
    hr("shutdown")
    hr("cancel", unwanted.id)
    assert hr.info(wanted.id)["state"] == "SCHED"
    hr("run", "true")
    assert wanted.info().success
    assert not (hr.cwd / "unwanted").exists()


def test_a_pending_job_that_no_longer_fits_fails_at_the_next_start(hr):
    hr.start("--test-size=2", "--test-cores=1")
    await_lines(hr.sh("echo; exec sleep 999"))
    wide, narrow = hr.sh("true", nodes=2), hr.sh("true")
    hr("shutdown")
    hr.start("--test-size=1", "--test-cores=1")
    assert [info.result for info in hr.instance.wait([wide, narrow])] == ["FAILED", "COMPLETED"]


def test_commands_that_wait_are_told_of_a_shutdown(hr):
    held = hr.sh("true", urgency="hold")
    follower = hr.spawn("job", "eventlog", "--follow", held.id)
    follower.stdout.readline()
    hr("shutdown")
    assert "shut down" in follower.communicate()[1]
    assert follower.returncode == 1


def test_sigterm_shuts_the_manager_down(hr):
    job = hr.sh("echo; exec sleep 999")
    await_lines(job)
    os.kill(manager := hr.instance.uptime()["pid"], signal.SIGTERM)
    wait_for_exit(manager)
    assert hr.info(job.id)["result"] == "CANCELED"


def test_of_two_starts_at_once_one_is_refused(hr):
    starts = [hr.spawn("start", "--state", hr.state, "--detach") for _ in range(2)]
    won, lost = sorted((start.wait(), *start.communicate()) for start in starts)
    assert won == (0, f"{hr.instance.uri}\n", "")
    assert lost[0] == 1
    assert "already running" in lost[2]


def test_of_many_starts_at_once_after_a_crash_one_takes_over_and_the_rest_change_nothing(hr):
    hr.start("--test-size=1", "--test-cores=1")
    gate = hr.gate()
    jobs = [hr.sh(f"echo; {gate.wait}"), *(hr.sh(f"echo {n} >> ran") for n in range(3))]
    await_lines(jobs[0])
    hr.kill_manager()
    starts = {}
    for depth in range(101, 106):
        (config := hr.root / f"{depth}.toml").write_text(f"scheduler.queue-depth = {depth}")
        starts[depth] = hr.spawn("start", "--state", hr.state, "--detach", "--config-path", config)
    (winner,) = (depth for depth, start in starts.items() if start.wait() == 0)
    del starts[winner]
    refusal = f"(pid {hr.instance.uptime()['pid']}) is already running"
    assert all(refusal in start.stderr.read() for start in starts.values())
    saved = json.loads((hr.state / "settings.json").read_text())
    assert saved["config"] == {"scheduler": {"queue-depth": winner}}
    gate.open()
    assert all(info.success for info in hr.instance.wait(jobs))
    assert (hr.cwd / "ran").read_text() == "0\n1\n2\n"


def test_first_commands_at_once_share_one_instance(hr):
    runs = [hr.spawn("run", "printenv", "HEADRACE_URI") for _ in range(4)]
    assert {run.communicate() for run in runs} == {(f"{hr.instance.uri}\n", "")}


def test_a_manager_started_on_demand_leaves_when_idle_but_not_before(hr):
    hr.start(config='[manager]\nleave-after = "0.5s"')
    hr("shutdown")
    gate = hr.gate()
    job = hr.submit("sh", "-c", gate.wait)
    uptime = hr.json("uptime", "--json")
    assert not wait_for_exit(uptime["pid"], timeout=1)
    gate.open()
    for process in (uptime, *uptime["agents"]):
        assert wait_for_exit(process["pid"], timeout=60)
    hr("job", "status", job)
    assert hr("run", "echo", "again").stdout == "again\n"


def test_a_manager_started_on_purpose_stays_when_idle(hr):
    hr.start(config='[manager]\nleave-after = "0.1s"')
    assert not wait_for_exit(hr.json("uptime", "--json")["pid"], timeout=0.5)


def test_state_in_use_on_another_host_is_refused_until_its_record_is_stale(hr):
    hr.start()
    hr("shutdown")
    record = hr.state / "owner.json"
    elsewhere = json.dumps(json.loads(record.read_text()) | {"host": "login7", "ended": None})
    record.write_text(elsewhere)
    for command in (["jobs"], ["run", "true"], ["shutdown"], ["start", "--detach"]):
        assert "login7" in hr.refusal(*command)
    assert record.read_text() == elsewhere
    os.utime(record, (0, 0))
    hr("run", "true")


def test_state_and_socket_are_the_owners_alone_under_any_umask(hr):
    hr.state.mkdir()
    hr.state.chmod(0o777)
    hr("run", "echo", "secret", prefix=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    socket = Path(hr.instance.uri.removeprefix("local://"))
    assert stat.S_ISSOCK(socket.stat().st_mode)
    for directory in (hr.state, socket.parent):
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert directory.stat().st_uid == os.geteuid()
    hr("shutdown")
    assert not socket.parent.exists()


def test_unusable_state_is_named_and_left_as_it_is(hr):
    hr.state.write_text("a file")
    assert str(hr.state) in hr.refusal("jobs")
    hr.state.unlink()
    hr.state.mkdir()
    (database := hr.state / "headrace.db").write_text("no database" * 100)
    assert str(hr.state) in hr.refusal("run", "true")
    assert database.read_text() == "no database" * 100


def test_a_directory_with_other_files_keeps_its_mode_and_the_state_is_still_private(hr):
    hr.state.mkdir()
    hr.state.chmod(0o755)
    (hr.state / "notes").touch()
    hr.start()("run", "echo", "secret")
    assert hr.state.stat().st_mode & 0o777 == 0o755
    open_to_others = [path.name for path in hr.state.iterdir() if path.stat().st_mode & 0o077]
    assert open_to_others in ([], ["notes"])
