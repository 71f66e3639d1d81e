"""Says whether each queue takes new jobs, and whether it starts them.

example:
  headrace queue status --verbose
"""

from headrace.cli.commands.queue.shared import add_queue_choice, names_in, print_status
from headrace.cli.console import Args, Parser
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    add_queue_choice(parser)


def run(args: Args) -> None:
    with connect() as instance:
        print_status(args, instance.queues(*names_in(args)), "enabled", "started")
