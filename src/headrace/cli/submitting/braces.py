"""Tells placeholders such as `{}` and `{cc}` from the braces that belong to the user's text."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

# `$$` is a shell's own, so a brace after it opens no variable.
_COPY = re.compile(r"\$\$|\$\{cc\}|(\{cc\})")
_KEPT = re.compile(
    r"\$\$"
    r"|\$\{[\w#!@*?][^{}]*\}"  # a shell's variable
    r"|\{\{(?!(?:\d+|seq1?|cc)\}\})[\w.]+\}\}"  # a tag, which is filled in at launch
)
_INNERMOST = re.compile(r"\{[^{}]*\}")


class Piece(NamedTuple):
    # `braced` may be a placeholder, and `doubled` stands for one brace.
    kind: Literal["text", "braced", "doubled"]
    text: str


class Filled(str):
    """Text that has inputs in it, and so must not be searched for `{cc}` again."""

    parts: list[str]

    def __new__(cls, parts: list[str]) -> "Filled":
        """`parts` lie between the `{cc}`s that the user wrote."""
        filled = super().__new__(cls, "{cc}".join(parts))
        filled.parts = parts
        return filled


def split_at_copy_number(text: str) -> list[str]:
    if isinstance(text, Filled):
        return text.parts
    cuts = [match.span() for match in _COPY.finditer(text) if match[1]]
    starts, stops = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
    return [text[start:stop] for start, stop in zip(starts, stops, strict=True)]


@lru_cache(maxsize=1024)
def pieces_of(text: str) -> tuple[Piece, ...]:
    """Their texts add up to `text`."""
    closing = _closing_braces(text)
    pieces: list[Piece] = []
    doubled_ends: set[int] = set()
    position = 0
    while position < len(text):
        if match := _KEPT.match(text, position):
            piece = Piece("text", match[0])
        elif position in doubled_ends:
            piece = Piece("doubled", "}}")
        elif _opens_doubled_pair(text, position, closing):
            doubled_ends.add(closing[position + 1])
            piece = Piece("doubled", "{{")
        elif match := _INNERMOST.match(text, position):
            piece = Piece("braced", match[0])
        else:
            piece = Piece("text", text[position] + _up_to_special(text, position + 1))
        pieces.append(piece)
        position += len(piece.text)
    return tuple(pieces)


def _opens_doubled_pair(text: str, position: int, closing: dict[int, int]) -> bool:
    """Both ends must be doubled. The `}}` of `{"a":{"b":1}}` closes two different pairs."""
    inner = closing.get(position + 1)
    is_doubled = inner is not None and closing.get(position) == inner + 1
    return is_doubled and not text.startswith("{{cc}}", position)  # as in `submit`: {1}


def _closing_braces(text: str) -> dict[int, int]:
    """Where each brace that opens a pair is closed."""
    closing, opened = {}, []
    for match in re.finditer("[{}]", text):
        if match[0] == "{":
            opened.append(match.start())
        elif opened:
            closing[opened.pop()] = match.start()
    return closing


def _up_to_special(text: str, position: int) -> str:
    special = re.compile("[${}]").search(text, position)
    return text[position : special.start() if special else None]
