"""Looks at a task's output, line by line, for the job's `on-output` rules."""

from collections.abc import Callable

from headrace.formats.lines import LineBuffer
from headrace.formats.text import printable

Matcher = Callable[[bytes], object]


class Scanner:
    def __init__(self, unfired: dict[int, Matcher], on_match: Callable[[int, str], None]) -> None:
        """`unfired` is shared by the attempt's streams, since a rule fires once."""
        self._unfired = unfired
        self._on_match = on_match
        self._lines = LineBuffer()

    def feed(self, data: bytes) -> None:
        if self._unfired:
            self._scan(self._lines.feed(data.replace(b"\r", b"\n")))  # for progress bars

    def flush(self) -> None:
        self._scan(self._lines.flush())

    def _scan(self, block: bytes) -> None:
        # Most blocks hold no match, and are dismissed without being cut into lines.
        candidates = [rule for rule, matches in self._unfired.items() if block and matches(block)]
        if not candidates:
            return
        for line in block.removesuffix(b"\n").split(b"\n"):
            for rule in candidates:
                if rule in self._unfired and self._unfired[rule](line):
                    del self._unfired[rule]
                    self._on_match(rule, printable(line[:200].decode(errors="replace")))
