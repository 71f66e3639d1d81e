"""Too few descriptors, and forks that fail."""

import contextlib
import json
import os
import resource
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

import headrace

from support.harness import Sandbox, await_lines, kill_and_wait
from support.hosts import needs
from support.observing import await_condition, check_not_spinning

FEW_DESCRIPTORS = ["prlimit", "--nofile=96"]


@contextlib.contextmanager
def no_descriptor_left(pid):
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def dial(instance):
    client = socket.socket(socket.AF_UNIX)
    client.connect(instance.uri.removeprefix("local://"))
    return client


def test_a_manager_that_cannot_accept_serves_those_that_it_has_and_then_the_rest(hr):
    # Such an instance ends with the process that started it, which it looks for in /proc.
    (config := hr.root / "config.toml").write_text('manager.leave-after = "0.2s"')
    with headrace.start(config=config, test_size=1, test_cores=1) as instance:
        before = instance.uptime()
        assert instance.submit(["true"]).wait().success
        with no_descriptor_left(before["pid"]):
            late = hr.spawn("run", "echo", "in", env=hr.env | {"HEADRACE_URI": before["uri"]})
            with dial(instance):
                check_not_spinning(before["pid"])
            assert instance.submit(["true"]).wait().success
        assert late.communicate() == ("in\n", "")
        assert instance.uptime()["pid"] == before["pid"]


def test_more_clients_than_descriptors_do_not_keep_an_agent_out(hr):
    hr.start("--test-size=1", "--test-cores=1", prefix=FEW_DESCRIPTORS)
    manager, agent = hr.instance.uptime()["pid"], hr.agent_pid()
    with contextlib.ExitStack() as clients:
        for _ in range(150):
            clients.enter_context(dial(hr.instance))
        check_not_spinning(manager)
        kill_and_wait(agent)
        job = hr.sh("true", retries=1)
        assert job.wait().success
        assert [info.id for info in hr.instance.jobs(states=["inactive"])] == [job.id]
    assert hr.instance.uptime()["pid"] == manager
    await_condition(lambda: hr("run", "true", status=None).returncode == 0)


def test_more_jobs_than_descriptors_take_turns(hr):
    hr.start("--test-size=1", "--test-cores=40", prefix=FEW_DESCRIPTORS)
    agent, lock = hr.agent_pid(), hr.cwd / "lock"
    with open(lock, "w") as file:
        subprocess.run(["flock", str(file.fileno())], pass_fds=[file.fileno()], check=True)
        jobs = [hr.sh(f"flock -s {lock} echo $0", ntasks=1 + n % 2) for n in range(26)]
        canceled = hr.sh("touch canceled")
        assert "96 open files" in await_lines(canceled)[0]
        canceled.cancel()
        assert canceled.wait().result == "CANCELED"
        reader = hr.spawn("run", "cat")
        reader.stdin.write("early input\n")
        reader.stdin.close()
        assert "waiting to start" in reader.stderr.readline()
        hr.kill_manager()  # the agent needs a descriptor to find the next
    assert all(info.success for info in hr.instance.wait(jobs))
    assert [job.output() for job in jobs] == ["sh\n" * (1 + n % 2) for n in range(26)]
    assert (reader.stdout.read(), reader.wait()) == ("early input\n", 0)
    assert not (hr.cwd / "canceled").exists()
    assert hr.agent_pid() == agent


def test_a_job_with_more_tasks_than_descriptors_fails_alone(hr):
    hr.start("--test-size=1", "--test-cores=64", prefix=FEW_DESCRIPTORS)
    agent = psutil.Process(hr.agent_pid())
    assert hr.sh("true").wait().success
    held = agent.num_fds()
    assert "Too many open files" in hr.sh("exec sleep 999", ntasks=64).wait().exception.note
    assert hr.sh("true").wait().success
    assert hr.agent_pid() == agent.pid
    await_condition(lambda: agent.num_fds() <= held)


class Unprivileged(Sandbox):
    """The limit on processes does not bind root."""

    def __init__(self, root):
        super().__init__(root)
        user = 2**20 + os.getpid()
        for path in (root, self.cwd):
            os.chown(path, user, user)
        # The Python under test may lie in root's home.
        rights = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
        self._as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *rights]

    def uptime(self):
        return self.json("uptime", "--json")

    @contextlib.contextmanager
    def forks_fail(self, pid):
        def limit(soft):
            subprocess.run([*self._as_user, "prlimit", f"-p{pid}", f"--nproc={soft}:"], check=True)

        limit(0)
        try:
            yield
        finally:
            limit(resource.getrlimit(resource.RLIMIT_NPROC)[1])

    def _command(self, arguments, prefix=()):
        return super()._command(arguments, [*self._as_user, *prefix])


@pytest.fixture
def user():
    sandbox = Unprivileged(root := Path(tempfile.mkdtemp()))
    yield sandbox
    sandbox.close()
    log = (sandbox.state / "headrace.log").read_text()
    shutil.rmtree(root)
    assert "Traceback" not in log


as_another_user = needs("setpriv", "prlimit", root=True)


@as_another_user
def test_jobs_wait_out_failing_forks_and_say_why(user):
    user.start()
    (agent,) = user.uptime()["agents"]
    user("queue", "stop")
    first = user.spawn("job", "attach", user.submit("echo", "once"))
    user.submit("--cc=1-20", "sh", "-c", "echo {cc} >> ran")
    with user.forks_fail(agent["pid"]):
        user("queue", "start")
        assert "too many processes" in first.stderr.readline()
    assert (first.stdout.read(), first.wait()) == ("once\n", 0)
    user("queue", "drain")
    assert sorted(map(int, (user.cwd / "ran").read_text().split())) == [*range(1, 21)]
    assert user.uptime()["agents"] == [agent]


@as_another_user
def test_if_forks_go_on_failing_one_job_fails_and_nothing_else(user):
    user.start("--test-size=1", "--test-cores=1")
    (agent,) = user.uptime()["agents"]
    (gate := user.gate()).path.chmod(0o666)
    # What it leaves in its directory is removed by a thread, which cannot be had either.
    running = user.submit("sh", "-c", f"touch $FLUX_JOB_TMPDIR/file; {gate.wait}")
    doomed, spared = user.submit("true"), user.submit("true")
    with open(gate.path, "w") as opened, user.forks_fail(agent["pid"]):
        print(file=opened, flush=True)
        user("job", "status", running)
        user("job", "status", doomed, status=126)
    assert "too many processes" in json.dumps(user.info(doomed)["exception"])
    user("job", "wait-event", spared, "clean")
    # The next one gets as long a wait, which only a very slow test would use up.
    ended, after = user.info(doomed)["t_cleanup"], user.info(spared)
    assert after["success"] or after["t_cleanup"] - ended > 9
    assert user.uptime()["agents"] == [agent]


@as_another_user
def test_a_prolog_that_cannot_fork_for_a_while_drains_no_node(user):
    user.start(config=f'node.prolog = ["touch", "{user.cwd}/prepared"]')
    (agent,) = user.uptime()["agents"]
    with user.forks_fail(agent["pid"]):
        canceled = user.submit("true")
        user("job", "wait-event", canceled, "prolog-start")
        user("cancel", canceled)
        user("job", "wait-event", canceled, "clean")
        job = user.submit("true")
        user("job", "wait-event", job, "prolog-start")
        check_not_spinning(agent["pid"])
    user("job", "status", job)
    assert (user.cwd / "prepared").exists()


@as_another_user
def test_a_manager_that_cannot_fork_takes_jobs_and_starts_its_agent_later(user):
    user.start()
    before, log = user.uptime(), user.state / "headrace.log"
    with user.forks_fail(before["pid"]):
        kill_and_wait(before["agents"][0]["pid"])
        await_condition(lambda: "cannot start the agent" in log.read_text())
        job = user.submit("true")
        assert user("jobs", "-no", "{state}").stdout == "SCHED\n"
    user("job", "status", job)
    assert user.uptime()["pid"] == before["pid"]
    assert "cannot write" not in log.read_text()
