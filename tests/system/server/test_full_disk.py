"""The state on a small file system of its own, which really fills."""

import os
import shutil
import signal
import subprocess
import time

import pytest

import headrace
from headrace.store.database import Database

from support.harness import await_lines, is_gone, kill_and_wait, wait_for_exit
from support.hosts import needs
from support.observing import await_condition, check_not_spinning

pytestmark = needs("mount", root=True)


class Disk:
    def __init__(self, path):
        self._filler = path / "filler"

    def fill(self, leave=0):
        with open(self._filler, "ab", buffering=0) as file:
            with pytest.raises(OSError, match="No space"):
                while True:
                    file.write(bytes(2**20))
            file.truncate(file.tell() - leave)

    def free(self):
        self._filler.unlink(missing_ok=True)


@pytest.fixture
def disk(hr):
    hr.state.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "none", hr.state], check=True
    )
    try:
        yield (disk := Disk(hr.state))
        disk.free()
        hr("shutdown")
        assert "Traceback" not in (hr.state / "headrace.log").read_text()
        assert list(hr.state.rglob("*.damaged")) == []
    finally:
        subprocess.run(["umount", "--lazy", hr.state], check=True)


def says_full(hr, message):
    return str(hr.state) in message and ("is full" in message or "No space" in message)


def ran(hr):
    return sorted(map(int, (hr.cwd / "ran").read_text().split()))


def noting(number):
    return headrace.Jobspec.from_command(["sh", "-c", "echo $0 >> ran; echo $0", str(number)])


@pytest.mark.parametrize("nodes", [1, 2])
def test_it_fills_during_submits_and_then_space_returns(hr, disk, nodes):
    hr.start(f"--test-size={nodes}", "--test-cores=2")
    before, taken, refused = hr.instance.uptime(), {}, 0
    numbers = iter(range(10**6))
    for _ in range(2):
        disk.fill(leave=2**20)
        while refused < 5:
            batch = [next(numbers) for _ in range(20)]
            try:
                taken |= zip(batch, hr.instance.submit_many(map(noting, batch)), strict=True)
            except headrace.StateError as error:
                assert says_full(hr, str(error))
                refused += 1
        assert hr.instance.last(None) == [*taken.values()][::-1]
        disk.free()
        assert all(info.success for info in hr.instance.wait(taken.values()))
        refused = 0
    assert ran(hr) == [*taken]
    assert [job.output() for job in taken.values()] == [f"{number}\n" for number in taken]
    assert hr.instance.uptime()["pid"] == before["pid"]
    await_condition(lambda: len(hr.instance.uptime()["agents"]) == nodes)
    assert hr.instance.uptime() == before


def test_a_bulk_submit_prints_the_ids_of_just_those_that_were_taken(hr, disk):
    hr.start()
    disk.fill(leave=3 * 2**20)
    done = hr("submit", "--cc=1-100000", "--urgency=hold", "true", status=1)
    assert says_full(hr, done.stderr)
    hr.kill_manager()
    disk.free()
    assert list(map(hr.instance.job, done.stdout.split())) == hr.instance.last(None)[::-1] != []


@pytest.mark.parametrize("manager_dies", [False, True])
def test_what_jobs_print_meanwhile_is_kept(hr, disk, manager_dies):
    hr.start("--test-size=1", "--test-cores=2")
    gate = hr.gate()
    job = hr.sh(f"echo $$; {gate.wait}; seq 300000; exit 4")
    (pid,) = await_lines(job)
    disk.fill()
    gate.open()
    wait_for_exit(int(pid))
    if manager_dies:
        hr.kill_manager()
    assert hr("jobs", "-no", "{state}").stdout == "RUN\n"
    disk.free()
    assert job.wait().returncode == 4
    assert job.output().split() == [pid, *map(str, range(1, 300001))]


def test_a_commit_is_not_called_failed_for_the_checkpoint_after_it(hr, disk):
    hr.start()("shutdown")
    database = Database(str(hr.state / "headrace.db"))
    database.set_meta("large", bytes(2**20))
    database.commit()
    disk.fill(leave=2**16)
    database.set_meta("small", 1)
    database.checkpoint_wanted = True  # as after a purge
    database.commit()
    assert database.meta("small") == 1
    database.close()


def test_time_limits_still_fire(hr, disk):
    job = hr.sh("echo $$; exec sleep 999")
    (pid,) = await_lines(job)
    job.update(duration="3s")
    disk.fill()
    wait_for_exit(int(pid))
    disk.free()
    assert job.wait().result == "TIMEOUT"


@pytest.mark.parametrize("end", ["manager_killed", "both_killed", "shut_down"])
def test_a_manager_starts_on_it_and_answers_questions(hr, disk, end):
    hr.start("--test-size=1", "--test-cores=1")
    gate = hr.gate()
    running = hr.sh(f"echo $$; {gate.wait}")
    pid, agent = int(await_lines(running)[0]), hr.agent_pid()
    pending = hr.instance.submit_many(map(noting, range(5)))
    if end == "shut_down":
        hr("shutdown")
    else:
        hr.kill_manager()
    if end == "both_killed":
        kill_and_wait(agent)
    disk.fill()
    assert hr("jobs", "-no", "{state}").stdout.split()[:5] == ["SCHED"] * 5
    assert says_full(hr, hr.refusal("submit", "true"))
    if end == "both_killed":
        wait_for_exit(pid)
    check_not_spinning(hr.instance.uptime()["pid"])
    disk.free()
    if end == "manager_killed":
        gate.open()
    assert all(info.success for info in hr.instance.wait(pending))
    assert running.wait().success == (end == "manager_killed")
    assert ran(hr) == [*range(5)]
    assert is_gone(pid)


@pytest.mark.parametrize("leave", [0, 2**12, 2**14, 2**16])
def test_a_first_start_is_refused_and_works_once_there_is_space(hr, disk, leave):
    disk.fill(leave)
    assert says_full(hr, hr.refusal("run", "true"))
    disk.free()
    assert hr("run", "echo", "fine").stdout == "fine\n"


def test_work_that_falls_due_meanwhile_waits_without_spinning(hr, disk):
    job = hr.sh("true", begin_time=(due := time.time() + 2))
    disk.fill()
    await_condition(lambda: time.time() > due)
    check_not_spinning(hr.instance.uptime()["pid"])
    disk.free()
    assert job.wait().success


@pytest.mark.parametrize("how", ["command", "signal"])
def test_a_shutdown_works_and_so_does_a_purge_after_it(hr, disk, how):
    job, manager = hr.sh("echo; exec sleep 999"), hr.instance.uptime()["pid"]
    await_lines(job)
    disk.fill()
    hr("shutdown") if how == "command" else os.kill(manager, signal.SIGTERM)
    wait_for_exit(manager)
    assert job.info().result == "CANCELED"
    hr("shutdown")
    disk.fill()
    hr("job", "purge", "--force", "--num-limit=0")
    assert hr.instance.last(None) == []


def test_a_job_that_prints_without_end_leaves_space_for_the_others(hr, disk):
    hr.start("--test-size=1", "--test-cores=2")
    flood = hr.sh("exec yes")
    flood.wait_event("memo")
    assert "output was dropped" in hr("why", flood.id).stdout
    assert hr("run", "echo", "bystander").stdout == "bystander\n"
    hr("cancel", flood.id)
    assert flood.wait().result == "CANCELED"
    assert "output was dropped" in hr("why", flood.id).stdout
    assert flood.output().startswith("y\n" * 2**20)
    assert "output is dropped from here on" in flood.output("stderr")
    assert "cannot write to" not in (hr.state / "headrace.log").read_text()
    hr("job", "purge", "--force", flood.id)
    assert len(hr("run", "head", "-c3000000", "/dev/zero").stdout) == 3000000


def test_following_the_advice_leads_out_though_nobody_else_frees_space(hr, disk):
    hr.start("--test-size=1", "--test-cores=1")
    hr.sh("head -c 20000000 /dev/zero").wait()
    gate = hr.gate()
    flood, waiting = hr.sh(f"echo; {gate.wait}; exec yes"), hr.sh("echo ran")
    await_lines(flood)
    hr.instance.submit(["true"]).cancel()
    disk.fill()
    gate.open()
    while not (refused := hr("submit", "--cc=1-5000", "--urgency=0", "true", status=None).stderr):
        pass  # the WAL may have had some space left
    assert "`headrace cancel` and `headrace job purge`" in refused
    hr("cancel", flood.id)
    assert flood.wait().result == "CANCELED"
    assert "the state's disk is full" in hr("why", waiting.id).stdout
    assert says_full(hr, hr.refusal("submit", "true"))
    hr("job", "purge", "--force", "--num-limit=0")
    assert waiting.wait().success
    assert hr("run", "echo", "fine").stdout == "fine\n"


def test_without_a_manager_the_spool_stops_short_of_the_last_space(hr, disk):
    gate = hr.gate()
    flood = hr.sh(f"echo; {gate.wait}; exec yes")
    await_lines(flood)
    hr.kill_manager()
    gate.open()
    await_condition(lambda: "nearly full" in (hr.state / "headrace.log").read_text())
    assert shutil.disk_usage(hr.state).free > 2**23
    hr("cancel", flood.id)
    assert flood.wait().result == "CANCELED"
