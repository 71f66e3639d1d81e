"""Tasks that run a test's own shell script, in step with virtual time.

The world stands still while the script runs, until it exits or calls `sleep`. So a test is
repeatable, and `sleep 999` costs nothing. Any signal ends a script at once; a test of traps, of
standard input or of output files needs a real instance.

A script seems to use what its variables `USES_MIB` and `USES_CORES` say.
"""

import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

from simulation.fakes.tasks import Freezable

_PATH = os.fsencode(f"{Path(__file__).parent / 'bin'}:{os.defpath}")
_STEP_SECONDS = 0.005  # what a script takes to get to its next `sleep`, or to its end


class Script(Freezable):
    """Has the interface of `simulation.fakes.tasks.Task`."""

    def __init__(self, parent, order):
        self.parent, self.machine, self.world = parent, parent.machine, parent.world
        self.pid = next(self.world.pids)
        self.kind, self.cpus = "script", set(order.cpus or ())
        self.tag = order.invocation.variables[b"HEADRACE_TAG"].decode()
        self.gate = None  # the name of the one at which it waits
        self._order = order
        self._process = None
        self.began, variables = self.world.now, order.invocation.variables
        self.memory = int(variables.get(b"USES_MIB", 1)) << 20
        self.busy_cores = float(variables.get(b"USES_CORES", 0))

    def start(self):
        invocation = self._order.invocation
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                invocation.arguments,
                env=invocation.variables | {b"PATH": _PATH},
                cwd=self._order.directory or None,
                stdin=theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=0,
            )
            self._sleeps = ours.makefile("rwb", buffering=0)
        for pipe in (self._process.stdout, self._process.stderr):
            os.set_blocking(pipe.fileno(), False)
        self.machine.tasks[self.pid] = self
        self._await_pause()

    def resume(self):
        if self._process.returncode is None:
            self.gate = None
            self._sleeps.write(b"\n")
            self._await_pause()

    def signal(self, number):
        if number != signal.SIGCONT:
            self.after_running(_STEP_SECONDS, self.end, int(number))

    def end(self, status):
        if self.machine.tasks.pop(self.pid, None):
            with self._process, self._sleeps, contextlib.suppress(ProcessLookupError):
                if self._process.returncode is None:
                    os.killpg(self._process.pid, signal.SIGKILL)
            self.parent.zombies.append((self.pid, status, self.usage()))
            self.parent.signal(signal.SIGCHLD)

    def _await_pause(self):
        pause = self._sleeps.readline().strip().decode()
        code = None if pause else self._process.wait()
        pipes = self._process.stdout, self._process.stderr
        for pipe, write in zip(pipes, self._order.descriptors[1:], strict=True):
            if data := pipe.read():
                write(data)
        if code is not None:
            self.world.after(_STEP_SECONDS, self.end, -code if code < 0 else code << 8)
        elif pause[0].isdigit():
            self.after_running(float(pause), self.resume)
        else:
            self.gate = pause


class Gate:
    """Put `gate.wait` in a job's script."""

    def __init__(self, name, cluster, run_until):
        self.wait = f"sleep {name}"
        self._name, self._cluster, self._run_until = name, cluster, run_until

    def open(self):
        """Returns once a job has reached the gate and been let through."""
        self._run_until(self._waiting)
        self._waiting()[0].resume()

    def _waiting(self):
        tasks = (task for machine in self._cluster.machines for task in machine.tasks.values())
        return [task for task in tasks if task.gate == self._name and task.frozen_at is None]
