"""The standard streams of fake tasks. What they print waits in a pipe until the agent reads it."""

from collections import deque
from functools import partial

from headrace.model.orders import Output

from simulation.fakes.daemon import this_daemon
from simulation.fakes.files import FileWriter, touch_a_file_of


class Stdio:
    def __init__(self, reactor, link, pipes, placement, on_stall):
        self._agent = this_daemon()
        self._link, self._placement = link, placement
        self._pipe = deque()
        self.file_writers = {}
        self._on_stall = on_stall

    def open_for(self, local):
        """In the place of a descriptor, each output is a function that takes bytes."""
        task = self._placement.rank(local)
        return None, partial(self._write, task, 1), partial(self._write, task, 2)

    def has_terminal(self, local):
        return False

    def close_task_ends(self):
        if self._agent.world.chance(0.1):
            self.file_writers["log"] = FileWriter(self._placement.launch.job, self._on_stall)

    def take_task_ends(self):
        return []

    @property
    def stalled_file(self):
        return "log" if any(writer.stalled for writer in self.file_writers.values()) else ""

    def has_stderr_file(self, local):
        return True

    def read_stderr_tail(self, work, local):
        work.about_to("read", "log")
        touch_a_file_of(self._placement.launch.job)

    def close(self):
        self._read()
        for writer in self.file_writers.values():
            writer.close()

    def discard(self):
        while self.file_writers:
            self.file_writers.popitem()[1].abandon()

    def _write(self, task, stream, data):
        self._pipe.append((task, stream, data))
        self._agent.post(self._read)

    def _read(self):
        launch, now = self._placement.launch, self._agent.machine.wall_time
        while self._pipe:
            task, stream, data = self._pipe.popleft()
            report = Output(launch.job, launch.attempt, now, task, stream, data)
            self._link.report(report, lazily=len(data) < 1024)
