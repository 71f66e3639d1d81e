"""Waits until a job has had an event, and prints it.

examples:
  headrace job wait-event f2oLkTLb start
  headrace job wait-event -t 30s -p exec f2oLkTLb shell.start
"""

import os

from headrace.cli.console import Args, Parser, UsageError, about, key_and_value, read_id
from headrace.cli.display.events import EventWriter, add_event_flags, read_events
from headrace.client.instance import connect
from headrace.errors import RefusedError
from headrace.formats import duration
from headrace.formats.text import json_or_text
from headrace.model.job.eventlog import Event
from headrace.views.ids import shown


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("id", metavar="ID", help="the job's id")
    add("event", metavar="EVENT", help="the name of the event, such as start or clean")
    add_event_flags(parser)
    add("-t", "--timeout", metavar="DURATION", help="give up after this long")
    text = "wait for an event whose context has this value"
    add("-m", "--match-context", metavar="KEY=VALUE", action="append", help=text)
    add("-c", "--count", type=int, default=1, metavar="N", help="wait for the Nth such event")
    parser.flag("-q", "--quiet", help="do not print the event")
    parser.flag("-v", "--verbose", help="also print the events that came before it")
    text = "has no effect, as it always waits; for compatibility with Flux"
    parser.flag("-W", "--waitcreate", help=text)


def run(args: Args) -> None:
    job_id, writer, left = read_id(args.id), EventWriter(args), args.count
    timeout = duration.parse(args.timeout) if args.timeout else None
    wanted = [key_and_value(pair) for pair in args.match_context or ()]
    if left < 1:
        raise UsageError("--count must be 1 or more")
    with connect() as instance, about(job_id):
        try:
            for event in read_events(instance.job(job_id), args.path, True, timeout):
                left -= event.name == args.event and _has(event, wanted)
                (writer.write if (args.verbose if left else not args.quiet) else writer.skip)(event)
                if not left:
                    return
        except TimeoutError:
            raise TimeoutError(
                f"{shown(job_id)}: timed out after {args.timeout} without the event {args.event!r}"
            ) from None
        raise RefusedError(f"the job ended, and the event {args.event!r} never came")


def _has(event: Event, wanted: list[tuple[str, str]]) -> bool:
    context = event.context or {}
    return all(key in context and _is_same(context[key], text) for key, text in wanted)


def _is_same(value: object, text: str) -> bool:
    """An id within the value matches with `ƒ` or `f`, whichever the user's terminal showed."""
    typed = os.fsencode(text).decode(errors="replace").replace("ƒ", "f")
    plain = value.replace("ƒ", "f") if isinstance(value, str) else value
    return plain in (typed, json_or_text(typed)) or value == json_or_text(text)
