"""Counts nodes, cores and GPUs in one line.

example:
  headrace resource info --states=free
"""

import json

from headrace.cli.console import Args, Parser
from headrace.cli.display import nodes as display
from headrace.client.instance import connect
from headrace.formats.text import plural


def configure(parser: Parser) -> None:
    display.add_node_flags(parser, display.SCHEDULER_STATES, table=False)


def run(args: Args) -> None:
    states = display.chosen_states(args, display.SCHEDULER_STATES, ("all",))
    with connect() as instance:
        nodes = display.chosen_nodes(args, instance.nodes())
    totals = display.totals_of(display.union(display.in_scheduler_state(s, nodes) for s in states))
    nouns = {"nnodes": "Node", "ncores": "Core", "ngpus": "GPU"}
    counts = (plural(totals[key], noun) for key, noun in nouns.items())
    print(json.dumps(totals) if args.json else ", ".join(counts))
