"""Keeps a queue from starting jobs. It still takes them, and running ones go on.

example:
  headrace queue stop --all
"""

from headrace.cli.commands.queue.shared import add_switch_flags, switch
from headrace.cli.console import Args, Parser


def configure(parser: Parser) -> None:
    add_switch_flags(parser, with_reason=True)


def run(args: Args) -> None:
    switch(args, started=False)
