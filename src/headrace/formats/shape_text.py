"""A jobspec's resources as one line, such as `node=2/slot=4/[core=2;gpu]` (RFC 46)."""

import re
from collections.abc import Iterator
from typing import Any, NoReturn

from headrace.errors import FormatError
from headrace.formats.count import parse_count
from headrace.formats.text import json_or_text
from headrace.formats.tree import Tree

_MAX_DEPTH = 16
_WORD = r'"(?:[^"\\]|\\.)*"|[^\s"\[\]{};/=:,]+'
_COUNT = r"\[[0-9][-0-9,:+*^]*\]|[-0-9,:+*^]+"


def parse_shape_text(text: str) -> list[Tree]:
    """A lone slot without a label is called `task`."""
    reader = _Reader(text)
    resources = reader.level(0)
    reader.expect(r"\Z", "the end")
    slots = slots_in(resources)
    if len(slots) == 1:
        slots[0].setdefault("label", "task")
    elif not all("label" in slot for slot in slots):
        raise FormatError(f"the shape {text!r} has several slots, so each needs a {{label}}")
    return resources


def slots_in(resources: list[Tree]) -> list[Tree]:
    return [vertex for vertex in _walk(resources) if vertex["type"] == "slot"]


def _walk(vertices: list[Tree]) -> Iterator[Tree]:
    for vertex in vertices:
        yield vertex
        yield from _walk(vertex.get("with", []))


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0

    def level(self, depth: int) -> list[Tree]:
        if depth > _MAX_DEPTH:
            self._fail(f"at most {_MAX_DEPTH} levels")
        if not self._take(r"\["):
            return [self._vertex(depth)]
        vertices = [self._vertex(depth)]
        while self._take(";"):
            vertices.append(self._vertex(depth))
        self.expect(r"\]", "; or ]")
        return vertices

    def expect(self, pattern: str, what: str) -> str:
        found = self._take(pattern)
        return found[0] if found else self._fail(what)

    def _vertex(self, depth: int) -> Tree:
        vertex: Tree = {"type": self._name("a resource's type"), "count": 1}
        if vertex["type"] == "gpu" and (share := self._take(r"=\s*(0?\.[0-9]+)")):
            vertex["count"] = float(share[1])
        elif self._take("="):
            count = self.expect(_COUNT, "a count")
            try:
                parsed = parse_count(count)
            except FormatError as error:
                raise FormatError(f"the shape {self._text!r}: the count {error}") from None
            vertex["count"] = parsed.minimum if parsed.fixed else count.strip("[]")
        if self._take(r"\{") and not self._take(r"\}"):
            if vertex["type"] == "slot":
                vertex["label"] = self._name("a label")
            if "label" not in vertex or self._take(","):
                vertex |= self._items()
            self.expect(r"\}", ", or }")
        if self._take("/"):
            vertex["with"] = self.level(depth + 1)
        return vertex

    def _items(self) -> Tree:
        items: dict[str, Any] = {}
        while not items or self._take(","):
            sign = self._take("[-+]")
            key = self._name("a key")
            value = not sign or sign[0] == "+"
            if not sign and self._take(":"):
                value = json_or_text(self.expect(_WORD, "a value"))
            items["exclusive" if key == "x" else key] = value
        return items

    def _name(self, what: str) -> str:
        word = self.expect(_WORD, what)
        return str(json_or_text(word)) if word.startswith('"') else word

    def _take(self, pattern: str) -> re.Match[str] | None:
        while self._text[self._position : self._position + 1].isspace():
            self._position += 1
        if found := re.compile(pattern).match(self._text, self._position):
            self._position = found.end()
        return found

    def _fail(self, what: str) -> NoReturn:
        rest = self._text[self._position :]
        where = f"at {rest!r:.30}" if rest else "at its end"
        raise FormatError(f"the shape {self._text!r:.100} needs {what} {where}")
