"""Threads that start bound tasks, so that the agent's loop does not wait for them.

A task inherits its binding, so whichever thread starts it has to be on its core, and afterwards
queues there behind it. These threads do nothing else: all of the agent's state stays with the loop.
"""

import os
import signal
import threading
from collections.abc import Callable
from queue import SimpleQueue

from headrace.agent.launch.inheritance import AS_THE_AGENT
from headrace.agent.launch.invocation import CAN_CHANGE_DIRECTORY
from headrace.agent.launch.spawn import Spawn, spawn
from headrace.system.reactor import Reactor

_MOST_THREADS = 16
_SPARE_DESCRIPTORS = 256  # for the agent's own use, while it has taken on a task's limit

Done = Callable[[int | OSError], None]


class Launchers:
    def __init__(self, reactor: Reactor, own_cpus: frozenset[int]) -> None:
        self._own_cpus = own_cpus
        self._queues: dict[int, SimpleQueue[tuple[Spawn, Done]]] = {}
        self._results: SimpleQueue[tuple[Done, int | OSError]] = SimpleQueue()
        self._wake = reactor.bell(self.collect)
        self._under_way = self._highest_descriptor = 0
        self._borrowed = AS_THE_AGENT  # limits are per process, so starts under way share them

    def start_now(self, task: Spawn) -> int:
        self.collect(until=never)
        return spawn(task, self._own_cpus)

    def start_soon(self, task: Spawn, done: Done) -> None:
        """`done` gets the pid or the error, in the loop's thread: now, or from a `collect`."""
        if queue := self._queue_for(task):
            if task.inheritance.changes != self._borrowed.changes:
                self.collect(until=never)
                task.inheritance.borrow()
                self._borrowed = task.inheritance
            self._under_way += 1
            queue.put((task, done))
            return
        try:
            pid = self.start_now(task)
        except OSError as error:
            done(error)
        else:
            done(pid)

    def collect(self, until: Callable[[], object] = lambda: True) -> None:
        """Passes on the results that are there, and waits for more until the condition holds."""
        while self._under_way and not (self._results.empty() and until()):
            done, result = self._results.get()
            self._under_way -= 1
            if self._borrowed.changes and not self._under_way:
                self._borrowed.give_back()
                self._borrowed = AS_THE_AGENT
            done(result)

    def _queue_for(self, task: Spawn) -> "SimpleQueue[tuple[Spawn, Done]] | None":
        """None if the loop's own thread has to start it."""
        self._highest_descriptor = highest = max(self._highest_descriptor, *task.descriptors)
        if task.needs_fork() or highest + _SPARE_DESCRIPTORS >= task.inheritance.descriptors:
            return None
        if not (task.cpus and task.inheritance.harmless and CAN_CHANGE_DIRECTORY):
            return None
        key = min(task.cpus) % _MOST_THREADS
        if key not in self._queues:
            queue: SimpleQueue[tuple[Spawn, Done]] = SimpleQueue()
            try:
                threading.Thread(target=self._serve, args=(queue,), daemon=True).start()
            except RuntimeError:  # the user has no process to spare
                return None
            self._queues[key] = queue
        return self._queues[key]

    def _serve(self, queue: "SimpleQueue[tuple[Spawn, Done]]") -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        bound = None
        while True:
            task, done = queue.get()
            try:
                if task.cpus and task.cpus != bound:
                    os.sched_setaffinity(0, task.cpus)
                    bound = task.cpus
                pid = task.invocation.start(task.path, task.descriptors, task.directory)
            except OSError as error:
                self._results.put((done, error))
                self._wake()  # after a success, the task's output or SIGCHLD wakes the loop
            else:
                self._results.put((done, pid))


def never() -> bool:
    """With this, `collect` waits for every start under way."""
    return False
