"""Waits until no job is active."""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect
from headrace.formats import duration


def configure(parser: Parser) -> None:
    parser.add_argument("-t", "--timeout", metavar="DURATION", help="give up after this long")


def run(args: Args) -> None:
    timeout = duration.parse(args.timeout) if args.timeout else None
    with connect() as instance:
        try:
            instance.drain(timeout)
        except TimeoutError:
            raise TimeoutError(f"timed out after {args.timeout}: jobs are still active") from None
