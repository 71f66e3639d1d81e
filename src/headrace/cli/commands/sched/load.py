"""Swaps the scheduling policy. Running jobs go on, and the choice outlasts a restart.

example:
  headrace sched load conservative
"""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    text = "the policy: fcfs, easy, easy-sjbf, conservative, learned, or the name of a plug-in"
    parser.add_argument("name", metavar="NAME", help=text)


def run(args: Args) -> None:
    with connect() as instance:
        instance.load_policy(args.name)
