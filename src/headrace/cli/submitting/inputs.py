"""The inputs of `bulksubmit`, and how they replace fields such as `{}` and `{.%}`."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterator

from headrace.cli.console import UsageError, key_and_value
from headrace.client.files import read_text
from headrace.errors import FormatError
from headrace.formats import idset

_SEPARATORS = (":::", ":::+", "::::", "::::+")
# Not fields: a {{tag}} is filled in at launch, and ${VARIABLE} by a shell.
_FIELD = re.compile(
    r"\{\{[\w.]+\}\}|\$\{[A-Za-z_]\w*\}|\{\{|\}\}"
    r"|\{(?P<field>\d*|seq1?)(?:\.(?P<method>[\w%/]+))?(?::(?P<spec>[^{}]*))?\}"
)

Method = Callable[[str], object]

_METHODS: dict[str, Method] = {
    "%": lambda x: os.path.splitext(x)[0],
    "/": os.path.basename,
    "/%": lambda x: os.path.splitext(os.path.basename(x))[0],
    "//": os.path.dirname,
}


def split_command(words: list[str], separator: str) -> tuple[list[str], list[tuple[str, ...]]]:
    """The command, and the inputs of each job."""
    starts = [index for index, word in enumerate(words) if word in _SEPARATORS]
    if not starts:
        return words, [(item,) for item in _items("-", separator)]
    sources = []
    for start, stop in itertools.pairwise([*starts, len(words)]):
        values = words[start + 1 : stop]
        if words[start].startswith("::::"):
            if len(values) != 1:
                raise UsageError(f"{words[start]} takes exactly one file")
            values = _items(values[0], separator)
        sources.append((words[start].endswith("+") and start != starts[0], values))
    check_total(math.prod(len(values) for linked, values in sources if not linked))
    return words[: starts[0]], list(_combinations(sources))


def check_total(jobs: int) -> None:
    if jobs > idset.MAX_EXPANDED:
        raise FormatError(f"one bulksubmit may make {idset.MAX_EXPANDED:,} jobs at most")


def define_methods(definitions: list[str] | None) -> dict[str, Method]:
    methods = dict(_METHODS)
    for name, code in map(key_and_value, definitions or ()):
        try:
            # Python code is what the user asked for, and it runs in their own process.
            methods[name] = eval(f"lambda x: ({code})", {"os": os, "re": re})
        except SyntaxError as error:
            raise FormatError(f"--define={name}: {error.msg}") from None
    return methods


def has_field(text: str) -> bool:
    return any(match["field"] is not None for match in _FIELD.finditer(text))


def fill(
    text: str,
    inputs: tuple[str, ...],
    seq: int,
    methods: dict[str, Method],
    protect: Callable[[str, str], str] = lambda value, before: value,
) -> str:
    """Replaces the fields. `protect(value, text_before)` may quote each value as it goes in."""
    if "{" not in text:
        return text
    automatic = itertools.count()

    def replace(match: re.Match[str]) -> str:
        field, method = match["field"], match["method"]
        if field is None:
            return match[0][0] if match[0] in ("{{", "}}") else match[0]
        value: object
        if field.startswith("seq"):
            value = seq + (field == "seq1")
        else:
            index = int(field) if field else next(automatic) if len(inputs) > 1 else 0
            if index >= len(inputs):
                raise FormatError(f"{match[0]} in {text!r} has no input; there are {len(inputs)}")
            value = inputs[index]
        if method and method not in methods:
            raise FormatError(f"{match[0]}: .{method} is not defined; known: {' '.join(methods)}")
        try:
            filled = format(methods[method](str(value)) if method else value, match["spec"] or "")
        except Exception as error:
            raise FormatError(f"{match[0]} failed on the input {value!r}: {error}") from None
        return protect(filled, text[: match.start()])

    return _FIELD.sub(replace, text)


def _items(path: str, separator: str) -> list[str]:
    text = read_text(path)
    if separator.lower() == "none":
        return text.split()
    separator = separator.replace("\\0", "\0").replace("\\n", "\n").replace("\\t", "\t")
    if not separator:
        raise UsageError("--sep must not be empty")
    if separator == "\n":
        return [line.strip() for line in text.split("\n") if line.strip()]
    return [item for item in text.removesuffix("\n").split(separator) if item]


def _combinations(sources: list[tuple[bool, list[str]]]) -> Iterator[tuple[str, ...]]:
    """Every combination of the `:::` sources. The `:::+` ones cycle along with them."""
    if not all(values for _, values in sources):
        return
    free = itertools.product(*(values for linked, values in sources if not linked))
    for number, chosen in enumerate(map(iter, free)):
        yield tuple(
            values[number % len(values)] if linked else next(chosen) for linked, values in sources
        )
