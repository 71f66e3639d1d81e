"""Text on its way into HTML or SVG."""

import html

from headrace.formats.text import printable


def escaped(text: str, longest: int = 2000) -> str:
    """Safe in an element and in a quoted attribute, with control characters spelled out."""
    return html.escape(shortened(text, longest))


def shortened(text: str, longest: int) -> str:
    text = printable(text)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
