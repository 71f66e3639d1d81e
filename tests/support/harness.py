"""Drives real instances from tests. Every wait here is on an event, never on the clock."""

import contextlib
import functools
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

import headrace
from headrace.client.instance import pool_of
from headrace.protocol.requests import AwaitNodes
from headrace.system.variables import revealed

from support.fork_server import ForkServer

BIN = Path(sys.executable).parent


def _clean_environment():
    foreign = (
        "HEADRACE_",
        "SLURM_",
        "FLUX_",
        "CUDA_",
        "HIP_",
        "ROCR_",
        "ZE_",
        "LC_",
        "LANG",
        "XDG_",
    )
    kept = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    return kept | {"LANG": "C.UTF-8", "PATH": f"{BIN}:{os.environ['PATH']}"}


_FORK_SERVER = ForkServer(_clean_environment())


class Sandbox:
    """A state directory and a working directory of a test's own, and commands that use them."""

    def __init__(self, root):
        self.root = root
        self.state = root / "state"
        self.cwd = root / "work"
        self.cwd.mkdir()
        self.env = _clean_environment() | {
            "HEADRACE_STATE": str(self.state),
            "XDG_STATE_HOME": str(root / "xdg"),
            "SANDBOX": str(root),  # marks every process that the test leads to
        }
        self._children = []
        self._keepers = []
        self._instances = []

    def __call__(self, *arguments, status=0, input=None, env=None, prefix=(), text=True):
        """Runs `headrace ARGUMENTS` and checks its exit status, unless `status` is None."""
        done = self._run(self._command(arguments, prefix), input, self.env | (env or {}), text)
        stderr = done.stderr if text else done.stderr.decode(errors="replace")
        assert "Traceback" not in stderr and "internal error" not in stderr, stderr
        assert status is None or done.returncode == status, stderr
        return done

    def spawn(self, *arguments, prefix=(), **options):
        """Starts a command in the background, with pipes of text unless `options` say otherwise."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.cwd, "env": self.env, "text": True, **pipes, **options}
        self._children.append(subprocess.Popen(self._command(arguments, prefix), **options))
        return self._children[-1]

    def start(self, *options, config=None, **keywords):
        if config:
            (self.root / "config.toml").write_text(config)
            options = (*options, "--config-path", self.root / "config.toml")
        self("start", "--state", self.state, "--detach", *options, **keywords)
        return self

    def join(self, name, cores=1, prefix=()):
        """Adds a node that comes in over TCP, and returns its keeper once it is up."""
        count = len(self.instance.nodes()) + 1
        arguments = self.state / "ticket.json", f"--name={name}", f"--cores={cores}"
        self._keepers.append(
            self.spawn("join", *arguments, prefix=prefix, stdout=None, stderr=None)
        )
        pool_of(self.instance).call(AwaitNodes(count=count))
        return self._keepers[-1]

    def api(self):
        """The Python API on this instance. Call `start` or any command first."""
        self._instances.append(headrace.connect(state=self.state))
        return self._instances[-1]

    def submit(self, *arguments, **keywords):
        return self("submit", *arguments, **keywords).stdout.strip()

    @functools.cached_property
    def instance(self):
        """One `api()` for the whole test. It starts a manager if none runs."""
        return self.api()

    def sh(self, script, **options):
        """Submits a shell script through the API, and returns its `Job`."""
        return self.instance.submit(["sh", "-c", script], **options)

    def refusal(self, *arguments, status=1, **keywords):
        """Checks that a command fails with one line on stderr and no answer; returns the line."""
        done = self(*arguments, status=status, **keywords)
        assert done.stdout == ""
        assert len(done.stderr.splitlines()) == 1, done.stderr
        return done.stderr

    def agent_pid(self, rank=0):
        agents = self.instance.uptime()["agents"]
        return next(agent["pid"] for agent in agents if agent["rank"] == rank)

    def json(self, *arguments):
        return json.loads(self(*arguments).stdout)

    def info(self, job):
        return self.json("jobs", "--json", job)

    def events(self, job, path="eventlog"):
        lines = self("job", "eventlog", "-f", "json", "-p", path, job).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def gate(self, name="gate"):
        return Gate(self.cwd / name)

    def kill_manager(self):
        kill_and_wait(self.json("uptime", "--json")["pid"])

    def kill_agent(self, rank=0):
        kill_and_wait(self.agent_pid(rank))

    def close(self):
        """Shuts the instance down, and fails the test if any process stays behind."""
        for instance in self._instances:
            instance.close()
        for keeper in self._keepers:
            keeper.terminate()
            keeper.wait()
        for child in self._children:
            with child:
                child.kill()
        self("shutdown", status=None)
        left = [
            process for process in self.processes() if not wait_for_exit(process.pid, timeout=30)
        ]
        names = [process.cmdline() for process in left]
        for process in left:
            process.kill()
        assert not names, f"processes were left behind: {names}"

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if revealed(process.environ()).get("SANDBOX") == str(self.root):
                    found.append(process)
        return found

    def _run(self, command, input, env, text):
        options = {"cwd": self.cwd, "env": env, "text": text}
        is_plain = input is None and command[0] == str(BIN / "headrace")
        if is_plain and (done := _FORK_SERVER.run(command, **options)):
            return done
        stdin = {"stdin": subprocess.DEVNULL} if input is None else {"input": input}
        return subprocess.run(command, capture_output=True, **stdin, **options)

    def _command(self, arguments, prefix=()):
        words = [*prefix, BIN / "headrace", *arguments]
        return [word if isinstance(word, bytes) else str(word) for word in words]


class Gate:
    """A FIFO at which a job waits: put `gate.wait` in its shell script.

    Give each wait a gate of its own, or one `open` may let the job through two.
    """

    def __init__(self, path):
        os.mkfifo(path)
        self.path = path
        self.wait = f"read line < {path}"

    def open(self):
        """Returns once a job has reached the gate and been let through."""
        self.path.write_text("\n")


def await_lines(job, count=1):
    """The first lines that a job prints, as soon as it has printed them."""
    printed = b""
    for chunk in job.chunks(follow=True):
        printed += chunk.data
        if printed.count(b"\n") >= count:
            return printed.decode().splitlines()[:count]
    raise AssertionError(f"the job ended after printing only {printed!r}")


def event_names(job, log="main"):
    return [event.name for event in job.events(log=log)]


def sorted_lines(done):
    return sorted(done.stdout.splitlines())


def wait_for_exit(pid, timeout=None):
    """Works for any process, not just a child. A zombie counts as gone."""
    if not hasattr(os, "pidfd_open"):  # conda-forge's Python is built for older systems
        return _poll_for_exit(pid, timeout)
    try:
        fd = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        return bool(select.select([fd], [], [], timeout)[0])
    finally:
        os.close(fd)


def _poll_for_exit(pid, timeout):
    began = time.monotonic()
    while True:
        try:
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return True
        except psutil.NoSuchProcess:
            return True
        if timeout is not None and time.monotonic() - began >= timeout:
            return False
        time.sleep(0.01)


def is_gone(pid):
    return wait_for_exit(pid, timeout=0)


def kill_and_wait(pid):
    os.kill(pid, signal.SIGKILL)
    wait_for_exit(pid)
