"""Sends a signal to every task of running jobs."""

import signal

from headrace.cli.console import Args, Parser, for_each
from headrace.client.instance import connect
from headrace.errors import FormatError


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID")
    parser.add_argument("-s", "--signal", default="TERM", help="a name or a number (TERM)")


def run(args: Args) -> int:
    number = _signal_number(args.signal)
    with connect() as instance:
        return for_each(args.ids, lambda job_id: instance.job(job_id).kill(number))


def _signal_number(text: str) -> int:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name in signal.Signals.__members__:
        return signal.Signals[name]
    if text.isdecimal() and len(text) < 3 and 0 < int(text) < signal.NSIG:
        return int(text)
    raise FormatError(f"{text!r} is not a signal; name one such as TERM, SIGUSR1 or 9")
