"""Lists nodes by their health, with the reason for a drain and the job that a node is stuck on.

A star after the state marks a node that is offline.

example:
  headrace resource status --states=drain
"""

from headrace.cli.console import Args, Parser
from headrace.cli.display import nodes as display
from headrace.client.instance import connect

_FORMAT = "{state:>12} {up:>2} {nnodes:>6} +:{nodelist:<8} ?+:{job:<3} ?:{reason}"
_SHOWN = ("avail", "prolog", "epilog", "draining", "drained")
_STATES = (*_SHOWN, "drain", "housekeeping", "allocated", "online", "offline")


def configure(parser: Parser) -> None:
    display.add_node_flags(parser, _STATES)


def run(args: Args) -> None:
    states = display.chosen_states(args, _STATES, _SHOWN)
    with connect() as instance:
        nodes = display.chosen_nodes(args, instance.nodes())
    rows = [row for state in states for row in display.in_health_state(state, nodes)]
    if args.json:
        ranks = {node.rank for row in rows for node, _ in row.members}
        display.print_nodes_json([node for node in nodes if node.rank in ranks])
    else:
        display.print_nodes(args, _FORMAT, rows, skip_empty=not args.states)
