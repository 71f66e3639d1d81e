"""Warm Python interpreters, from which the calls of an `Executor` are forked.

An interpreter (`client/executor/interpreter.py`) starts as the first such call would, and serves
the calls whose command, variables, directory and limits are the same. It is only a short cut: a
call that it does not take, for whatever reason, starts as any task does.
"""

import contextlib
import json
import socket
import time
from collections.abc import Hashable
from functools import lru_cache

from headrace.agent.launch.deputy import Deputy, OnExit
from headrace.agent.launch.invocation import Environment, Invocation
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.spawn import TAG_VARIABLE, Spawn
from headrace.agent.node import Node
from headrace.agent.workers import AbandonedError, Work
from headrace.formats.text import to_bytes
from headrace.protocol import forks
from headrace.system.reactor import Reactor

_MOST_KEPT = 8  # and one more for each GPU, since a GPU's calls have variables of their own
_PATIENCE_SECONDS = 0.25  # between looks at whether a start has been given up


class Interpreters:
    def __init__(self, reactor: Reactor, node: Node, incarnation: str, on_exit: OnExit) -> None:
        self._reactor = reactor
        self._node = node
        self._tag = node.tag(f"{incarnation}.interpreter")
        self._on_exit = on_exit
        self._kept: dict[Hashable, Interpreter] = {}  # the latest to be used comes last

    def of(self, placement: Placement, invocation: Invocation) -> "Interpreter":
        """The one for this task. Its process starts at the first `fork`."""
        program, cpus = placement.program, placement.cpus(0)
        key = (
            *invocation.arguments,
            program.interpreter,
            program.directory,
            program.inheritance,
            _contents(invocation.shared),
            len(cpus or ()),  # by which libraries size their thread pools as they are imported
        )
        if (interpreter := self._kept.pop(key, None)) is None or interpreter.has_ended:
            if len(self._kept) >= _MOST_KEPT + len(self._node.gpus):
                self._kept.pop(next(iter(self._kept))).retire()
            arguments = [*invocation.arguments[:-1], forks.PROGRAM.encode()]
            arguments.append(to_bytes(program.interpreter))
            own = Invocation(arguments, invocation.shared, {TAG_VARIABLE: self._tag})
            interpreter = Interpreter(self._reactor, self._node, own, self._on_exit)
        self._kept[key] = interpreter
        return interpreter

    def close(self) -> None:
        for interpreter in self._kept.values():
            interpreter.kill()


class Interpreter(Deputy):
    def __init__(
        self, reactor: Reactor, node: Node, invocation: Invocation, on_exit: OnExit
    ) -> None:
        super().__init__(reactor, node, on_exit)
        self._invocation = invocation

    def fork(self, work: Work, task: Spawn) -> int:
        """The pid of the task, which leads a session of its own, or 0 if it has not started."""
        cpus = sorted(task.cpus or self._node.all_cpus)
        variables = list(map(b"=".join, task.invocation.own.items()))
        procs = to_bytes(task.cgroup.procs if task.cgroup else "")
        message = forks.Fork(task.directory, procs, cpus, variables).encode()
        if len(message) > forks.MOST_FORK_BYTES:
            return 0
        try:
            if self._started.acquire(blocking=False):
                self._start(task._replace(invocation=self._invocation))
            with self._connect(message, task.descriptors) as reply:
                work.about_to("import", _names(self._invocation.arguments[-1]))
                answer = self._await(reply, work)
        except OSError:
            return 0
        if not answer:
            if work.abandoned:
                raise AbandonedError
            return 0
        self._children.add(pid := int(forks.PID.unpack(answer)[0]))
        return pid

    def _await(self, reply: socket.socket, work: Work) -> bytes:
        reply.settimeout(_PATIENCE_SECONDS)
        while True:
            self._wanted_at = time.monotonic()
            if work.abandoned:
                reply.shutdown(socket.SHUT_RD)  # so a child that has not spoken yet makes no call
            with contextlib.suppress(TimeoutError):
                return reply.recv(forks.PID.size)


@lru_cache(maxsize=64)
def _contents(environment: Environment) -> Hashable:
    return frozenset(environment.variables.items())


@lru_cache(maxsize=16)
def _names(settings: bytes) -> str:
    return ", ".join(json.loads(settings).get("preload", ())) or "headrace"
