"""Sets of non-negative integers, such as `1-3,7` (RFC 22)."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from headrace.errors import FormatError

MAX_EXPANDED = 10_000_000
MAX_RANGES = 1_000_000


def parse_ranges(text: str) -> list[range]:
    """The idset as ascending ranges. Nothing is expanded, so any size is cheap."""
    body = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if body.count(",") >= MAX_RANGES:
        raise FormatError(f"the idset {text!r:.60} has more than {MAX_RANGES:,} ranges")
    ranges: list[range] = []
    if not body:
        return ranges
    for part in body.split(","):
        match = re.fullmatch(r"(0|[1-9][0-9]{0,17})(?:-(0|[1-9][0-9]{0,17}))?", part)
        if not match:
            raise FormatError(
                f"{text!r} is not an idset: {part!r} is neither a number nor a range "
                "such as 1-4 (no spaces, no leading zeros)"
            )
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first or (ranges and first < ranges[-1].stop):
            raise FormatError(f"{text!r} is not an idset: ids must ascend, and {part} does not")
        ranges.append(range(first, last + 1))
    return ranges


def resembles(text: str) -> bool:
    """Whether an argument is meant as an idset and not a name. It may still be malformed."""
    return bool(re.fullmatch(r"\[?[0-9][0-9,-]*\]?", text))


def parse(text: str, most: int = MAX_EXPANDED) -> list[int]:
    ranges = parse_ranges(text)
    if sum(map(len, ranges)) > most:
        raise FormatError(f"the idset {text!r:.60} has more than {most:,} ids")
    return list(chain.from_iterable(ranges))


def encode(ids: Iterable[int]) -> str:
    return ",".join(
        str(first) if first == last else f"{first}-{last}" for first, last in runs(sorted(set(ids)))
    )


def joined(ranges: Iterable[range]) -> list[range]:
    """The same ids as ascending ranges that do not touch. Each must have a step of 1."""
    result: list[range] = []
    for span in sorted(ranges, key=lambda span: span.start):
        if result and span.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(result[-1].stop, span.stop))
        else:
            result.append(span)
    return result


def bracketed(text: str) -> str:
    """An encoded idset as it follows a name: `core3`, but `core[0-3]`."""
    return text if text.isdigit() else f"[{text}]"


def runs(numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each stretch of consecutive numbers, in the order given."""
    first = last = -2
    for number in numbers:
        if number != last + 1:
            if last >= 0:
                yield first, last
            first = number
        last = number
    if last >= 0:
        yield first, last
