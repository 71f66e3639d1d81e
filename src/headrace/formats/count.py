"""How many of a resource a job asks for: a number, a set or a range (RFC 14 and 45)."""

import re
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats import idset

MAX_COUNT = 2**31 - 1

_NUMBER = r"([1-9][0-9]{0,17})"
_RANGE = rf"{_NUMBER}(?:\+|-{_NUMBER})(?::{_NUMBER}(?::(.))?)?"


class Count(NamedTuple):
    minimum: int
    maximum: int
    operator: str = "+"
    operand: int = 1
    choices: tuple[range, ...] = ()

    @property
    def fixed(self) -> bool:
        return self.minimum == self.maximum

    def largest_within(self, limit: int) -> int:
        """The largest allowed value that is at most `limit`, or 0 if there is none."""
        limit = min(limit, self.maximum)
        if limit < self.minimum:
            return 0
        if self.choices:
            return max(min(span[-1], limit) for span in self.choices if span.start <= limit)
        if self.operator == "+":
            return limit - (limit - self.minimum) % self.operand
        value = self.minimum
        while (following := self._after(value)) <= limit:
            value = following
        return value

    def next_after(self, value: int, limit: int) -> int | None:
        """The smallest allowed value above `value`, unless that is past `limit`."""
        following = self.minimum
        if self.choices:
            later = (max(span.start, value + 1) for span in self.choices if span[-1] > value)
            following = next(later, MAX_COUNT + 1)
        elif self.operator == "+":
            following = max(following, value + self.operand - (value - following) % self.operand)
        while following <= value:
            following = self._after(following)
        return following if following <= min(limit, self.maximum) else None

    def _after(self, value: int) -> int:
        # 2**32 is past every limit already, and a larger power could take minutes.
        return value * self.operand if self.operator == "*" else value ** min(self.operand, 32)


def parse_count(value: object) -> Count:
    if isinstance(value, str):
        count = _from_text(value)
    elif isinstance(value, dict):
        count = _from_mapping(value)
    elif type(value) is int:
        count = Count(value, value)
    else:
        raise FormatError("must be a number, a range or a set, such as 4, 2-8 or 4,9,16")
    _check(count)
    return count


def _from_text(text: str) -> Count:
    body = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if match := re.fullmatch(_RANGE, body):
        minimum, maximum, operand, operator = match.groups()
        return Count(int(minimum), int(maximum or MAX_COUNT), operator or "+", int(operand or 1))
    try:
        choices = idset.parse_ranges(text)
        return Count(choices[0].start, choices[-1][-1], choices=tuple(choices))
    except (FormatError, IndexError):
        raise FormatError(
            f"{text!r} is not a positive number, a range or a set, such as 4, 2-8 or 4,9,16"
        ) from None


def _from_mapping(mapping: dict[str, Any]) -> Count:
    for key, value in mapping.items():
        if key not in ("min", "max", "operator", "operand"):
            raise FormatError(f"has the unknown key {key!r}; known: min, max, operator, operand")
        if key != "operator" and type(value) is not int:
            raise FormatError(f"{key} must be an integer, not {value!r}")
    if "min" not in mapping:
        raise FormatError("min is missing")
    if ("operator" in mapping) != ("operand" in mapping):
        missing = "operand" if "operator" in mapping else "operator"
        raise FormatError(f"{missing} is missing; give operator and operand together")
    maximum = mapping.get("max", MAX_COUNT)
    return Count(mapping["min"], maximum, mapping.get("operator", "+"), mapping.get("operand", 1))


def _check(count: Count) -> None:
    if count.minimum < 1:
        subject = "must" if count.fixed else "min must"
        raise FormatError(f"{subject} be at least 1, not {count.minimum}")
    if max(count.minimum, count.maximum) > MAX_COUNT:
        raise FormatError(f"must be at most {MAX_COUNT}")
    if count.maximum < count.minimum:
        raise FormatError(f"max ({count.maximum}) is less than min ({count.minimum})")
    if count.operator not in ("+", "*", "^"):
        raise FormatError(f"operator must be +, * or ^, not {count.operator!r}")
    least_operand = 1 if count.operator == "+" else 2
    if count.operand < least_operand:
        raise FormatError(f"operand must be at least {least_operand} with {count.operator}")
    if count.operator == "^" and count.minimum < 2:
        raise FormatError("min must be at least 2 with the operator ^")
