"""Keeps new jobs off nodes, and leaves running ones alone. With no nodes, lists the drained.

example:
  headrace resource drain node[2-3] the fans are being replaced
"""

from headrace.cli.console import Args, Parser
from headrace.cli.display import nodes as display
from headrace.client.instance import connect, pool_of
from headrace.protocol import requests

_FORMAT = "{timestamp!d:%b%d %R::<12} {state:<9} +:{ranks:<8} +:{reason:<30} {nodelist}"


def configure(parser: Parser) -> None:
    parser.add_argument(
        "targets", nargs="?", metavar="TARGETS", help="the nodes, as a hostlist or as ranks"
    )
    text = "why they are drained, as shown by `resource status`"
    parser.add_argument("reason", nargs="*", metavar="REASON", help=text)
    text = "replace the reason of a node that is already drained; given twice, its time too"
    parser.add_argument("-f", "--force", action="count", default=0, help=text)
    parser.flag("-u", "--update", help="leave a node that is drained already as it is")
    display.add_node_flags(parser)


def run(args: Args) -> None:
    with connect() as instance:
        if args.targets is not None:
            forced: list[requests.DrainMode] = ["new", "reason", "all"]
            mode: requests.DrainMode = "update" if args.update else forced[min(args.force, 2)]
            reason = " ".join(args.reason)
            pool_of(instance).call_once(
                requests.DrainNodes(targets=args.targets, reason=reason, mode=mode)
            )
            return
        nodes = [node for node in display.chosen_nodes(args, instance.nodes()) if node.drained]
    if args.json:
        display.print_nodes_json(nodes)
    else:
        display.print_nodes(args, _FORMAT, display.in_health_state("drain", nodes), skip_empty=True)
