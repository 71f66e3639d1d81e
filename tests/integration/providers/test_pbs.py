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


def within_qsub(hr, run, config, select):
    """Returns a gate that ends the job, once an instance is up within it."""
    (hr.cwd / "site.toml").write_text(config)
    up, done = hr.gate("up"), hr.gate("done")
    start = f"headrace start --provider=pbs --state={hr.state} --config-path=site.toml"
    script = f"{start} sh -c 'echo up > {up.path}; {done.wait}' || echo failed > {up.path}"
    run("qsub", "-N", "mine", "-l", f"select={select}", "-l", "walltime=00:10:00", input=script)
    assert up.path.read_text() == "up\n"
    return done


def test_an_instance_has_just_what_its_job_has_and_gets_a_killed_agent_back(hr, run):
    assert "no PBS job" in hr.refusal("start", "--provider=pbs", "true")
    done = within_qsub(hr, run, COMMON, "3:ncpus=3:ngpus=1:mem=1gb")  # two fall on one host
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


def test_a_node_that_is_down_makes_the_polls_no_more_frequent(hr, run):
    done = within_qsub(hr, run, "provider.listen = '127.0.0.1'\nprovider.poll = '1h'", "2")
    agent = psutil.Process(hr.agent_pid(1))
    agent.terminate()
    wait_for_exit(agent.pid)
    hr.kill_manager()  # the next one polls at once, and finds a node missing
    hr("uptime")
    polls = (hr.root / "pbs/calls").read_text().count("qstat")
    assert hr.sh("sleep 4").wait().success
    assert (hr.root / "pbs/calls").read_text().count("qstat") <= polls + 1
    manager = hr.instance.uptime()["pid"]
    done.open()
    wait_for_exit(manager)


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
