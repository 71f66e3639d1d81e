import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from headrace.agent.launch.cgroups import Cgroups
from headrace.agent.launch.freezer import Freezer

from support.harness import await_lines, kill_and_wait, wait_for_exit
from support.hosts import OPEN_MPI_ON_THIS_HOST, needs

# A child, and a daemon that has left both its parent and its session. Each prints its pid.
FAMILY = "sleep 999 & echo $!; (setsid sh -c 'echo $$; exec sleep 999' &); echo $$; wait"


def is_stopped(pid):
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        name, frozen = ("freezer.state", "FROZEN") if controllers else ("cgroup.freeze", "1")
        state = Path("/sys/fs/cgroup", controllers, path.lstrip("/"), name)
        if state.exists() and state.read_text().strip() == frozen:
            return True
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def await_all(pids, stopped):
    """The kernel has no event for this."""
    while any(is_stopped(pid) != stopped for pid in pids):
        time.sleep(0.01)


def family(hr, count=3, **options):
    job = hr.sh(FAMILY, **options)
    return job, list(map(int, await_lines(job, count)))


def test_all_processes_on_all_nodes_stop_and_outlast_the_manager_and_can_be_canceled(hr):
    hr.start("--test-size=2", "--test-cores=1")
    job, pids = family(hr, 6, ntasks=2)
    hr("job", "suspend", job.id)
    await_all(pids, stopped=True)
    hr.kill_manager()
    assert hr("run", "-n2", "echo", "hi").stdout == "hi\nhi\n"
    assert all(map(is_stopped, pids)) and hr.info(job.id)["activity"] == "suspended"
    hr("job", "resume", job.id)
    await_all(pids, stopped=False)
    hr("job", "suspend", job.id)
    await_all(pids, stopped=True)
    hr("cancel", job.id)
    assert hr.api().job(job.id).wait().result == "CANCELED"
    assert all(map(wait_for_exit, pids))


def test_they_go_on_if_the_manager_stays_away_and_stop_again_when_it_is_back(hr):
    hr.start("--test-size=1", config="node.lost-after = '3s'")
    job, pids = family(hr)
    job.suspend()
    await_all(pids, stopped=True)
    hr.kill_manager()
    await_all(pids, stopped=False)
    assert hr.info(job.id)["activity"] == "suspended"
    await_all(pids, stopped=True)


def test_a_manager_that_a_job_brought_back_is_neither_stopped_nor_ended_with_it(hr):
    hr.start("--test-size=1", "--test-cores=2")
    gate, bystander = hr.gate(), hr.sh("sleep 999")
    job = hr.sh(f"echo $$; {gate.wait}; headrace uptime --json; exec sleep 999")
    shell = int(await_lines(job)[0])
    job.suspend()  # so that the manager is born in its cgroup
    await_all([shell], stopped=True)
    job.resume()
    await_all([shell], stopped=False)
    hr.kill_manager()
    gate.open()
    while psutil.Process(shell).name() != "sleep":  # any command of ours would start one too
        time.sleep(0.01)
    manager = hr.instance.uptime()["pid"]
    job.suspend()
    await_all([shell], stopped=True)
    await_all([manager], stopped=False)
    job.cancel()
    assert job.wait().result == "CANCELED"
    assert hr.instance.uptime()["pid"] == manager and bystander.info().state == "RUN"


def test_with_a_dead_agent_they_go_on_until_its_successor_kills_them(hr):
    hr.start("--test-size=1")
    job, pids = family(hr)
    job.suspend()
    await_all(pids, stopped=True)
    agent = hr.agent_pid()
    hr.kill_manager()
    kill_and_wait(agent)
    await_all(pids, stopped=False)
    assert hr.api().job(job.id).wait().result == "FAILED" and all(map(wait_for_exit, pids))


def test_a_batch_job_stops_with_its_instance_and_the_limits_within_pause(hr):
    hr.start("--test-size=1", "--test-cores=1")
    gate = hr.gate()
    script = f"headrace run -t 3s sh -c 'echo $$; {gate.wait}'"
    job = hr.instance.job(hr("batch", "-n1", "--output=kvs", "--wrap", script).stdout.strip())
    pids = list(map(int, await_lines(job)))
    job.suspend()
    await_all(pids, stopped=True)
    assert hr.sh("sleep 3").wait().success
    job.resume()
    gate.open()
    assert job.wait().success


@pytest.mark.parametrize("with_cgroup", [False, True])
def test_a_process_that_was_stopped_before_stays_so(with_cgroup):
    group = Cgroups(None).freezer(f"test.{os.getpid()}") if with_cgroup else None
    script = "sleep 999 & echo $!; sleep 999 & echo $!; wait"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, process_group=0) as shell:
        freezer = Freezer(group, b"guard")
        try:
            running, stopped = (int(shell.stdout.readline()) for _ in range(2))
            os.kill(stopped, signal.SIGSTOP)
            await_all([stopped], stopped=True)
            freezer.freeze(lambda: [shell.pid])
            await_all([shell.pid, running], stopped=True)
            assert (psutil.Process(running).status() == psutil.STATUS_STOPPED) == (group is None)
            freezer.thaw()
            await_all([shell.pid, running], stopped=False)
            await_all([stopped], stopped=True)
        finally:
            freezer.thaw()
            os.killpg(shell.pid, signal.SIGKILL)
    assert wait_for_exit(running) and wait_for_exit(stopped)
    freezer.remove()
    assert not (group and group.exists())


@pytest.mark.parametrize(
    "mpicc", [pytest.param(name, marks=needs(name)) for name in ("mpicc.mpich", "mpicc.openmpi")]
)
def test_two_mpi_jobs_that_take_turns_both_give_the_right_answer(hr, mpicc):
    ring, enough = hr.cwd / "ring", hr.cwd / "enough"
    subprocess.run([mpicc, "-o", ring, Path(__file__).with_name("ring.c")], check=True)
    hr.env |= {"UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"} | OPEN_MPI_ON_THIS_HOST
    hr.start("--test-size=2", "--test-cores=1", config="scheduler.time-slice = '0.3s'")
    jobs = [hr.instance.job(hr.submit("-N2", ring, enough)) for _ in range(2)]
    for job in jobs:
        await_lines(job)
    going_since = time.time()
    for job in jobs:
        next(e for e in job.events(follow=True) if e.name == "resume" and e.timestamp > going_since)
    enough.touch()
    for job in jobs:
        assert job.wait().success and await_lines(job, 2) == ["going", "0 wrong"]
