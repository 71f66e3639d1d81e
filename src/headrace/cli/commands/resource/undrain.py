"""Lets drained nodes take jobs again.

example:
  headrace resource undrain 2-3
"""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect, pool_of
from headrace.protocol import requests


def configure(parser: Parser) -> None:
    parser.add_argument("targets", metavar="TARGETS", help="the nodes, as a hostlist or as ranks")
    parser.add_argument("reason", nargs="*", metavar="REASON", help="a note for the manager's log")
    parser.flag("-f", "--force", "-u", "--update", help="skip the nodes that are not drained")


def run(args: Args) -> None:
    with connect() as instance:
        pool_of(instance).call_once(
            requests.UndrainNodes(
                targets=args.targets, reason=" ".join(args.reason), force=args.force
            )
        )
