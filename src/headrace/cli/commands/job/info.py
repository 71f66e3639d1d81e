"""Prints one of a job's records as JSON.

example:
  headrace job info ID R
"""

import json

from headrace.cli.console import Args, Parser, about, read_id
from headrace.cli.display.events import LOG_NAMES, read_events
from headrace.client.instance import connect
from headrace.errors import FormatError

_KEYS = "jobspec, R, eventlog, sched, guest.exec.eventlog or guest.output"


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")
    text = "the record: jobspec, R, eventlog, sched, guest.exec.eventlog or guest.output"
    parser.add_argument("key", metavar="KEY", help=text)
    parser.flag(
        "-b", "--base", "-o", "--original", help="print the jobspec or R without later updates"
    )
    parser.flag("--json", help="print JSON, which is the default")


def run(args: Args) -> None:
    job_id = read_id(args.id)
    if args.key not in ("jobspec", "R", *LOG_NAMES):
        raise FormatError(f"a job has no {args.key!r}; ask for {_KEYS}")
    with connect() as instance, about(job_id):
        job = instance.job(job_id)
        if args.key in LOG_NAMES:
            for event in read_events(job, args.key, follow=False):
                print(event.to_json())
        else:
            read = job.jobspec if args.key == "jobspec" else job.resource_set
            print(json.dumps(read(base=args.base)))
