"""The `flux` command: `headrace`, with the few words that differ translated."""

import os
from typing import Any

from headrace.cli import main as cli
from headrace.cli.console import Parser, UsageError, complain
from headrace.compat.uri import ambient_uri
from headrace.errors import HeadraceError

_PARENT_FLAGS = ("--parent", "-p")


def main(arguments: list[str]) -> int:
    first = next((n for n, word in enumerate(arguments) if word not in _PARENT_FLAGS), 0)
    flags, words = arguments[:first], arguments[first:]
    if words[:2] == ["job", "cancel"]:  # an older spelling, which Nextflow uses
        words = words[1:]
    try:
        _require_offered(words)
        if words[:1] == ["start"]:
            words = ["start", *_with_uri_for_program(words[1:])]
        elif uri := ambient_uri():
            os.environ["HEADRACE_URI"] = uri
    except HeadraceError as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
    os.environ.pop("FLUX_URI", None)  # it would be false in a nested instance or on another node
    return cli.main([*flags, *words])


def _require_offered(words: list[str]) -> None:
    if words[:1] in (["help"], ["version"]):
        return
    found: Any = cli.COMMANDS
    for depth, word in enumerate(words):
        if not isinstance(found, dict) or word.startswith("-"):
            return
        if word not in found:
            group = " ".join(["flux", *words[:depth]])
            raise UsageError(f"{group} {word!r} is not offered; `{group} --help` lists what is")
        found = found[word]


def _with_uri_for_program(arguments: list[str]) -> list[str]:
    from headrace.cli.commands import start
    from headrace.system.daemon import python_command

    start.configure(parser := Parser("flux start", start.__doc__ or ""))
    args = parser.parse(list(arguments))
    if args.detach:
        return arguments
    options = arguments[: len(arguments) - len(args.command)]
    return [*options, *python_command("headrace.compat.initial_program", *args.command)]
