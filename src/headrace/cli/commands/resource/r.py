"""Prints the instance's resources as R (RFC 20).

example:
  headrace resource R --states=free
"""

import json

from headrace.cli.console import Args, Parser
from headrace.cli.display import nodes as display
from headrace.cli.display.resource_sets import resources_in
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    display.add_node_flags(parser, display.SCHEDULER_STATES, table=False)


def run(args: Args) -> None:
    states = display.chosen_states(args, display.SCHEDULER_STATES, ("all",))
    with connect() as instance:
        nodes = display.chosen_nodes(args, instance.nodes())
        end = instance.uptime()["expiration"]
    print(json.dumps(resources_in(states, nodes)._replace(expiration=end or 0.0).to_dict()))
