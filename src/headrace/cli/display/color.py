"""The `--color` flag, and whether to use colour."""

import os
import sys

from headrace.cli.console import Parser

_WHEN = ("always", "never", "auto")
_CODES = {"red": "1;31", "green": "32", "yellow": "33", "blue": "1;34", "grey": "37"}


def add_color_flag(parser: Parser, *short: str) -> None:
    text = "when to use colour: always, never or auto"
    parser.add_argument(
        *short,
        "--color",
        metavar="WHEN",
        choices=_WHEN,
        default="auto",
        help=text,
    )
    for flag in (*short, "--color"):
        parser.make_value_optional(flag, "--color=always", _WHEN.__contains__)


def wants_color(when: str) -> bool:
    if when == "auto":
        return sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return when == "always"


def paint(text: str, color: str) -> str:
    return f"\x1b[{_CODES[color]}m{text}\x1b[0m"
