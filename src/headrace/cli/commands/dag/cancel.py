"""Closes a DAG, and cancels all its active jobs.

example:
  headrace dag cancel study
"""

from headrace.cli.console import Args, Parser, complain
from headrace.client.instance import connect
from headrace.formats.text import plural


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the name of the DAG")
    parser.add_argument(
        "-m", "--message", default="", metavar="NOTE", help="record this note in the eventlog"
    )
    parser.flag("-q", "--quiet", help="do not say how many jobs were canceled")


def run(args: Args) -> None:
    with connect() as instance:
        count = instance.dag(args.name).cancel(args.message)
    if not args.quiet:
        complain(f"canceled {plural(count, 'job')}")
