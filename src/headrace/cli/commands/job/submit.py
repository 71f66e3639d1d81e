"""Queues a jobspec file, in YAML or JSON, and prints the job's id.

A jobspec that names no directory or no environment gets those of this command.
"""

import contextlib

from headrace.cli.console import Args, Parser, comma_list, shown, warn
from headrace.cli.submitting.bulk import print_jobspec
from headrace.client.address import Address
from headrace.client.connection import Connection
from headrace.client.jobspec import Jobspec, parts_of
from headrace.client.submission import Submission, submit_all
from headrace.formats.urgency import parse_flags, parse_urgency


def configure(parser: Parser) -> None:
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="default: stdin")
    parser.add_argument("-u", "--urgency", default="default", help="0 to 31, hold or expedite")
    parser.add_argument("-f", "--flags", action="append", help="waitable, for `job wait`")
    parser.flag("--dry-run", help="check the file and print it as JSON; needs no instance")


def run(args: Args) -> None:
    parts, urgency = parts_of(Jobspec.from_file(args.file)), parse_urgency(args.urgency)
    parse_flags(flags := comma_list(args.flags))
    if args.dry_run:
        print_jobspec(parts)
        return
    with contextlib.closing(Connection(Address())) as connection:
        ((job_id,),) = submit_all(connection, [Submission(parts, urgency, tuple(flags))], warn)
    print(shown(job_id))
