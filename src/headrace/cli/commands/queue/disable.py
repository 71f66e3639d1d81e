"""Makes a queue refuse new jobs. Those that it has still run.

example:
  headrace queue disable -m 'maintenance at noon'
"""

from headrace.cli.console import Args, Parser
from headrace.cli.queue_control import add_switch_flags, switch


def configure(parser: Parser) -> None:
    add_switch_flags(parser, with_reason=True)


def run(args: Args) -> None:
    switch(args, enabled=False)
