"""Forgets what became of a symbol's producers, so that a past failure fails no later consumer.

It also forgets the message of that name, so that later jobs wait for it to be sent again.

example:
  headrace symbol clear inputs
"""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("symbol", metavar="SYMBOL", help="the symbol: a name, or file:///PATH")
    text = "the scope of the symbol (default: user)"
    parser.add_argument("--scope", choices=("user", "global"), default="user", help=text)


def run(args: Args) -> None:
    with connect() as instance:
        instance.clear_symbol(args.symbol, scope=args.scope)
