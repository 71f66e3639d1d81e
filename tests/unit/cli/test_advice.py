"""Every command that a message of the source quotes exists, with the flags that it is given."""

import ast
import re

from headrace.cli.console import Parser
from headrace.cli.main import COMMANDS, module_of

from support.paths import ROOT


def quoted_commands():
    """In an f-string, each field stands as `?`."""
    for path in sorted((ROOT / "src/headrace").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(str(p.value) if isinstance(p, ast.Constant) else " ? " for p in parts)
            yield from re.findall(r"`headrace (?:--parent )?([a-z][^`]*)`", text)


def problem_of(command):
    words, found, path = command.split(), COMMANDS | {"help": "", "version": ""}, []
    while isinstance(found, dict) and words and words[0] != "?":
        if words[0] not in found:
            return f"{words[0]} is no command"
        path.append(words.pop(0))
        found = found[path[-1]]
    if isinstance(found, dict) or not found:
        return None
    module_of(path).configure(parser := Parser("", ""))
    flags = (word.partition("=")[0] for word in words if word.startswith("--"))
    return next((f for f in flags if f not in parser._option_string_actions), None)


def test_quoted_commands_exist():
    commands = set(quoted_commands())
    assert len(commands) > 20
    assert problem_of("job nonesuch") and problem_of("shutdown --nonesuch")
    assert {command: problem for command in commands if (problem := problem_of(command))} == {}
