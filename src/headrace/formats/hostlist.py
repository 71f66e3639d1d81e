"""Ordered lists of host names, such as `node[0-3,7]` (RFC 29)."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace.errors import FormatError
from headrace.formats import idset

MAX_EXPANDED = 1_000_000

_NAME = r"[!-+\--Z\\^-~]*"  # printable ASCII but for space, comma and brackets
_EXPRESSION = re.compile(rf"({_NAME})(?:\[([0-9,-]+)\]({_NAME}))?(?:,|\Z)")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


def parse(text: str) -> list[str]:
    hosts: list[str] = []
    position = 0
    while position < len(text):
        match = _EXPRESSION.match(text, position)
        if not match:
            raise FormatError(f"{text!r} is not a hostlist: cannot read {text[position:]!r}")
        position = match.end()
        prefix, idlist, suffix = match.groups()
        if idlist is None:
            hosts.extend([prefix] if prefix else [])
            continue
        width = _padding(re.split("[,-]", idlist, maxsplit=1)[0])
        for span in _spans(idlist, text):
            if len(hosts) + len(span) > MAX_EXPANDED:
                raise FormatError(f"the hostlist {text!r} has more than {MAX_EXPANDED:,} hosts")
            hosts.extend(f"{prefix}{number:0{width}}{suffix}" for number in span)
    return hosts


def encode(hosts: Sequence[str]) -> str:
    if len(hosts) == 1:
        return hosts[0]
    groups: list[_Group] = []
    for host in hosts:
        match = _NUMBERED.fullmatch(host)
        if not match:
            groups.append(_Group(host, "", 0, []))
            continue
        prefix, digits, suffix = match.groups()
        if not (groups and groups[-1].takes(prefix, digits, suffix)):
            groups.append(_Group(prefix, suffix, _padding(digits), []))
        groups[-1].numbers.append(int(digits))
    return ",".join(group.text() for group in groups)


class _Group(NamedTuple):
    prefix: str
    suffix: str
    width: int
    numbers: list[int]

    def takes(self, prefix: str, digits: str, suffix: str) -> bool:
        same_name = bool(self.numbers) and (prefix, suffix) == (self.prefix, self.suffix)
        return same_name and f"{int(digits):0{self.width}}" == digits

    def text(self) -> str:
        if not self.numbers:
            return self.prefix
        idlist = ",".join(
            f"{first:0{self.width}}" + (f"-{last:0{self.width}}" if last > first else "")
            for first, last in idset.runs(self.numbers)
        )
        return self.prefix + idset.bracketed(idlist) + self.suffix


def _padding(digits: str) -> int:
    return len(digits) if digits.startswith("0") else 0


def _spans(idlist: str, text: str) -> Iterator[range]:
    for part in idlist.split(","):
        match = _SPAN.fullmatch(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise FormatError(f"{text!r} is not a hostlist: {part!r} is not an ascending range")
        yield span
