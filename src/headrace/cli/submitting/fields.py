"""How `bulksubmit` puts an input in place of fields such as `{}` and `{.%}`.

The filled text is still read by others: `{cc}` by the planner, `$NAME` by `--env`, and tags by the
agent. An input is protected from each of them, so that it reaches its job as it was given.
"""

import itertools
import os
import re
from collections.abc import Callable, Iterator

from headrace.cli.console import Args, key_and_value
from headrace.cli.submitting.braces import Filled, pieces_of
from headrace.errors import FormatError
from headrace.formats import mustache

_FIELD = re.compile(r"\{(?P<field>\d*|seq1?)(?:\.(?P<method>[\w%/]+))?(?::(?P<spec>[^{}]*))?\}")
_FLAGS_WITH_TAGS = ("command", "output", "error", "input", "env")

Method = Callable[[str], object]
Quote = Callable[[str, str], str]  # of a value, given the template's text before it

_METHODS: dict[str, Method] = {
    "%": lambda x: os.path.splitext(x)[0],
    "/": os.path.basename,
    "/%": lambda x: os.path.splitext(os.path.basename(x))[0],
    "//": os.path.dirname,
}


def define_methods(definitions: list[str] | None) -> dict[str, Method]:
    methods = dict(_METHODS)
    for name, code in map(key_and_value, definitions or ()):
        try:
            # Python code is what the user asked for, and it runs in their own process.
            methods[name] = eval(f"lambda x: ({code})", {"os": os, "re": re})
        except SyntaxError as error:
            raise FormatError(f"--define={name}: {error.msg}") from None
    return methods


def has_field(value: object) -> bool:
    """`value` is that of a flag."""
    if isinstance(value, list):
        return any(map(has_field, value))
    pieces = pieces_of(value) if isinstance(value, str) else ()
    return any(kind == "braced" and _FIELD.fullmatch(text) for kind, text in pieces)


class Filler:
    def __init__(
        self, inputs: tuple[str, ...], seq: int, methods: dict[str, Method], *, are_templates: bool
    ) -> None:
        """With `are_templates`, the `{cc}` and the tags within an input are filled in too."""
        self._inputs, self._seq, self._methods = inputs, seq, methods
        self._are_templates = are_templates

    def flags(self, args: Args) -> Args:
        """The flags and the command of this input's job."""
        result = Args()
        filled = vars(result)
        for key, value in vars(args).items():
            if isinstance(value, list):
                filled[key] = [self._flag(key, text) for text in value]
            else:
                filled[key] = self._flag(key, value) if isinstance(value, str) else value
        return result

    def fill(self, template: str, quote: Quote | None = None, has_tags: bool = False) -> str:
        if "{" not in template:
            return template
        # Between each two `{cc}`s: the runs of text, each with whether it came from an input.
        parts: list[list[tuple[str, bool]]] = [[]]
        automatic, position = itertools.count(), 0
        for kind, text in pieces_of(template):
            if kind == "braced" and (field := _FIELD.fullmatch(text)):
                value = self._value(field, automatic, template)
                parts[-1].append((quote(value, template[:position]) if quote else value, True))
            elif kind == "braced" and text == "{cc}":
                parts.append([])
            else:
                parts[-1].append((text[0] if kind == "doubled" else text, False))
            position += len(text)
        if self._are_templates:
            return "{cc}".join(map(_joined, parts))
        return Filled(list(map(_with_literal_tags if has_tags else _joined, parts)))

    def _flag(self, key: str, text: str) -> str:
        assigns = key == "env" and not text.startswith(("^", "-"))
        quote = _with_plain_dollars if assigns else None
        return self.fill(text, quote, key in _FLAGS_WITH_TAGS and (assigns or key != "env"))

    def _value(self, field: re.Match[str], automatic: Iterator[int], template: str) -> str:
        name, method, inputs = field["field"], field["method"], self._inputs
        cure = f"; for that text itself, write {{{field[0]}}}"
        value: object
        if name.startswith("seq"):
            value = self._seq + (name == "seq1")
        else:
            index = int(name[:18]) if name else next(automatic) if len(inputs) > 1 else 0
            if index >= len(inputs):
                raise FormatError(
                    f"{field[0]} in {template!r} has no input; there are {len(inputs)}{cure}"
                )
            value = inputs[index]
        if method and method not in self._methods:
            known = " ".join(self._methods)
            raise FormatError(f"{field[0]}: .{method} is not defined; known: {known}")
        try:
            result = self._methods[method](str(value)) if method else value
            return format(result, field["spec"] or "")
        except Exception as error:
            raise FormatError(f"{field[0]} failed on the input {value!r}: {error}{cure}") from None


def _with_plain_dollars(value: str, before: str) -> str:
    return value.replace("$", "$$")


def _joined(runs: list[tuple[str, bool]]) -> str:
    return "".join(text for text, _ in runs)


def _with_literal_tags(runs: list[tuple[str, bool]]) -> str:
    """A tag is one only if its four braces are the template's."""
    if "{{" not in (whole := _joined(runs)):
        return whole
    from_input = [is_input for text, is_input in runs for _ in text]

    def protected(tag: re.Match[str]) -> str:
        start, end = tag.span()
        is_input = any(from_input[start : start + 2] + from_input[end - 2 : end])
        return mustache.literal(tag) if is_input else tag[0]

    return mustache.TAG.sub(protected, whole)
