"""Stops the manager and its agents. Running jobs are canceled; pending ones wait for the next
`headrace start` or submit.

example:
  headrace queue drain && headrace shutdown
"""

from headrace.cli.console import Args, Parser, complain
from headrace.client.lifetime import stop_instance
from headrace.client.link.address import Address


def configure(parser: Parser) -> None:
    parser.add_argument("--state", metavar="DIR", help="stop the instance of this state directory")
    parser.flag("--background", help="return without waiting until it has stopped")
    parser.flag("--quiet", help="say nothing if it was not running")
    parser.flag(
        "-y", "--yes", help="has no effect, as nothing is asked; for compatibility with Flux"
    )


def run(args: Args) -> None:
    if not stop_instance(Address(state=args.state), wait=not args.background) and not args.quiet:
        complain("the instance was not running")
