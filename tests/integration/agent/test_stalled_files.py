"""A job that waits on a file holds up no other, says so, and can be ended."""

import os
import subprocess

import psutil
import pytest

from support.harness import await_lines
from support.hosts import needs
from support.observing import await_condition

SHORT_GRACE = '[node]\nkill-grace = "0.2s"\n'

needs_fuse = needs("unshare", "nsenter", "mount", root=True)


def await_stall(job, activity):
    await_condition(lambda: activity in job.why())


@pytest.fixture
def idle_reader(hr):
    """The reading end of the FIFO named `out`."""
    with open(os.open(hr.gate("out").path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        os.set_blocking(reader.fileno(), True)
        yield reader


@pytest.fixture
def mount(hr):
    """Starts an instance that sees, at `hung`, a file system whose server never answers."""
    (path := hr.cwd / "hung").mkdir()
    options = "fd=3,rootmode=40000,user_id=0,group_id=0"
    script = f"exec 3<>/dev/fuse; mount -i -t fuse -o {options} hung {path} && echo && read line"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **pipes) as server:
        assert server.stdout.readline()
        enter = ["nsenter", "--mount", f"--target={server.pid}"]
        hr.start("--test-size=1", "--test-cores=40", config=SHORT_GRACE, prefix=enter)
        server.path = path
        yield server


def test_an_idle_reader_holds_up_only_its_job_and_loses_nothing(hr, idle_reader):
    hr.start("--test-size=1", "--test-cores=2")
    agent = psutil.Process(hr.agent_pid())
    before = agent.memory_info().rss
    job = hr.instance.job(hr.submit("-l", "--output=out", "seq", "5000000"))
    await_stall(job, f"to write to {hr.cwd}/out")
    assert hr.sh("true").wait().success
    assert agent.memory_info().rss < before + (16 << 20)  # of 54 MB
    hr.kill_manager()
    await_stall(job, "to write to")
    expected = subprocess.check_output("seq 5000000 | sed 's/^/0: /'", shell=True)
    assert idle_reader.read() == expected
    assert job.wait().success


@pytest.mark.parametrize("lines", [20_000, 10**9], ids=["its task has ended", "its task waits"])
def test_a_job_with_an_idle_reader_can_be_canceled(hr, idle_reader, lines):
    hr.start(config=SHORT_GRACE)
    job = hr.instance.job(hr.submit("-l", "--output=out", "seq", lines))
    await_stall(job, "to write to")
    job.cancel()
    assert job.wait().result == "CANCELED"
    assert idle_reader.read().startswith(b"0: 1\n")  # and ends, so its writer is gone


def test_a_reader_that_leaves_fails_the_job(hr, idle_reader):
    job = hr.instance.job(hr.submit("-l", "--output=out", "yes"))
    await_stall(job, "to write to")
    idle_reader.close()
    assert job.wait().exception.note == f"cannot write {hr.cwd}/out: Broken pipe"


@pytest.mark.parametrize("flag", ["--input", "--output"])
def test_a_job_waits_for_the_other_end_of_a_fifo_and_leaves_it_when_canceled(hr, flag):
    hr.start("--test-size=1", "--test-cores=2")
    os.mkfifo(fifo := hr.cwd / "fifo")
    job = hr.instance.job(hr.submit(f"{flag}=fifo", "true"))
    await_stall(job, f"to open {fifo}")
    assert hr.sh("true").wait().success
    job.cancel()
    assert job.wait().result == "CANCELED"
    reader = hr.instance.submit(["cat"], input=fifo)
    hr.instance.submit(["echo", "through"], output=fifo)
    assert reader.wait().success and reader.output() == "through\n"


def test_a_silent_writer_is_enough_for_every_task_to_start(hr):
    hr.start("--test-size=1", "--test-cores=2")
    os.mkfifo(fifo := hr.cwd / "fifo")
    job = hr.sh("echo up; cat", ntasks=2, input=fifo)
    with open(fifo, "w") as writer:
        await_condition(lambda: job.output() == "up\nup\n")
        writer.write("late\n")
    assert job.wait().success and job.output().count("late") == 1


@needs_fuse
def test_each_way_to_meet_a_hung_mount(hr, mount):
    hung = mount.path
    path = f"{hung}:{os.environ['PATH']}"
    (hr.cwd / "log1").symlink_to(hung / "log")  # for the second task
    submit = hr.instance.submit
    jobs = {
        f"enter {hung}/in": submit(["true"], cwd=hung / "in"),
        f"open {hung}/out": submit(["true"], output=f"{hung}/out"),
        f"open {hung}/in": submit(["true"], input=f"{hung}/in"),
        f"make {hung}/tmp": submit(["true"], env={"TMPDIR": f"{hung}/tmp"}),
        f"look for {hung}/true": submit(["true"], env={"PATH": path}),
        f"look for {hung}/made": submit(["true"], makes=f"file://{hung}/made"),
        f"open {hr.cwd}/log1": hr.sh("sleep 999", ntasks=2, output="log{{task.rank}}", cwd=hr.cwd),
    }
    for activity, job in jobs.items():
        await_stall(job, f"to {activity}")
    assert hr.sh("true").wait().success
    for job in jobs.values():
        job.cancel()
    assert {job.wait().result for job in jobs.values()} == {"CANCELED"}


@needs_fuse
def test_an_exec_that_hangs_keeps_nothing_of_other_jobs(hr, mount):
    (script := hr.cwd / "script").write_text(f"#!{mount.path}/sh\n")
    script.chmod(0o755)
    await_lines(reader := hr.sh("echo up; cat"))
    job = hr.instance.job(hr.submit("--rlimit=nofile=888", script))
    await_stall(job, f"to run {script}")
    reader.feed(b"")
    assert reader.wait().success
    assert hr("run", "--rlimit=nofile=777", "sh", "-c", "ulimit -n").stdout == "777\n"
    agent = psutil.Process(hr.agent_pid())
    assert agent.rlimit(psutil.RLIMIT_NOFILE)[0] != 888
    job.cancel()
    assert job.wait().result == "CANCELED"
    await_condition(lambda: not agent.children())


@needs_fuse
def test_many_stalled_jobs_leave_threads_for_others_and_let_the_instance_stop(hr, mount):
    stalled = [hr.sh("true", output=f"{mount.path}/out") for _ in range(36)]
    assert hr.sh("true", output="fine").wait().success
    limited = hr.sh("true", output=f"{mount.path}/out", time_limit=0.1)
    assert limited.wait().result == "TIMEOUT"
    await_stall(stalled[-1], "to open")
    agent = psutil.Process(hr.agent_pid())
    hr("shutdown")
    await_condition(lambda: not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE)


@needs_fuse
def test_a_start_that_was_given_up_runs_nothing_later(hr, mount):
    path = f"{mount.path}:{os.environ['PATH']}"
    canceled, patient = (hr.sh(f"touch {name}", env={"PATH": path}, cwd=hr.cwd) for name in "ab")
    await_stall(canceled, "to look for")
    canceled.cancel()
    canceled.wait()
    mount.stdin.close()  # every call now fails, so the search goes on
    assert patient.wait().success
    assert [(hr.cwd / name).exists() for name in "ab"] == [False, True]


@needs_fuse
def test_logs_of_a_file_that_hangs_say_so_and_hold_up_no_job(hr, mount):
    job = hr.sh("true", output=hr.cwd / "out")
    job.wait()
    (hr.cwd / "out").unlink()
    (hr.cwd / "out").symlink_to(mount.path / "out")
    assert "no answer in 10 s" in hr.refusal("logs", job.id)
    assert "its file system does not answer" in hr.refusal("logs", job.id)
    assert hr.sh("true").wait().success
