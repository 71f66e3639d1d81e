"""Against real OpenSSH servers, on a host whose only link is to the manager's."""

import json
import os
import subprocess

import psutil

from support.harness import await_lines, kill_and_wait, wait_for_exit
from support.hosts import Hosts
from support.observing import await_condition
from support.slurm import LoginNode, needs_slurm
from support.sshd import needs_ssh

pytestmark = needs_ssh

LAB = "[providers.lab]\ntype = 'ssh'\npoll = '0.2s'\nback-off = '0.5s'\ncores = 2\n"


def test_a_host_that_is_down_is_named_and_joins_when_it_returns(hr, hosts, make_sshd):
    first, second = make_sshd(hosts, 1, "lab1").start(), make_sshd(hosts, 1, "lab2")
    (first.root / ".bash_profile").write_text("echo Welcome to the lab")
    config = LAB + "hosts = 'lab[1-2]'\nsetup = ['export CUDA_VISIBLE_DEVICES=5']"
    hr.start(config=config, prefix=hosts.on(0))
    script = "cat; echo $CUDA_VISIBLE_DEVICES; headrace jobs -no {nodelist}"
    done = hr("run", "--requires=lab", "-g1", "sh", "-c", script, input="x" * 2_000_000)
    assert done.stdout.removeprefix("x" * 2_000_000) == "5\nlab1\n"
    assert "the instance has 2 at its largest" in hr.refusal("submit", "-N3", "true")

    wide = hr.sh("echo $MASTER_ADDR", nodes=2)
    await_condition(lambda: "provider lab fails: ssh to lab2 failed: ssh: connect" in wide.why())
    second.start()
    assert wide.wait().success and wide.output().split() == [Hosts.ADDRESSES[1]] * 2
    await_condition(lambda: not hr.instance.providers()[0].failing)

    secret = json.loads((hr.state / "ticket.json").read_text())["secret_key"]
    assert not any(secret in " ".join(process.cmdline()) for process in hr.processes())
    listening = subprocess.check_output([*hosts.on(0), "ss", "-Hltn"], text=True).splitlines()
    assert [line.split()[3].partition(":")[0] for line in listening] == ["127.0.0.1"]


def test_a_job_outlives_a_dropped_tunnel_and_its_manager(hr, hosts, make_sshd):
    server, gate, last = make_sshd(hosts, 1, "lab1").start(), hr.gate(), hr.gate("last")
    hr.start(config=LAB + "hosts = 'lab1'\n[node]\nlost-after = '10m'", prefix=hosts.on(0))
    job = hr.sh(f"echo 1; {gate.wait}; echo 2; {last.wait}; echo 3")
    await_lines(job)
    server.stop()
    gate.open()
    server.start()
    await_lines(job, 2)
    hr.kill_manager()
    last.open()
    hr("uptime", prefix=hosts.on(0))
    assert (job.wait().success, job.output(), job.info().attempt) == (True, "1\n2\n3\n", 1)


def test_a_session_that_falls_silent_is_replaced(hr, hosts, make_sshd):
    make_sshd(hosts, 1, "lab1").start()
    hr.start(config=LAB + "hosts = 'lab1'\n[node]\nlost-after = '10m'", prefix=hosts.on(0))
    gate = hr.gate()
    job = hr.sh(f"echo before; {gate.wait}; echo during")
    await_lines(job)
    hosts.set_link(False)
    gate.open()
    await_condition(lambda: hr.instance.providers()[0].failing)
    hosts.set_link(True)
    assert (job.wait().success, job.output(), job.info().attempt) == (True, "before\nduring\n", 1)


def test_a_host_that_loses_its_agent_and_watchdog_gets_them_back_and_its_rank(hr, hosts, make_sshd):
    make_sshd(hosts, 1, "lab1").start()
    hr.start(config=LAB + "hosts = 'lab1'", prefix=hosts.on(0))
    job = hr.sh("echo $$; [ $HEADRACE_ATTEMPT = 2 ] || exec sleep 999", retries=1)
    (task,) = await_lines(job)
    agent = hr.agent_pid()
    for pid in (psutil.Process(agent).ppid(), agent):
        kill_and_wait(pid)
    assert job.wait().success and wait_for_exit(int(task))
    assert [(node.rank, node.host) for node in hr.instance.nodes()] == [(0, "lab1")]


def test_a_wrong_python_and_a_refused_key_are_named_with_their_cures(hr, hosts, make_sshd):
    make_sshd(hosts, 1, "lab1").start()
    (make_sshd(hosts, 1, "lab2").start().root / "key.pub").unlink()
    hr.start(config=LAB + "hosts = 'lab[1-2]'\npython = '~/no python'", prefix=hosts.on(0))
    why = hr.sh("true").why()
    assert "lab1 failed: ~/no python is no Python with Headrace there; set `python`" in why
    assert "Permission denied" in why and "make `ssh lab2` work without a prompt" in why


@needs_slurm
def test_a_slurm_behind_a_login_node_shares_the_queue_with_this_machine(
    hr, slurm_cluster, make_sshd
):
    slurm = slurm_cluster
    server = make_sshd(slurm.hosts, 0, "login", **slurm.env).start()
    config = """
        provider.poll = "0.3s"
        providers.here = { type = "local", cores = 1 }
        [providers.far]
        type = "slurm"
        login = "login"
        max-nodes = 2
        nodes = 2
        back-off = "0.5s"
    """
    hr.start(config=config, prefix=slurm.hosts.on(1))  # which has no SLURM_CONF
    gate = hr.gate()
    job = hr.sh(f"echo up; [ $FLUX_TASK_RANK = 1 ] || {gate.wait}", nodes=2, requires="far")
    await_lines(job, 2)
    (allocation,) = hr.instance.providers()[1].allocations
    assert [allocation.id] == slurm.jobs() and allocation.nnodes == 2
    assert list(server.root.glob(f"state/headrace/remote/*/slurm-{allocation.id}.log"))

    server.drop_sessions()
    gate.open()
    assert job.wait().success and job.info().attempt == 1
    await_condition(lambda: not hr.instance.providers()[1].failing)
    hr("shutdown")
    slurm.until(lambda: not slurm.jobs())


@needs_slurm
def test_a_site_behind_a_login_node_needs_no_file_of_the_managers(hr, slurm_cluster, make_sshd):
    slurm = slurm_cluster
    server = make_sshd(slurm.hosts, 0, "far", **slurm.env).start()
    (remote := server.root / "state").mkdir()
    (hr.cwd / "site.toml").write_text("provider = { login = 'far', max-nodes = 1, poll = '0.3s' }")
    laptop = LoginNode(slurm, hr.root)  # its /tmp is its own, and holds the state and the sockets
    state = f"/tmp/{os.urandom(8).hex()}"
    there = {"prefix": laptop.prefix, "env": {"HEADRACE_STATE": state}}
    try:
        subprocess.run([*laptop.prefix, "mount", "-t", "tmpfs", "none", remote], check=True)
        hr("start", "--detach", "--config-path=site.toml", **there)
        script = f"cat; [ -e {state} ] || headrace jobs -no {{nodelist}}"
        assert hr("run", "sh", "-c", script, input="in\n", **there).stdout == "in\nn1\n"
        assert list(remote.glob("headrace/remote/*/slurm-*.log"))
        assert subprocess.check_output([*laptop.prefix, "ls", "-A", remote]) == b""
    finally:
        hr("shutdown", **there)
        laptop.close()
    slurm.until(lambda: not slurm.jobs())
