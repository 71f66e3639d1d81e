"""Sends a message to the jobs that wait for it, now or later, until `symbol clear` forgets it.

example:
  headrace submit --dependency=message:approved ./publish
  headrace symbol send approved
"""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the name of the message")
    text = "whose jobs get it: yours, or all that ask for a global one (default: user)"
    parser.add_argument("--scope", choices=("user", "global"), default="user", help=text)


def run(args: Args) -> None:
    with connect() as instance:
        instance.send_message(args.name, scope=args.scope)
