"""The `flux` command: `headrace`, with the few words that differ translated."""

import os
import sys
from typing import Any

from headrace.cli import main as cli
from headrace.cli.console import UsageError, complain
from headrace.compat.flux.uri import ambient_uri
from headrace.errors import HeadraceError
from headrace.system.variables import COMPAT_VARIABLE

_PARENT_FLAGS = ("--parent", "-p")


def main(arguments: list[str]) -> int:
    first = next((n for n, word in enumerate(arguments) if word not in _PARENT_FLAGS), 0)
    flags, words = arguments[:first], arguments[first:]
    if words[:2] == ["job", "cancel"]:  # an older spelling, which Nextflow uses
        words = words[1:]
    try:
        _require_offered(words)
        if words[:1] != ["start"] and (uri := ambient_uri()):
            os.environ["HEADRACE_URI"] = uri
    except HeadraceError as error:
        complain(str(error))
        return 2 if isinstance(error, UsageError) else 1
    os.environ.setdefault(COMPAT_VARIABLE, sys.executable)  # so that jobs get their FLUX_URI
    if words[:1] in (["jobs"], ["pgrep"], ["pstree"]):
        from headrace.views.fields import show_ids_in_f58

        show_ids_in_f58()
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
