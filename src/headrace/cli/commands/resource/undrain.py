"""Lets drained nodes take jobs again.

example:
  headrace resource undrain 2-3
"""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect, pool_of
from headrace.protocol import requests


def configure(parser: Parser) -> None:
    parser.add_argument("targets", metavar="TARGETS", help="a hostlist, or ranks")
    parser.add_argument("reason", nargs="*", metavar="REASON", help="for the manager's log")
    parser.flag("-f", "--force", "-u", "--update", help="pass over nodes that are not drained")


def run(args: Args) -> None:
    with connect() as instance:
        pool_of(instance).call_once(
            requests.UndrainNodes(
                targets=args.targets, reason=" ".join(args.reason), force=args.force
            )
        )
