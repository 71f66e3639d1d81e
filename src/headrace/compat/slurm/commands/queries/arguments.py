"""Command lines whose options may follow their operands, and whose lists have commas."""

import argparse
import os
from collections.abc import Callable
from typing import Any, NoReturn

from headrace.errors import FormatError
from headrace.formats import hostlist

CLUSTER = "headrace"


class Parser(argparse.ArgumentParser):
    """A variable such as SQUEUE_FORMAT gives the default of the option that names it."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(command, description=description, add_help=False)
        self._valued: set[str] = set()
        self.add_argument("--help", "--usage", action="help", help="show this")
        self.value("-M --clusters --cluster", f"all, or {CLUSTER}", type=_cluster)
        self.flag("--local --federation", "the same, since there is one cluster")

    def flag(self, flags: str, help: str, variable: str = "") -> None:
        given = self._variable(variable) is not None
        self.add_argument(*flags.split(), action="store_true", default=given, help=help)

    def value(self, flags: str, help: str, variable: str = "", **more: Any) -> None:
        more["type"] = _explained(more.get("type", str))
        self._valued.update(() if "nargs" in more else flags.split())
        self.add_argument(*flags.split(), default=self._variable(variable), help=help, **more)

    def names(self, flags: str, help: str, variable: str = "", **more: Any) -> None:
        self.value(flags, help, variable, **{"type": comma_list, "action": _Extend} | more)

    def hosts(self, flags: str) -> None:
        self.names(flags, "only these nodes", type=hostlist.parse)

    def read(self, arguments: list[str]) -> argparse.Namespace:
        """As with getopt, a value may begin with a dash: `-S -t` sorts in reverse."""
        words: list[str] = []
        for word in arguments:
            if words and words[-1] in self._valued and word.startswith("-"):
                words[-1] += f"={word}"
            else:
                words.append(word)
        return self.parse_intermixed_args(words)

    def error(self, message: str) -> NoReturn:
        raise FormatError(f"{message}; see {self.prog} --help")

    def _variable(self, name: str) -> str | None:
        return os.environ.get(f"{self.prog.upper()}_{name}") or None if name else None


class _Extend(argparse.Action):
    """Repeats add up, and together take the place of the variable."""

    def __call__(self, _: Any, options: Any, values: Any, flag: str | None = None) -> None:
        before = getattr(options, self.dest)
        setattr(options, self.dest, [*(before if isinstance(before, list) else ()), *values])


def comma_list(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _explained(read: Callable[[str], object]) -> Callable[[str], object]:
    """argparse would put words of its own in the place of ours."""

    def checked(text: str) -> object:
        try:
            return read(text)
        except FormatError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _cluster(text: str) -> str:
    if others := set(comma_list(text)) - {"all", "-1", CLUSTER}:
        raise FormatError(f"no cluster is named {min(others)!r}, only {CLUSTER}")
    return text
