"""Waits until no job is active.

example:
  headrace queue drain --timeout=2h && ./collect-results
"""

from headrace.cli.commands.queue.shared import add_wait_flags, wait_for_queue
from headrace.cli.console import Args, Parser


def configure(parser: Parser) -> None:
    add_wait_flags(parser)


def run(args: Args) -> None:
    wait_for_queue(args, idle=False)
