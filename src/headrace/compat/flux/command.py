"""The `flux` command: `headrace`, with the few words that differ translated."""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from headrace.cli import main as cli
from headrace.cli.console import UsageError, complain
from headrace.compat.flux.abbreviations import AbbreviatingParser
from headrace.compat.flux.uri import ambient_uri
from headrace.errors import HeadraceError
from headrace.system.variables import COMPAT_VARIABLE

_PARENT_FLAGS = ("--parent", "-p")
_OWN = {
    "getattr": "print an attribute of the instance",
    "lsattr": "list the attributes of the instance",
    "python": "run Headrace's Python, with the flux module on its path",
}
_COMMANDS = cli.COMMANDS | _OWN


def main(arguments: list[str]) -> int:
    first = next((n for n, word in enumerate(arguments) if word not in _PARENT_FLAGS), 0)
    flags, words = arguments[:first], arguments[first:]
    if words[:2] == ["job", "cancel"] or words[:1] == ["mini"]:  # spellings of older releases
        words = words[1:]
    try:
        _require_offered(words)
        if words[:1] != ["start"] and (uri := ambient_uri()):
            os.environ["HEADRACE_URI"] = uri
    except HeadraceError as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
    os.environ.setdefault(COMPAT_VARIABLE, sys.executable)  # so that jobs get their FLUX_URI
    if words[:1] == ["python"]:
        words.insert(1, "--")  # every word is Python's
    if words[:1] in (["jobs"], ["pgrep"], ["pstree"]):
        from headrace.views.fields import show_ids_in_f58

        show_ids_in_f58()
    return cli.main([*flags, *words], cli.Dialect(_COMMANDS, _module_of, AbbreviatingParser))


def _module_of(words: list[str]) -> ModuleType:
    if words[0] in _OWN:
        return import_module(f"headrace.compat.flux.commands.{words[0]}")
    return cli.module_of(words)


def _require_offered(words: list[str]) -> None:
    if words[:1] in (["help"], ["version"]):
        return
    found: Any = _COMMANDS
    for depth, word in enumerate(words):
        if not isinstance(found, dict) or word.startswith("-"):
            return
        if word not in found:
            group = " ".join(["flux", *words[:depth]])
            # Only a close likeness, since the word may be one of Flux's that is absent here.
            cure = cli.suggestion(word, found, 0.75) or f"`{group} --help` lists what is"
            raise UsageError(f"{group} {word!r} is not offered; {cure}")
        found = found[word]
