"""The standard streams of fake tasks. What they print waits in a pipe until the agent reads it."""

from collections import deque
from functools import partial

from headrace.model.orders import Output

from simulation.fakes.daemon import this_daemon


class Stdio:
    def __init__(self, reactor, link, pipes, placement, fail):
        self._agent = this_daemon()
        self._link, self._placement = link, placement
        self._pipe = deque()

    def open_for(self, local):
        """In the place of a descriptor, stdout is a function that takes bytes."""
        return None, partial(self._write, self._placement.rank(local)), None

    def has_terminal(self, local):
        return False

    def close_task_ends(self):
        pass

    def report_stderr_tail(self, local):
        pass

    def close(self):
        self._read()

    def _write(self, task, data):
        self._pipe.append((task, data))
        self._agent.post(self._read)

    def _read(self):
        launch, now = self._placement.launch, self._agent.machine.wall_time
        while self._pipe:
            task, data = self._pipe.popleft()
            report = Output(launch.job, launch.attempt, now, task, 1, data)
            self._link.report(report, lazily=len(data) < 1024)
