"""The small languages of `--env`, `--rlimit` and `--add-file`."""

import base64
import os
import re
import stat
from collections import ChainMap
from collections.abc import Iterable
from fnmatch import translate
from string import Template

from headrace.client.files import read_bytes, read_text
from headrace.client.jobspec.process import Limits, os_text
from headrace.errors import FormatError
from headrace.formats.rlimits import PROPAGATED_RLIMITS, RLIMIT_NAMES
from headrace.formats.text import to_bytes
from headrace.formats.tree import Tree
from headrace.system.limits import soft_limits

_DEEPEST_FILE = 16
_COMMENT = re.compile(r"\s+#.*")
_QUOTED = re.compile(r"""(?:'([^']*)'|"((?:[^"\\]|\\.)*)")\s*(?:#.*)?""")


def apply_env_rules(rules: Iterable[str], own: Tree) -> tuple[Tree, Tree]:
    """Returns the plain variables, and those with a {{tag}} that is filled in at launch."""
    environment, assigned = dict(own), set()
    for place, rule in _with_files_read(map(os_text, rules), "--env", 0):
        name, equals, value = rule.partition("=")
        if rule.startswith("-"):
            for matched in _matching(rule[1:], list(environment), place):
                del environment[matched]
        elif equals:
            name = name.removeprefix("export ").strip()
            environment[name] = _substituted(value, ChainMap(environment, own), place)
            assigned.add(name)
        else:
            environment = {key: own[key] for key in _matching(rule, own, place)} | environment
    tagged = [name for name in sorted(assigned) if "{{" in environment.get(name, "")]
    return environment, {name: environment.pop(name) for name in tagged}


def apply_rlimit_rules(rules: Iterable[str]) -> Limits:
    limits, asked = soft_limits(PROPAGATED_RLIMITS), set()
    for rule in rules:
        pattern, equals, value = rule.lower().removeprefix("-").partition("=")
        names = _matching(pattern, RLIMIT_NAMES, "--rlimit")
        if not names:
            raise FormatError(
                f"--rlimit: {pattern!r} is no limit; known: {', '.join(RLIMIT_NAMES)}"
            )
        asked.update(names)
        if rule.startswith("-"):
            limits = {name: limit for name, limit in limits.items() if name not in names}
        elif not equals:
            limits = soft_limits(names) | limits
        elif value.isdecimal() or value in ("unlimited", "infinity", "inf"):
            limits |= dict.fromkeys(names, int(value) if value.isdecimal() else -1)
        else:
            raise FormatError(f"--rlimit: {value!r} is neither a number nor `unlimited`")
    result = Limits(limits)
    result.asked = asked
    return result


def file_entry(argument: str) -> tuple[str, Tree]:
    """A name and an RFC 37 entry, from `[NAME[:PERMISSIONS]=]FILE`, or text with a newline."""
    label, equals, source = argument.partition("=")
    if not equals:
        label, source = os.path.basename(argument), argument
    elif "\n" not in source and not os.path.exists(source):
        source = source.replace("\\n", "\n")  # as a shell's quotes leave it
    if "\n" in source and equals:
        data, permissions = to_bytes(source), 0o600
    else:
        data = read_bytes(source)
        permissions = 0o600 if source == "-" else os.stat(os.path.expanduser(source)).st_mode
    if match := re.fullmatch(r"(.+):([0-7]{3,4})", label):
        label, permissions = match[1], int(match[2], 8)
    return label, stored_file(data, permissions)


def stored_file(data: bytes, permissions: int) -> Tree:
    entry: Tree = {"mode": stat.S_IFREG | stat.S_IMODE(permissions), "size": len(data)}
    try:
        return entry | {"data": data.decode(), "encoding": "utf-8"}
    except UnicodeDecodeError:
        return entry | {"data": base64.b64encode(data).decode(), "encoding": "base64"}


def _with_files_read(rules: Iterable[str], place: str, depth: int) -> Iterable[tuple[str, str]]:
    for rule in rules:
        if not rule.startswith("^"):
            yield place, rule
            continue
        if depth > _DEEPEST_FILE:
            raise FormatError(f"{place}: files of rules include each other without end")
        for number, line in enumerate(map(str.strip, read_text(rule[1:]).split("\n")), 1):
            if line and not line.startswith("#"):
                at = f"{rule[1:]}, line {number}"
                yield from _with_files_read([_rule_on(line, at)], at, depth + 1)


def _rule_on(line: str, place: str) -> str:
    """A file's line may have the quotes, spaces and comment that it would have in a `.env` file."""
    line = re.sub(r"^export\s+", "", line)
    name, equals, value = line.partition("=")
    if line.startswith(("^", "-", "/")):
        return line
    if not equals:
        name = _COMMENT.sub("", name)
    if "\0" in line:
        raise FormatError(f"{place}: it holds a NUL; save the file as UTF-8")
    if len(name.split()) != 1:
        raise FormatError(f"{place}: {line!r} is neither NAME=VALUE nor a pattern")
    if not equals:
        return name
    if not value.lstrip().startswith(("'", '"')):
        return f"{name.strip()}={_COMMENT.sub('', value).strip()}"
    if not (quoted := _QUOTED.fullmatch(value.lstrip())):
        raise FormatError(f"{place}: a value that begins with a quote must end with it")
    if quoted[1] is not None:
        return f"{name.strip()}={quoted[1].replace('$', '$$')}"
    unescaped = re.sub(r'\\([\\"$])', lambda found: found[1].replace("$", "$$"), quoted[2])
    return f"{name.strip()}={unescaped}"


def _matching(pattern: str, names: Iterable[str], place: str) -> list[str]:
    expression = pattern[1:].removesuffix("/") if pattern.startswith("/") else translate(pattern)
    try:
        return list(filter(re.compile(expression).match, names))
    except re.error as error:
        raise FormatError(f"{place}: {pattern!r} is not a regular expression: {error}") from None


def _substituted(value: str, variables: ChainMap[str, str], place: str) -> str:
    try:
        return Template(value).substitute(variables)
    except KeyError as error:
        raise FormatError(f"{place}: ${error.args[0]} is not set") from None
    except ValueError:
        raise FormatError(f"{place}: cannot expand {value!r}; write $$ for a plain $") from None
