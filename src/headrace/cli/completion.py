"""Makes completion scripts from the commands' own parsers, so that they cannot fall behind."""

import argparse
import re
from typing import Any

import shtab

from headrace.cli.console import Parser
from headrace.cli.main import COMMANDS, module_of

_PATHS = ("FILE", "[NAME=]FILE", "TEMPLATE", "CONFIG", "TRACE", "TICKET", "SCRIPT", "PATH")
# These lines make `hr` complete like `headrace`.
_ALIASES = {
    "bash": "complete -o bashdefault -F _shtab_headrace hr",
    "fish": "complete -c hr --wraps headrace",
}


def completion_script(shell: str) -> str:
    root = argparse.ArgumentParser("headrace")
    root.add_argument("-V", "--version", action="store_true", help="print the version")
    root.add_argument("-p", "--parent", action="store_true", help="use the enclosing instance")
    _add_commands(root, [], COMMANDS)
    script = shtab.complete(root, shell)
    if shell == "zsh":  # it is either found on fpath, by its first line, or sourced
        return re.sub(r"(compdef (?:\S+ -N )?headrace)$", r"\1 hr", script, flags=re.MULTILINE)
    return f"{script}\n{_ALIASES[shell]}"


def _add_commands(parent: argparse.ArgumentParser, words: list[str], commands: Any) -> None:
    choices = parent.add_subparsers()
    for name, entry in commands.items():
        if isinstance(entry, dict):
            group = choices.add_parser(name, help=", ".join(entry))
            _add_commands(group, [*words, name], entry)
            continue
        parser = Parser(name, entry)
        module_of([*words, name]).configure(parser)
        for action in parser._actions:
            _mark_paths(action)
        choices.add_parser(name, help=entry, parents=[parser], add_help=False)


def _mark_paths(action: argparse.Action) -> None:
    name = action.metavar or action.dest.upper()
    if name == "DIR":
        vars(action)["complete"] = shtab.DIRECTORY
    elif name in _PATHS or action.nargs == argparse.REMAINDER:
        vars(action)["complete"] = shtab.FILE
