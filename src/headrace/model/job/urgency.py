"""Urgency (RFC 30), the priority that follows from it, and the flags of a submit."""

from collections.abc import Iterable

from headrace.errors import FormatError

HOLD, DEFAULT, EXPEDITE = 0, 16, 31
MAX_PRIORITY = 2**32 - 1

WAITABLE = 4
# Every jobspec is validated, since that costs once a template: `novalidate` is only recorded.
_FLAG_BITS = {"waitable": WAITABLE, "novalidate": 8}
_URGENCY_NAMES = {"hold": HOLD, "default": DEFAULT, "expedite": EXPEDITE}


def parse_urgency(value: int | str) -> int:
    if isinstance(value, str) and value.lower() in _URGENCY_NAMES:
        return _URGENCY_NAMES[value.lower()]
    text = str(value)
    if text.isdecimal() and len(text) < 4 and int(text) <= EXPEDITE:
        return int(text)
    raise FormatError(f"urgency must be 0 to 31, hold, default or expedite, not {value!r}")


def priority_of(urgency: int) -> int:
    return MAX_PRIORITY if urgency == EXPEDITE else urgency


def parse_flags(names: Iterable[str]) -> int:
    bits = 0
    for name in names:
        if name not in _FLAG_BITS:
            raise FormatError(f"the flag {name!r} is not offered; known: {', '.join(_FLAG_BITS)}")
        bits |= _FLAG_BITS[name]
    return bits
