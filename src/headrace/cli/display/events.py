"""Eventlogs on the command line: which one, and how its events are written."""

import base64
import contextlib
import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

from headrace.cli.console import Args, Parser
from headrace.cli.display.color import add_color_flag, paint, wants_color
from headrace.client.follow.cursors import Stream
from headrace.client.job import Job
from headrace.errors import FormatError, RefusedError
from headrace.formats.text import printable
from headrace.formats.tree import Tree
from headrace.model.job.eventlog import Event
from headrace.views.fields import compact
from headrace.views.ids import shown, with_ids_shown

LOG_NAMES: dict[str, Stream] = {
    "eventlog": "main",
    "exec": "exec",
    "guest.exec.eventlog": "exec",
    "sched": "sched",
    "output": "output",
    "guest.output": "output",
}


def add_event_flags(parser: Parser, with_path: bool = True) -> None:
    text = "the format of the output (default: text)"
    parser.add_argument("-f", "--format", choices=("text", "json"), default="text", help=text)
    text = "the same as --format=json"
    parser.add_argument("--json", dest="format", action="store_const", const="json", help=text)
    parser.add_argument(
        "-T", "--time-format", choices=("raw", "iso", "offset", "human"), help="how times are shown"
    )
    parser.flag("-H", "--human", help="show times as a date, then offsets from it")
    add_color_flag(parser, "-L")
    if with_path:
        text = "which log to read: eventlog (default), exec, sched or output"
        parser.add_argument("-p", "--path", default="eventlog", help=text)


def read_events(job: Job, path: str, follow: bool, timeout: float | None = None) -> Iterator[Event]:
    if path not in LOG_NAMES:
        raise FormatError(f"there is no eventlog {path!r}; known: {', '.join(LOG_NAMES)}")
    if (log := LOG_NAMES[path]) == "output":
        return _output_events(job, follow, timeout)
    return job.events(log=log, follow=follow, timeout=timeout)


class EventWriter:
    def __init__(self, args: Args) -> None:
        self._json = args.format == "json"
        self._times = args.time_format or ("human" if args.human else "raw")
        self._color = wants_color(args.color)
        self._origin: float | None = None

    def skip(self, event: Event) -> None:
        """Offsets count from the first event, shown or not."""
        if self._times == "offset" and self._origin is None:
            self._origin = event.timestamp

    def write(self, event: Event, job_id: int | None = None) -> None:
        if self._json:
            whose = {"id": job_id, "jobid": shown(job_id)} if job_id else {}
            line = json.dumps(whose | event.to_dict(), separators=(",", ":"))
        else:
            time, name = self._time(event.timestamp), printable(event.name)
            if self._color:
                time, name = paint(time, "green"), paint(name, _color_of(event))
            pairs = [f"{key}={compact(value)}" for key, value in (event.context or {}).items()]
            line = " ".join(
                [time, *([shown(job_id)] if job_id else []), name, *map(with_ids_shown, pairs)]
            )
        sys.stdout.write(line + "\n")
        sys.stdout.flush()

    def _time(self, timestamp: float) -> str:
        if self._times == "raw":
            return f"{timestamp:.6f}"
        if self._times == "iso":
            return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        if self._times == "offset":
            self._origin = self._origin or timestamp
            return f"{timestamp - self._origin:.6f}"
        if self._origin is None or timestamp // 60 != self._origin // 60:
            self._origin = timestamp
            return f"[{datetime.fromtimestamp(timestamp):%b%d %H:%M}]"
        return f"[{timestamp - self._origin:+11.6f}]"


def _color_of(event: Event) -> str:
    return "red" if event.name == "exception" else "yellow"


def _output_events(job: Job, follow: bool, timeout: float | None) -> Iterator[Event]:
    """The stored output, in the form of RFC 24."""
    info, streams = job.info(), ("stdout", "stderr")
    header = {
        "version": 1,
        "encoding": dict.fromkeys(streams, "UTF-8"),
        "count": dict.fromkeys(streams, info.ntasks),
        "options": {},
    }
    yield Event(latest := info.t_run or info.t_submit, "header", header)
    from headrace.cli.display.tasks import files_of_streams, redirections  # slow to import

    if files := files_of_streams(job):
        if follow:
            with contextlib.suppress(RefusedError):  # it has ended without starting
                job.wait_event("start", timeout=timeout)
            info = job.info()
        for redirection in redirections(job, info, files) if info.t_run else ():
            yield Event(latest := info.t_run or latest, "redirect", redirection)
    for chunk in job.chunks(follow=follow, timeout=timeout):
        context: Tree = {"stream": chunk.stream, "rank": str(chunk.task)}
        try:
            context["data"] = chunk.data.decode()
        except UnicodeDecodeError:
            context |= {"data": base64.b64encode(chunk.data).decode(), "encoding": "base64"}
        yield Event(latest := chunk.timestamp, "data", context)
    if ended := (job.info() if follow else info).t_inactive:
        for stream in (stream for stream in streams if stream not in files):
            yield Event(max(ended, latest), "data", {"stream": stream, "rank": "all", "eof": True})
