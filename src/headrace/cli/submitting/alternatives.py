"""Reads the flags within `--or`."""

import shlex
from argparse import ArgumentError, ArgumentParser
from typing import NoReturn

from headrace.cli.console import UsageError
from headrace.client.jobspec.alternatives import KEYWORDS
from headrace.client.jobspec.options import OPTIONS
from headrace.formats.tree import Tree


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(None, message)


def parse_alternative(text: str) -> Tree:
    """The text of each flag that is given, by its Python keyword."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    for option in map(OPTIONS.__getitem__, KEYWORDS):
        action = "append" if option.repeats else "store" if option.metavar else "store_true"
        flags = filter(None, (*option.flags, option.slot_flag))
        parser.add_argument(*flags, dest=option.keyword, action=action, default=None)
    try:
        args, others = parser.parse_known_args(shlex.split(text))
    except (ArgumentError, ValueError) as error:
        raise UsageError(f"--or={text!r}: {error}") from None
    if others:
        raise UsageError(
            f"--or={text!r}: {others[0]} cannot differ; only the flags for the size can, "
            "and -t, --requires, --same, --spread and --span"
        )
    return {keyword: value for keyword, value in vars(args).items() if value is not None}
