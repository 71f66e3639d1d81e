"""Against stand-ins for PBS's commands."""

import subprocess

import psutil
import pytest

from support import pbs
from support.harness import await_lines, kill_and_wait, wait_for_exit
from support.observing import await_condition

COMMON = "[provider]\nlisten = '127.0.0.1'\npoll = '0.5s'\n"


@pytest.fixture
def run(hr):
    """Runs one of PBS's commands."""
    hr.env |= {"PATH": f"{pbs.install(hr.root / 'pbs')}:{hr.env['PATH']}", "TZ": "Asia/Tokyo"}

    def run(*command, input=""):
        options = {"input": input, "env": hr.env, "cwd": hr.cwd, "text": True}
        return subprocess.check_output(command, **options).strip()

    return run


def test_an_instance_has_just_what_its_job_has_and_gets_a_killed_agent_back(hr, run):
    (hr.cwd / "site.toml").write_text(COMMON)
    assert "no PBS job" in hr.refusal("start", "--provider=pbs", "--config-path=site.toml", "true")
    up, done = hr.gate("up"), hr.gate("done")
    start = f"headrace start --provider=pbs --state={hr.state} --config-path=site.toml"
    script = f"{start} sh -c 'echo up > {up.path}; {done.wait}' || echo failed > {up.path}"
    size = "select=3:ncpus=3:ngpus=1:mem=1gb"  # two of which fall on one host
    run("qsub", "-N", "mine", "-l", size, "-l", "walltime=00:10:00", input=script)
    assert up.path.read_text() == "up\n"
    sizes = [(n.host, n.ncores, n.ngpus, n.memory >> 30) for n in hr.instance.nodes()]
    assert sizes == [("pbs0", 6, 2, 2), ("pbs1", 3, 1, 1)]
    assert 300 < int(hr("run", "headrace", "job", "timeleft").stdout) <= 600

    agent = psutil.Process(hr.agent_pid(1))
    assert agent.environ()["STAND_IN_HOST"] == "pbs1.example.org"
    for pid in (agent.ppid(), agent.pid):
        kill_and_wait(pid)
    assert hr.sh("true", nodes=2, retries=1).wait().success
    manager = hr.instance.uptime()["pid"]
    done.open()
    wait_for_exit(manager)
    await_condition(lambda: not list(hr.root.glob("xdg/headrace/.pbs-*")))


def test_queues_that_are_slow_or_refuse_hold_up_no_other(hr, run):
    tables = {"slow": ["-q", "slow"], "wrong": ["-q", "nosuch"], "quick": []}
    keys = "type = 'pbs'\nmax-nodes = 2\nnodes = 2\ncores = 2\nspill-after = '0.1s'\n"
    config = "".join(f"[providers.{k}]\n{keys}options = {v}\n" for k, v in tables.items())
    hr.start(config=COMMON + config + "idle-after = '1s'")
    pinned = hr.sh("true", requires="slow")
    job = hr.sh("echo up; sleep 999", nodes=2, cores_per_task=2)
    await_lines(job, 2)
    assert [(node.provider, node.ncores) for node in hr.instance.nodes()] == [("quick", 2)] * 2
    assert pinned.why().endswith("; provider slow has 1 allocation queued")
    slow, wrong, _ = hr.instance.providers()
    assert [(each.running, each.nnodes) for each in slow.allocations] == [(False, 2)]
    assert wrong.failure.startswith("qsub failed: qsub: Unknown queue")

    hr.instance.cancel_all()
    await_condition(lambda: not list(hr.root.glob("pbs/spool/*.sh")))


def test_a_select_that_disagrees_with_nodes_is_refused(hr, run):
    config = COMMON + "type = 'pbs'\nmax-nodes = 4\noptions = ['-l', 'select=2:ncpus=8']"
    (hr.cwd / "site.toml").write_text(config)
    assert "make the two agree" in hr.refusal("start", "--config-path=site.toml", "true")
