"""Ordered lists of host names, such as `node[0-3,7]` (RFC 29)."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace.errors import FormatError
from headrace.formats import idset

MAX_EXPANDED = 1_000_000
MAX_NAME_LENGTH = 255  # as in the DNS

_MOST_DIGITS = 18
_NAME = r"[!-+\--Z\\^-~]*"  # printable ASCII but for space, comma and brackets
_EXPRESSION = re.compile(rf"({_NAME})(?:\[([0-9,-]+)\]({_NAME}))?(?:,|\Z)")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


def parse(text: str) -> list[str]:
    hosts: list[str] = []
    for prefix, suffix, width, spans in _expressions(text):
        hosts += (prefix + str(n).zfill(width) + suffix for span in spans for n in span)
        if not spans:
            hosts.append(prefix)
    return hosts


class HostSet:
    """Whether a hostlist names a host. It is not expanded, so its cost follows its text."""

    def __init__(self, text: str) -> None:
        self._plain: set[str] = set()
        numbered: dict[tuple[str, str, int], list[range]] = {}
        for prefix, suffix, width, spans in _expressions(text):
            if spans:
                numbered.setdefault((prefix, suffix, width), []).extend(spans)
            else:
                self._plain.add(prefix)
        self._numbered = {key: idset.joined(spans) for key, spans in numbered.items()}
        self._widths = {width for _, _, width in numbered}

    def __contains__(self, host: str) -> bool:
        # A prefix or a suffix may have digits too, so any stretch of them may be the number.
        return host in self._plain or any(
            self._has(host[:start], host[start:stop], host[stop:])
            for digits in re.finditer("[0-9]+", host)
            for start in range(*digits.span())
            for stop in range(start + 1, min(digits.end(), start + _MOST_DIGITS) + 1)
        )

    def _has(self, prefix: str, digits: str, suffix: str) -> bool:
        for width in self._widths:
            if spans := self._numbered.get((prefix, suffix, width)):
                number = int(digits)
                span = spans[bisect_right(spans, number, key=lambda span: span.start) - 1]
                if number in span and f"{number:0{width}}" == digits:
                    return True
        return False


def _expressions(text: str) -> list[tuple[str, str, int, list[range]]]:
    """The prefix, suffix, width and numbers of each entry. A plain name has no numbers."""
    expressions = []
    position = hosts = 0
    if text.count(",") > MAX_EXPANDED:
        raise _too_many(text)
    while position < len(text):
        match = _EXPRESSION.match(text, position)
        if not match:
            raise FormatError(f"{text!r} is not a hostlist: cannot read {text[position:]!r}")
        position = match.end()
        prefix, idlist, suffix = match.groups("")
        if len(prefix) + len(suffix) > MAX_NAME_LENGTH:
            raise FormatError(
                f"the hostlist {text!r:.60} has a name of more than {MAX_NAME_LENGTH} characters"
            )
        spans = list(_spans(idlist, text)) if idlist else []
        hosts += sum(map(len, spans)) or bool(prefix)
        if hosts > MAX_EXPANDED:
            raise _too_many(text)
        if spans or prefix:
            width = _padding(re.split("[,-]", idlist, maxsplit=1)[0])
            expressions.append((prefix, suffix, width, spans))
    return expressions


def _too_many(text: str) -> FormatError:
    return FormatError(f"the hostlist {text!r:.60} has more than {MAX_EXPANDED:,} hosts")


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


def natural_order(host: str) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", host)]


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
