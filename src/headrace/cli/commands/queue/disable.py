"""Makes a queue refuse new jobs. Those that it has still run.

example:
  headrace queue disable -m 'maintenance at noon'
"""

from headrace.cli.commands.queue.shared import add_switch_flags, switch
from headrace.cli.console import Args, Parser


def configure(parser: Parser) -> None:
    add_switch_flags(parser, with_reason=True)


def run(args: Args) -> None:
    switch(args, enabled=False)
