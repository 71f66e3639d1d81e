"""A batch script as it is stored, and the submission directives in it (RFC 36)."""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from headrace.errors import FormatError

_SENTINEL = re.compile(r"([^\w]*)(flux|FLUX):")
_SWITCHED_OFF = re.compile(r"\s*#\s*#")
# Quoted text and comments come first, so that what is triple-quoted within them stays as it is.
_QUOTED = re.compile(
    r'''"""(.*?)"""|\'\'\'(.*?)\'\'\'|"(?:[^"\\]|\\.)*"|'[^']*'|\\.|(?<!\S)#.*''', re.S
)


class Directive(NamedTuple):
    line: int
    words: list[str]


def runnable(script: str) -> str:
    """The script with a `#!` line, which is /bin/sh if it has none."""
    return script.lstrip() if script.lstrip().startswith("#!") else "#!/bin/sh\n" + script


def broken_continuations(script: str) -> list[int]:
    """The lines on which unseen spaces keep a backslash from joining the next line."""
    lines = enumerate(script.split("\n"), 1)
    return [number for number, line in lines if re.fullmatch(r"[^#]*\s\\[ \t]+", line)]


def read_directives(script: str) -> list[Directive]:
    directives: list[Directive] = []
    sentinel = prefix = ""
    halted_at = 0
    lines = enumerate(script.split("\n"), 1)
    for number, line in lines:
        match = _SENTINEL.match(line)
        if not match or _SWITCHED_OFF.match(line):
            if sentinel and not halted_at and line.strip() and not line.startswith(prefix.rstrip()):
                halted_at = number
            continue
        if not re.match(r"\s*([-\u2010-\u2015]|#|$)", line[match.end() :]):
            continue  # no option follows, so it is other text that happens to begin with `flux:`
        if halted_at:
            raise FormatError(
                f"line {number}: directives must come together, before line {halted_at}"
            )
        if sentinel and match[0] != sentinel:
            raise FormatError(f"line {number}: directives must all begin with {sentinel!r}")
        sentinel, prefix = match[0], match[1]
        try:
            directives.append(Directive(number, _words(line[match.end() :], sentinel, lines)))
        except ValueError as error:
            raise FormatError(f"line {number}: {str(error).lower()}") from None
    return directives


def _words(text: str, sentinel: str, lines: Iterator[tuple[int, str]]) -> list[str]:
    text = text.rstrip()
    if (quote := text[-3:]) in ('"""', "'''") and text.count(quote) % 2:
        indent = text[: len(text) - len(text.lstrip())]
        for _, line in lines:
            if not line.startswith(sentinel):
                break
            content = line.removeprefix(sentinel).removeprefix(indent)
            if content.rstrip().endswith(quote):
                return _split(text + content.rstrip())
            text += content + "\n"
        raise ValueError(f"a {quote} is not closed on a line that begins with {sentinel!r}")
    return _split(text)


def _split(text: str) -> list[str]:
    def for_a_shell(match: re.Match[str]) -> str:
        literal = match[1] if match[1] is not None else match[2]
        if literal is not None:
            return shlex.quote(literal)
        return "" if match[0].startswith("#") else match[0]

    return shlex.split(_QUOTED.sub(for_a_shell, text))
