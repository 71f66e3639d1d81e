"""A `Sandbox` whose instance runs in the test's own process, on virtual time.

The commands, the Python API, the manager and the agents are the real ones, on the fakes of
`tests/simulation` and with no faults. Time moves only while a client waits for a reply or sleeps.
"""

import contextlib
import gc
import io
import os
import subprocess
import sys
import time
import tomllib
from functools import partial
from types import SimpleNamespace
from unittest import mock

from headrace.agent import attempt
from headrace.cli.main import main
from headrace.client.link.address import Address
from headrace.core.invariants import InvariantChecker
from headrace.protocol.agent_messages import Relayed

from simulation.cluster import Cluster
from simulation.fakes.kernel import Inert
from simulation.patches import simulated_system
from simulation.world import World
from support.harness import Sandbox
from support.simulated.scripts import Gate, Script

_PATIENCE_SECONDS = 120.0  # well short of `sleep 999`
# These take over the process's signals and streams, or start and stop the manager's process.
_NEED_PROCESSES = {"run", "alloc", "batch", "attach", "watch", "top", "start", "shutdown"}


class _Judge(Inert):
    """Checks the core's invariants. All else is for the test to assert."""

    def __init__(self, *_):
        self._checker = InvariantChecker()

    def committed(self, core, step, wrote):
        if wrote or step.orders:
            self._checker.after_step(core, step)


class _Cluster(Cluster):
    judge_type, task_type = _Judge, Script


class _Socket:
    """A client's end of a connection. Waiting for a reply is what runs the world."""

    def __init__(self, cluster, run_for):
        self._listener, self._manager, self._run_for = cluster.listener, cluster.manager, run_for
        self._stream = next(cluster.world.pids)
        self._inbox, self._is_open, self._timeout = bytearray(), True, None

    def settimeout(self, seconds):
        self._timeout = seconds

    def sendall(self, data, flags=0):
        if not self._manager.alive:
            raise BrokenPipeError
        self._send(data)

    def recv(self, size, flags=0):
        def is_readable():
            return self._inbox or not (self._is_open and self._manager.alive)

        if not (is_readable() or self._run_for(self._timeout, is_readable)):
            raise TimeoutError
        data, self._inbox[:size] = bytes(self._inbox[:size]), b""
        return data

    def close(self):
        self._send(b"")

    def _send(self, data):
        message = Relayed(self._stream, data)
        self._manager.post(partial(self._listener.relayed, b"test", message, self._take))

    def _take(self, message):
        self._inbox += message.data
        self._is_open = bool(message.data)


class SimulatedSandbox(Sandbox):
    def __init__(self, root):
        super().__init__(root)
        self._world = World(seed=0)
        self._cluster = None
        self._patches = contextlib.ExitStack()

    def start(self, *options, config=""):
        """Takes the `--test-` options of `headrace start`."""
        given = (option.removeprefix("--").split("=") for option in options)
        settings = {"test-size": 1, "test-cores": 1} | {key: int(value) for key, value in given}
        scenario = SimpleNamespace(
            nodes=settings["test-size"],
            cores=settings["test-cores"],
            gpus=settings.get("test-gpus", 0),
            settings=settings | {"config": tomllib.loads(config)},
        )
        self._cluster = cluster = _Cluster(self._world, scenario, str(self.root))
        for owner, name, fake in (
            (Address, "dial", self._dial),
            (time, "time", lambda: cluster.head.wall_time),
            (time, "sleep", self._run_for),
            (attempt, "MpiService", lambda *_: None),
            (gc, "freeze", lambda: None),
        ):
            self._patches.enter_context(mock.patch.object(owner, name, fake))
        cluster.start_manager()
        return self

    def gate(self, name="gate"):
        return Gate(name, self._cluster, partial(self._run_for, None))

    def kill_manager(self):
        self._run_for(None, lambda: self._cluster.listener)
        with simulated_system():
            self._cluster.manager.kill()

    def kill_agent(self, rank=0):
        with simulated_system():
            self._cluster.machines[rank].agent.kill()

    def close(self):
        with self._patches:
            for instance in self._instances:
                instance.close()
            if self._cluster:
                with simulated_system():
                    self._cluster.close()
                for machine in self._cluster.machines:
                    for script in list(machine.tasks.values()):
                        script.end(0)

    def _run(self, command, input, env, text):
        assert _NEED_PROCESSES.isdisjoint(command[1 : 3 if command[1] == "job" else 2]), (
            "this command needs a real instance"
        )
        stdin = io.TextIOWrapper(io.BytesIO((input or "").encode()))
        stdout, stderr = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
        with (
            mock.patch.multiple(sys, stdin=stdin, stdout=stdout, stderr=stderr),
            mock.patch.dict(os.environ, env | {"HEADRACE_DEBUG": "1"}),
        ):
            status = main(command[1:])
        printed = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
        return subprocess.CompletedProcess(command, status, *printed)

    def _dial(self):
        self._run_for(None, lambda: self._cluster.listener)
        return _Socket(self._cluster, self._run_for)

    def _run_for(self, seconds, until=lambda: False):
        """Returns whether `until` came true. With no `seconds`, it has to."""
        with simulated_system():
            came = self._world.run_for(_PATIENCE_SECONDS if seconds is None else seconds, until)
        assert came or seconds is not None, "what the test waits for does not happen"
        return came
