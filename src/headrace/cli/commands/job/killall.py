"""Sends a signal to all your running jobs. Without --force it only counts them.

example:
  headrace job killall -f -s USR1
"""

from headrace.cli.arguments.all_jobs import act_on_all, add_all_flags
from headrace.cli.console import Args, Parser
from headrace.formats.signals import signal_number


def configure(parser: Parser) -> None:
    text = "the signal's name or number (default: TERM)"
    parser.add_argument("-s", "--signal", default="TERM", help=text)
    add_all_flags(parser)


def run(args: Args) -> int:
    number = signal_number(args.signal)
    return act_on_all(args, ["run"], lambda job: job.kill(number))
