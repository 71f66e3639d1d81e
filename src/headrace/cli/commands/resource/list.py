"""Lists resources as the scheduler sees them. A node that is drained or offline is down.

examples:
  headrace resource list
  headrace resource list -s free -no '{ncores}'
"""

from headrace.cli.console import Args, Parser
from headrace.cli.display import nodes as display
from headrace.cli.display.columns import print_columns
from headrace.client.cluster import nodes_from
from headrace.client.instance import connect, pool_of
from headrace.protocol import requests

_FORMAT = (
    "{state:>10} ?+:{queue:<5} ?+:{propertiesx:<10} {nnodes:>6} {ncores:>8} {ngpus:>8} {nodelist}"
)


def configure(parser: Parser) -> None:
    display.add_node_flags(parser, display.SCHEDULER_STATES)


def run(args: Args) -> None:
    states = display.chosen_states(args, display.SCHEDULER_STATES, ("free", "allocated", "down"))
    with connect() as instance:
        reply = pool_of(instance).call(requests.DescribeResources())
    nodes = display.chosen_nodes(args, nodes_from(reply))
    rows = [display.in_scheduler_state(state, nodes) for state in states]
    if args.json:
        ranks = {node.rank for row in rows for node, _ in row.members}
        totals = {row.state: display.totals_of(row) for row in rows}
        chosen = [node for node in nodes if node.rank in ranks]
        display.print_nodes_json(chosen, states=totals, pools=reply["pools"])
        return
    display.print_nodes(args, _FORMAT, rows, skip_empty=bool(args.include))
    if reply["pools"] and not (args.format or args.no_header):
        print()
        pools = [[name, str(p["free"]), str(p["units"])] for name, p in reply["pools"].items()]
        print_columns([["POOL", "FREE", "TOTAL"], *pools], text_columns=1)
