"""Closes a DAG to all but its own jobs. Any other submit with its name opens a new one.

example:
  headrace dag close study
"""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the name of the DAG")


def run(args: Args) -> None:
    with connect() as instance:
        instance.dag(args.name).close()
