"""Decodes text files, and makes text safe to show or store."""

import codecs
import json
import math
from collections.abc import Sequence
from typing import Any

from headrace.errors import FormatError

_KEPT_AT_EACH_END = 1000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_text(data: bytes) -> str:
    """Decodes a file, whatever its byte-order mark and line ends.

    Bytes that are not UTF-8 become surrogates, so that they reach a task unchanged.
    """
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    try:
        text = data.decode(encoding) if encoding else data.decode("utf-8-sig", "surrogateescape")
    except UnicodeDecodeError as error:
        raise FormatError(f"damaged {encoding} text at byte {error.start}") from None
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def to_bytes(text: str) -> bytes:
    """The bytes that a task receives for this text."""
    return text.encode("utf-8", "surrogateescape")


def storable(text: str) -> str:
    """The text with surrogates spelled out, since SQLite and msgpack take only valid UTF-8."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _spelled(c) for c in text)


def shortened(text: str) -> str:
    """A message without the middle of a huge value that it quotes."""
    if len(text) <= 2 * _KEPT_AT_EACH_END:
        return text
    return f"{text[:_KEPT_AT_EACH_END]} ... {text[-_KEPT_AT_EACH_END:]}"


def plural(number: float, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listed(phrases: Sequence[str]) -> str:
    """As in a sentence: `a, b and c`."""
    return " and ".join(filter(None, (", ".join(phrases[:-1]), *phrases[-1:])))


def parse_json(text: str | bytes) -> Any:
    """Like `json.loads`, but refuses NaN and infinities, which are not JSON."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def json_or_text(text: str) -> Any:
    """The value of a KEY=VALUE argument: JSON if it reads as JSON, else the text itself."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    return number


def _spelled(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()
