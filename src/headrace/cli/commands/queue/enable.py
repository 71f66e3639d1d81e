"""Lets a queue take jobs again.

example:
  headrace queue enable --all
"""

from headrace.cli.console import Args, Parser
from headrace.cli.queue_control import add_switch_flags, switch


def configure(parser: Parser) -> None:
    add_switch_flags(parser, with_reason=False)


def run(args: Args) -> None:
    switch(args, enabled=True)
