"""A terminal attached to a job: output out, input in, and signals passed on."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from headrace.cli.console import complain, warn
from headrace.cli.display.output import OutputWriter
from headrace.cli.interactive.terminal import raw_terminal, window_size
from headrace.client.follow.cursors import Follower, Page, Stream, split_event_name
from headrace.client.instance import Instance, pool_of
from headrace.client.job import Job
from headrace.errors import HeadraceError, RefusedError
from headrace.formats.text import printable
from headrace.formats.tree import get_path
from headrace.model.job.eventlog import Event
from headrace.model.job.explanation import PIPED_INPUT
from headrace.model.job.info import JobInfo, exit_code
from headrace.model.job.outcome import JobException, describe_end
from headrace.model.job.states import PENDING
from headrace.model.jobspec.updates import RETRIES_PATH
from headrace.protocol import requests
from headrace.system.variables import WARNING_VARIABLE
from headrace.views.fields import compact
from headrace.views.ids import shown

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2)
_INPUT_GONE = "its piped input is gone, so it cannot be tried again; give it as a file with --input"
_SECOND_PRESS_SECONDS = 2.0
_SAY_PENDING_AFTER_SECONDS = 2.0


@dataclass(kw_only=True)
class Attachment:
    instance: Instance
    job: Job
    label: bool = False
    label_width: int = 0
    labels: Sequence[int] = ()
    unbuffered: bool = False
    read_only: bool = False
    feeds_input: bool = True
    stdin_ranks: str | None = None
    show_events: bool = False
    show_exec: bool = False
    until: str | None = None
    tail: int | None = None
    owns_job: bool = False  # true for `run`, which cancels its job if it is itself ended
    warnings: Sequence[str] = ()  # given only if the job waits, since its failure says the same

    def run(self) -> int:
        """Returns the job's exit code."""
        info = self.job.info()
        self._submitted_at = info.t_submit
        self._failure: JobException | None = None  # of the current attempt
        self._input_taken = self._input_gone = False
        self._on_terminal = info.result is None and self._shares_terminal()
        if info.result is None:
            self._stand_by(info)
        try:
            with contextlib.ExitStack() as stack:
                if self._on_terminal:
                    with contextlib.suppress(RefusedError):  # before raw mode, so that Ctrl-C works
                        self.job.wait_event("start")
                    stack.enter_context(raw_terminal())
                    self.unbuffered = True
                    self.resize()
                reached = self._show(info)
        except BrokenPipeError:
            if self.owns_job:
                self.cancel("its output was closed")
            raise
        info = self.job.info()
        if reached and self.until not in ("finish", "clean"):
            return 0
        if self._input_gone:
            complain(f"{shown(info.id)} failed: {_INPUT_GONE}")
            return exit_code(info) or 1
        if not info.success:
            self.report_failure(info)
        return exit_code(info)

    def report_failure(self, info: JobInfo) -> None:
        end = f"{shown(info.id)} {describe_end(info.exception, info.waitstatus)}"
        complain(f"{end}; {_INPUT_GONE}" if self._forwent_retry(info) else end)

    def _forwent_retry(self, info: JobInfo) -> bool:
        from headrace.model.job.suggestions import ran_out  # which a job that succeeds never needs

        if not info.memo.get(PIPED_INPUT) or info.result == "CANCELED":
            return False
        return ran_out(info.exception) or bool(get_path(self.job.jobspec(), RETRIES_PATH))

    def resize(self) -> None:
        if self._on_terminal:
            request = requests.Input(
                id=self.job.id,
                sender="window",
                number=0,
                tasks=None,
                eof=False,
                window=window_size(),
            )
            pool_of(self.instance).call(request)

    @property
    def _says_why(self) -> bool:
        return sys.stderr.isatty() and not self.show_events

    def _shares_terminal(self) -> bool:
        if self.read_only or not (self.feeds_input and os.isatty(0)):
            return False
        return bool(get_path(self.job.jobspec(), "attributes.system.shell.options.pty"))

    def _stand_by(self, info: JobInfo) -> None:
        if not self.read_only:
            _Signals(self).listen()
            if self.feeds_input:
                threading.Thread(target=self._feed, daemon=True).start()
        if info.state in PENDING and (self.warnings or self._says_why):
            timer = threading.Timer(_SAY_PENDING_AFTER_SECONDS, self._say_pending)
            timer.daemon = True
            timer.start()

    def _show(self, info: JobInfo) -> bool:
        """Returns whether it stopped at the event that it was told to wait for."""
        log, until = split_event_name(self.until or "")
        streams: list[Stream] = ["output", "main"]
        if self.show_exec or log == "exec":
            streams.append("exec")
        # With one task, lines cannot interleave, so a prompt or progress bar is shown at once.
        alone = info.ntasks == 1 and (info.state not in PENDING or info.ncores == 1)
        whole_lines = not (alone or self.unbuffered)
        backlog = _Tail(self.tail)
        writer = OutputWriter(backlog.write, "" if self.label else None, whole_lines)
        writer.label_width, writer.labels = self.label_width, self.labels
        reached = False
        for page in Follower(pool_of(self.instance), self.job.id, streams).pages(follow=True):
            writer.show(page.chunks)
            if page.caught_up:
                backlog.release()
            self._show_events(page)
            watched = page.exec_events if log == "exec" else page.events
            if reached := any(event.name == until for event in watched):
                break
        writer.flush()
        return reached

    def _show_events(self, page: Page) -> None:
        lines = [("exec", event) for event in page.exec_events if self.show_exec]
        lines += [("job", event) for event in page.events if self.show_events or _is_notice(event)]
        for source, event in sorted(lines, key=lambda line: line[1].timestamp):
            details = f" {compact(event.context)}" if event.context else ""
            line = f"{event.timestamp - self._submitted_at:.3f}s: {source}.{event.name}{details}"
            print(printable(line), file=sys.stderr, flush=True)
        for _, name, context in page.events:
            if name == "abort" and context:
                self._failure = JobException(context["type"], 0, context["note"])
            elif name == "requeue" and context:
                end, self._failure = describe_end(self._failure, context["status"]), None
                if self._input_taken:
                    self._lose_input(f"attempt {context['attempt']} {end}")
                else:
                    complain(f"attempt {context['attempt']} {end}; trying again")

    def _lose_input(self, news: str) -> None:
        """The next attempt would read nothing, and might take that for all of its input."""
        complain(news)
        self._input_gone = True
        if self.owns_job:
            self.cancel(_INPUT_GONE)

    def _feed(self) -> None:
        with contextlib.suppress(HeadraceError):  # the main thread will report the same error
            self.job.feed(self._watched_stdin(), tasks=self.stdin_ranks)

    def _watched_stdin(self) -> Iterator[bytes]:
        for data in _read_stdin():
            if not (self._input_taken or os.isatty(0)):
                self._input_taken = True
                self._forbid_retries()
            yield data

    def _forbid_retries(self) -> None:
        """Before any input is sent, since a retry could end before a cancel reached it."""
        system = get_path(self.job.jobspec(), "attributes.system", {})
        if system.get("retry") or system.get("auto"):
            with contextlib.suppress(HeadraceError):  # `_lose_input` is still there
                self.job.add_memo({PIPED_INPUT: True})

    def _say_pending(self) -> None:
        with contextlib.suppress(HeadraceError):
            if self.job.info().state in PENDING:
                for warning in self.warnings:
                    warn(warning)
                if self._says_why:
                    complain(self.job.why())

    def cancel(self, note: str) -> None:
        with contextlib.suppress(RefusedError):
            self.job.cancel(note)


class _Signals:
    """As in Flux: Ctrl-C twice cancels, and Ctrl-C then Ctrl-Z detaches.

    A thread takes the signals, since a handler may not run while the main thread waits for news.
    """

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._pressed_at = -_SECOND_PRESS_SECONDS
        # A signal that is ignored, as under nohup, stays ignored.
        forwarded = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
        self._numbers = {signal.SIGINT, signal.SIGTSTP, signal.SIGWINCH, *forwarded}

    def listen(self) -> None:
        """Call before any other thread is started."""
        signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            number = signal.sigwait(self._numbers)
            armed = time.monotonic() - self._pressed_at < _SECOND_PRESS_SECONDS
            try:
                self._handle(number, armed)
            except HeadraceError as error:
                complain(str(error))

    def _handle(self, number: int, armed: bool) -> None:
        job = self._attachment.job
        if number == signal.SIGINT and armed:
            self._attachment.cancel("interrupted by ctrl-C")
        elif number == signal.SIGINT:
            self._pressed_at = time.monotonic()
            _say("one more ctrl-C within 2s to cancel, or ctrl-Z to detach")
        elif number == signal.SIGTSTP and armed:
            _say(f"detached; `headrace job attach {shown(job.id)}` comes back")
            os._exit(0)
        elif number == signal.SIGTSTP:
            os.kill(os.getpid(), signal.SIGSTOP)
        elif number == signal.SIGWINCH:
            self._attachment.resize()
        elif str(number) != os.environ.get(WARNING_VARIABLE):
            self._forward(number)

    def _forward(self, number: int) -> None:
        try:
            self._attachment.job.kill(number)
        except RefusedError:  # it has no tasks to take the signal
            if number in (signal.SIGTERM, signal.SIGHUP):
                if self._attachment.owns_job:
                    self._attachment.cancel(f"its command received {signal.Signals(number).name}")
                os._exit(128 + number)


class _Tail:
    """Holds back earlier output, to show only its last lines."""

    def __init__(self, lines: int | None) -> None:
        self._held: deque[tuple[str, bytes]] | None = None if lines is None else deque(maxlen=lines)

    def write(self, stream: str, data: bytes) -> None:
        held = self._held
        if held is None:
            file = getattr(sys, stream).buffer
            file.write(data)
            file.flush()
            return
        if held and held[-1][0] == stream and not held[-1][1].endswith(b"\n"):
            data = held.pop()[1][-(2**20) :] + data
        *whole, rest = data.split(b"\n")
        held.extend((stream, line + b"\n") for line in whole)
        held.extend([(stream, rest)] if rest else [])

    def release(self) -> None:
        held, self._held = self._held, None
        for stream, line in held or ():
            self.write(stream, line)


def _say(message: str) -> None:
    # Not through sys.stderr, whose lock the main thread may hold while a pipe is full.
    with contextlib.suppress(OSError):
        os.write(2, f"headrace: {message}\n".encode())


def _is_notice(event: Event) -> bool:
    """Whether to print an event at once. A fatal exception is reported when the job ends."""
    return event.name == "exception" and bool((event.context or {}).get("severity"))


def _read_stdin() -> Iterator[bytes]:
    with contextlib.suppress(OSError):
        # Reading its terminal would stop a command that runs in the background.
        while os.isatty(0) and os.tcgetpgrp(0) != os.getpgrp():
            time.sleep(0.5)
    with contextlib.suppress(OSError):
        while data := os.read(0, 2**20):
            yield data
