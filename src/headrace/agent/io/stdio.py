"""The standard streams of one job's tasks on this node.

A file goes to the task as a descriptor. Only output that is captured, labelled, limited or scanned
passes through the agent. `open_for` makes a task's pipes, and only names its files, for a worker
thread to open. `close` passes on what is left in the pipes, so all output comes before the exit.
"""

import contextlib
import os
import termios
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from headrace.agent.io.clipping import Clipper
from headrace.agent.io.pipes import InputPipe, OutputPipes, Sink
from headrace.agent.io.scanner import Scanner
from headrace.agent.io.writer import FileWriter
from headrace.agent.launch.account import OWN
from headrace.agent.launch.placement import Placement
from headrace.agent.link.connection import Link
from headrace.agent.workers import Work
from headrace.formats import idset
from headrace.formats.lines import LineBuffer
from headrace.model.orders import FILE_GAP, STDERR_TAIL, Matched, Output
from headrace.protocol.agent_messages import Feed, InputTaken
from headrace.system.reactor import Reactor

_SMALL_OUTPUT_BYTES = 1024
# Input buffered for one task before the sender must wait. Some tasks never read theirs.
_INPUT_BUFFER_BYTES = 8 * 2**20


class File(NamedTuple):
    name: str  # as the user gave it
    path: str
    flags: int
    writer: FileWriter | None = None
    pipe: int = -1  # with a writer, what the task gets in the file's place


Streams = tuple[int | File, ...]


class Stdio:
    def __init__(
        self,
        reactor: Reactor,
        link: Link,
        pipes: OutputPipes,
        placement: Placement,
        on_stall: Callable[[], None],
    ) -> None:
        """`on_stall` is called when `stalled_file` may have changed."""
        self._reactor = reactor
        self._link = link
        self._pipes = pipes
        self._placement = placement
        self._on_stall = on_stall
        self.account = OWN
        self._terminal: int | None = None  # our end, for its size
        self._readers: list[int] = []
        self.file_writers: dict[str, FileWriter] = {}  # by path
        self._held_for: dict[FileWriter, list[int]] = {}  # the pipes that wait for each
        self._labelled: list[tuple[FileWriter, LineBuffer]] = []
        self._clippers: dict[FileWriter, Clipper] = {}
        self._unfired = dict(enumerate(placement.program.matchers))
        self._scanners: list[Scanner] = []
        self._stderr_files: dict[int, str] = {}  # by local task
        self._inputs: dict[int, InputPipe] = {}  # by task rank
        self._task_ends: list[int] = []
        # Keep a lone task's write ends open, so that its exit wakes us once, not for each pipe too.
        self._writers = self._task_ends if len(placement.tasks) > 1 else []
        self._fed: dict[str, int] = {}  # the latest number from each sender
        self._unanswered: list[Feed] = []

    def open_for(self, local: int) -> Streams:
        if self.has_terminal(local):
            return self._open_terminal(local)
        program = self._placement.program
        stdin, stdout = self._open_input(local), self._open_output(local, 1)
        shared = program.output_paths[1] == program.output_paths[2] and not program.labelled[2]
        # Through one descriptor, the two streams stay in the order in which they were written.
        if shared and isinstance(stdout, File) and not (program.labelled[1] or program.matchers):
            self._stderr_files[local] = stdout.path
            return stdin, stdout, stdout
        return stdin, stdout, self._open_output(local, 2)

    def has_terminal(self, local: int) -> bool:
        return bool(self._placement.program.window) and self._placement.rank(local) == 0

    def hand_over(self, fd: int) -> int:
        """A descriptor that is the task's alone, to be closed here once it has started."""
        self._task_ends.append(fd)
        return fd

    def close_task_ends(self) -> None:
        while self._task_ends:
            os.close(self._task_ends.pop())

    def take_task_ends(self) -> list[int]:
        """For a start that is given up: its thread may yet use them, so they must stay open."""
        ends = list({*self._task_ends, *self._writers})
        self._task_ends.clear()
        self._writers.clear()
        return ends

    @property
    def stalled_file(self) -> str:
        return next((path for path, writer in self.file_writers.items() if writer.stalled), "")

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

    def has_stderr_file(self, local: int) -> bool:
        return local in self._stderr_files

    def read_stderr_tail(self, work: Work, local: int) -> Output | None:
        """So that `why` can quote a failed task's last words, though they went to a file."""
        work.about_to("read", path := self._stderr_files[local])
        launch = self._placement.launch
        with contextlib.suppress(OSError):
            if self.account.test(os.path.isfile, path):
                with open(self.account.open(path, os.O_RDONLY), "rb") as file:
                    file.seek(max(0, file.seek(0, os.SEEK_END) - _SMALL_OUTPUT_BYTES))
                    tail = file.read(_SMALL_OUTPUT_BYTES)
                if tail:
                    origin = launch.job, launch.attempt, time.time(), self._placement.rank(local)
                    return Output(*origin, STDERR_TAIL, tail)
        return None

    def close(self) -> None:
        self.close_task_ends()
        while self._writers:
            os.close(self._writers.pop())
        for reader in self._readers:
            self._pipes.close(reader)
        self._held_for.clear()
        for writer, lines in self._labelled:
            self._write_file(writer, lines.flush())
        for writer, clipper in self._clippers.items():
            end, left_out = clipper.finish()
            writer.write(end)
            if left_out:
                self._capture(0, FILE_GAP, b"%d" % left_out)
        for scanner in self._scanners:
            scanner.flush()
        for writer in self.file_writers.values():
            writer.close()
        for pipe in self._inputs.values():
            pipe.close()
        self._answer_feeds()
        self._inputs.clear()

    def discard(self) -> None:
        """Drops what has not been written yet."""
        while self.file_writers:
            self.file_writers.popitem()[1].abandon()
        # Break the reference cycle, so that the attempt is freed now and not by the collector.
        del self._on_stall

    def _open_input(self, local: int) -> int | File:
        template = self._placement.program.stdin_path
        if template and template != os.devnull:  # which needs no thread, since it cannot hang
            return self._file(template, local, os.O_RDONLY)
        if template or self._placement.launch.attempt > 1:  # fed input cannot be repeated
            reader = OWN.open(os.devnull, os.O_RDONLY)
        else:
            reader, writer = os.pipe()
            self.account.give(reader)  # so that the task can open it again as /dev/stdin
            task = self._placement.rank(local)
            self._inputs[task] = InputPipe(self._reactor, writer, self._answer_feeds)
        self._task_ends.append(reader)
        return reader

    def _open_output(self, local: int, stream: int) -> int | File:
        program = self._placement.program
        template = program.output_paths[stream]
        if template is None:
            return self._open_pipe(partial(self._capture, local, program.captured_as[stream]))
        file = self._file(template, local, self._output_flags(template))
        if stream == 2:
            self._stderr_files[local] = file.path
        limit = 0 if file.path == os.devnull else program.output_limit
        if not (program.labelled[stream] or program.matchers or limit):
            return file
        if (writer := self.file_writers.get(file.path)) is None:
            writer = FileWriter(self._reactor, program.labelled[stream], self._writer_changed)
            self.file_writers[file.path] = writer
            self._task_ends += writer.its_ends
            if limit:
                self._clippers[writer] = Clipper(limit)
        lines = LineBuffer(b"%d: " % self._placement.rank(local))
        if labelled := program.labelled[stream]:
            self._labelled.append((writer, lines))

        def write(data: bytes) -> None:
            self._write_file(writer, lines.feed(data) if labelled else data)
            if writer.backed_up:
                self._pipes.hold(reader)
                self._held_for.setdefault(writer, []).append(reader)

        pipe = self._open_pipe(write)
        reader = self._readers[-1]
        return file._replace(writer=writer, pipe=pipe)

    def _write_file(self, writer: FileWriter, data: bytes) -> None:
        clipper = self._clippers.get(writer)
        writer.write(clipper.feed(data) if clipper else data)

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

    def _file(self, template: str, local: int, flags: int) -> File:
        name = self._placement.render(template, local)
        return File(name, os.path.join("/", self._placement.program.cwd, name), flags)

    def _output_flags(self, template: str) -> int:
        placement = self._placement
        ours = placement.launch.node_index == 0 or "{{node." in template or "{{task" in template
        first = placement.launch.attempt_number == 1  # each attempt's output is kept
        truncate = os.O_TRUNC if placement.program.truncate and ours and first else 0
        return os.O_WRONLY | os.O_CREAT | os.O_APPEND | truncate

    def _writer_changed(self) -> None:
        for writer in list(self._held_for):
            if not writer.backed_up:
                for reader in self._held_for.pop(writer):
                    self._pipes.release(reader)
        self._on_stall()

    def _answer_feeds(self) -> None:
        if self._unanswered and all(
            pipe.waiting_bytes < _INPUT_BUFFER_BYTES for pipe in self._inputs.values()
        ):
            for feed in self._unanswered:
                self._link.send(InputTaken(feed.job, feed.sender, feed.number))
            self._unanswered.clear()
