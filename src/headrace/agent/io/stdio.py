"""The standard streams of one job's tasks on this node.

A file goes to the task as a descriptor. Only output that is captured, labelled or scanned passes
through the agent. Each task gets `open_for` before its start and `close_task_ends` after it.
`close` reports what is left in the pipes, so all output comes before the attempt's exit.
"""

import contextlib
import os
import termios
import time
from collections.abc import Callable
from functools import partial

from headrace.agent.io.pipes import InputPipe, OutputPipes, Sink
from headrace.agent.io.scanner import Scanner
from headrace.agent.launch.account import OWN
from headrace.agent.launch.placement import Placement
from headrace.agent.link.connection import Link
from headrace.formats import idset
from headrace.formats.lines import LineBuffer
from headrace.model.orders import STDERR_TAIL, Matched, Output
from headrace.protocol.agent_messages import Feed, InputTaken
from headrace.system.reactor import Reactor

_SMALL_OUTPUT_BYTES = 1024
# Input buffered for one task before the sender must wait. Some tasks never read theirs.
_INPUT_BUFFER_BYTES = 8 * 2**20


class Stdio:
    def __init__(
        self,
        reactor: Reactor,
        link: Link,
        pipes: OutputPipes,
        placement: Placement,
        fail: Callable[[str], None],
    ) -> None:
        self._reactor = reactor
        self._link = link
        self._pipes = pipes
        self._placement = placement
        self._fail = fail
        self.account = OWN
        self._terminal: int | None = None  # our end, for its size
        self._readers: list[int] = []
        self._files: dict[str, int] = {}
        self._labelled: list[tuple[str, LineBuffer]] = []
        self._unfired = dict(enumerate(placement.program.matchers))
        self._scanners: list[Scanner] = []
        self._stderr_files: dict[int, str] = {}  # by local task
        self._inputs: dict[int, InputPipe] = {}  # by task rank
        self._task_ends: list[int] = []
        # Keep a lone task's write ends open, so that its exit wakes us once, not for each pipe too.
        self._writers = self._task_ends if len(placement.tasks) > 1 else []
        self._fed: dict[str, int] = {}  # the latest number from each sender
        self._unanswered: list[Feed] = []

    def open_for(self, local: int) -> tuple[int, int, int]:
        """The task's three descriptors. An OSError names the path at fault."""
        if self.has_terminal(local):
            return self._open_terminal(local)
        return self._open_input(local), self._open_output(local, 1), self._open_output(local, 2)

    def has_terminal(self, local: int) -> bool:
        return bool(self._placement.program.window) and self._placement.rank(local) == 0

    def hand_over(self, fd: int) -> int:
        """A descriptor that is the task's alone, to be closed here once it has started."""
        self._task_ends.append(fd)
        return fd

    def close_task_ends(self) -> None:
        while self._task_ends:
            os.close(self._task_ends.pop())

    def feed(self, feed: Feed) -> None:
        if feed.window:
            if self._terminal is not None:
                termios.tcsetwinsize(self._terminal, feed.window)
        elif feed.number > self._fed.get(feed.sender, -1):
            self._fed[feed.sender] = feed.number
            chosen = None if feed.tasks is None else idset.parse_ranges(feed.tasks)
            for task, pipe in self._inputs.items():
                if chosen is None or any(task in span for span in chosen):
                    pipe.feed(feed.data, feed.eof)
                else:
                    pipe.feed(b"", eof=True)
        self._unanswered.append(feed)
        self._answer_feeds()

    def report_stderr_tail(self, local: int) -> None:
        """So that `why` can quote a failed task's last words, though they went to a file."""
        path, launch = self._stderr_files.get(local), self._placement.launch
        with contextlib.suppress(OSError):
            if path and self.account.test(os.path.isfile, path):
                with open(self.account.open(path, os.O_RDONLY), "rb") as file:
                    file.seek(max(0, file.seek(0, os.SEEK_END) - _SMALL_OUTPUT_BYTES))
                    tail = file.read(_SMALL_OUTPUT_BYTES)
                if tail:
                    origin = launch.job, launch.attempt, time.time(), self._placement.rank(local)
                    self._link.report(Output(*origin, STDERR_TAIL, tail), lazily=True)

    def close(self) -> None:
        self.close_task_ends()
        while self._writers:
            os.close(self._writers.pop())
        for reader in self._readers:
            self._pipes.close(reader)
        for path, lines in self._labelled:
            self._write(path, lines.flush())
        for scanner in self._scanners:
            scanner.flush()
        for fd in self._files.values():
            os.close(fd)
        for pipe in self._inputs.values():
            pipe.close()
        self._answer_feeds()
        # Break the reference cycles, so that the attempt is freed now and not by the collector.
        del self._fail, self._inputs

    def _open_input(self, local: int) -> int:
        if template := self._placement.program.stdin_path:
            reader = self.account.open(self._placement.render(template, local), os.O_RDONLY)
        elif self._placement.launch.attempt > 1:  # input is not stored, so it cannot be repeated
            reader = OWN.open(os.devnull, os.O_RDONLY)
        else:
            reader, writer = os.pipe()
            self.account.give(reader)  # so that the task can open it again as /dev/stdin
            task = self._placement.rank(local)
            self._inputs[task] = InputPipe(self._reactor, writer, self._answer_feeds)
        self._task_ends.append(reader)
        return reader

    def _open_output(self, local: int, stream: int) -> int:
        program = self._placement.program
        template = program.output_paths[stream]
        if template is None:
            return self._open_pipe(partial(self._capture, local, stream))
        task = self._placement.rank(local)
        path = self._open_file(template, local)
        if stream == 2:
            self._stderr_files[local] = os.path.join(program.cwd, path)
        if not (program.labelled[stream] or program.matchers):
            return self._files[path]
        if not program.labelled[stream]:
            return self._open_pipe(lambda data: self._write(path, data))
        lines = LineBuffer(b"%d: " % task)
        self._labelled.append((path, lines))
        return self._open_pipe(lambda data: self._write(path, lines.feed(data)))

    def _open_terminal(self, local: int) -> tuple[int, int, int]:
        self._terminal, theirs = os.openpty()
        self.account.give(self.hand_over(theirs))
        termios.tcsetwinsize(theirs, self._placement.program.window)
        self._inputs[0] = InputPipe(self._reactor, os.dup(self._terminal), self._answer_feeds)
        self._pipes.adopt(self._terminal, partial(self._capture, local, 1))
        self._readers.append(self._terminal)
        return theirs, theirs, theirs

    def _capture(self, local: int, stream: int, data: bytes) -> None:
        launch, task = self._placement.launch, self._placement.rank(local)
        output = Output(launch.job, launch.attempt, time.time(), task, stream, data)
        self._link.report(output, lazily=len(data) < _SMALL_OUTPUT_BYTES)

    def _scanned(self, sink: Sink) -> Sink:
        launch = self._placement.launch

        def on_match(rule: int, line: str) -> None:
            self._link.report(Matched(launch.job, launch.attempt, time.time(), rule, line))

        def scan(data: bytes) -> None:
            sink(data)
            scanner.feed(data)

        self._scanners.append(scanner := Scanner(self._unfired, on_match))
        return scan

    def _open_pipe(self, sink: Sink) -> int:
        reader, writer = os.pipe()
        self._pipes.adopt(reader, self._scanned(sink) if self._unfired else sink)
        self.account.give(writer)
        self._readers.append(reader)
        self._writers.append(writer)
        return writer

    def _open_file(self, template: str, local: int) -> str:
        placement = self._placement
        path = placement.render(template, local)
        if path not in self._files:
            ours = placement.launch.node_index == 0 or "{{node." in template or "{{task" in template
            first = placement.launch.attempt_number == 1  # each attempt's output is kept
            truncate = os.O_TRUNC if placement.program.truncate and ours and first else 0
            self._files[path] = self.account.open(
                path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | truncate
            )
        return path

    def _write(self, path: str, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self._files[path], data) :]
        except OSError as error:
            self._fail(f"cannot write {path}: {error.strerror}")

    def _answer_feeds(self) -> None:
        if self._unanswered and all(
            pipe.waiting_bytes < _INPUT_BUFFER_BYTES for pipe in self._inputs.values()
        ):
            for feed in self._unanswered:
                self._link.send(InputTaken(feed.job, feed.sender, feed.number))
            self._unanswered.clear()
