"""Lets a queue start its jobs again.

example:
  headrace queue start --all
"""

from headrace.cli.commands.queue.shared import add_switch_flags, switch
from headrace.cli.console import Args, Parser


def configure(parser: Parser) -> None:
    add_switch_flags(parser, with_reason=False)


def run(args: Args) -> None:
    switch(args, started=True)
