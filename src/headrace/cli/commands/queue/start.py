"""Lets a queue start its jobs again.

example:
  headrace queue start --all
"""

from headrace.cli.console import Args, Parser
from headrace.cli.queue_control import add_switch_flags, switch


def configure(parser: Parser) -> None:
    add_switch_flags(parser, with_reason=False)


def run(args: Args) -> None:
    switch(args, started=True)
