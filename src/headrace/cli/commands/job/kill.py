"""Sends a signal to every task of running jobs.

example:
  headrace job kill -s USR1 ID
"""

from headrace.cli.console import Args, Parser, for_each
from headrace.client.instance import connect
from headrace.formats.signals import signal_number


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the jobs to signal")
    parser.add_argument(
        "-s", "--signal", default="TERM", help="the signal's name or number (default: TERM)"
    )


def run(args: Args) -> int:
    number = signal_number(args.signal)
    with connect() as instance:
        return for_each(args.ids, lambda job_id: instance.job(job_id).kill(number))
