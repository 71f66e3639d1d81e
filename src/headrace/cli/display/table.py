"""The format strings of flux-jobs(1): Python's, with conversions and self-sizing columns."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from string import Formatter
from typing import Any, TypeVar

from headrace.cli.display.color import paint
from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.text import printable
from headrace.model.job.info import JobInfo
from headrace.model.job.states import Result
from headrace.views.fields import Field, find_field

Row = TypeVar("Row")

_SPEC = re.compile(
    r"(?P<align>(?:.?[<>=^])?)(?P<flags>[-+ ]?#?0?)(?P<width>\d{0,4})(?P<grouping>[,_]?)"
    r"(?:\.(?P<precision>\d{1,4}))?(?P<type>[bcdeEfFgGnosxX%]?)(?P<hyphen>h?)(?P<marker>\+?)"
)
_COLORS = dict(zip(Result, ("green", "red", "grey", "red"), strict=True))
_NOTHING = ("", "0s", "0.0", "0:00:00")


def _clock(seconds: float) -> str:
    minutes, second = divmod(math.ceil(seconds), 60)
    return "{}:{:02}:{:02}".format(*divmod(minutes, 60), second)


def _date(pattern: str, timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime(pattern) if timestamp else ""


_CONVERSIONS: dict[str, Callable[[Any], str]] = {
    "F": duration.encode,
    "H": _clock,
    "D": partial(_date, "%Y-%m-%dT%H:%M:%S"),
    "P": lambda fraction: f"{float(f'{100 * fraction:.3g}'):g}%",
    "s": str,
    "r": repr,
}


@dataclass
class _Column:
    before: str
    name: str
    field: Field
    convert: Callable[[Any], str] | None
    spec: dict[str, str]
    optional: bool  # ?: drops the column if it is empty in every row
    stretches: bool  # +: widens it to the longest value

    def value(self, job: object) -> Any:
        value = self.field.value(job)
        if value is None:
            return ""
        value = self.convert(value) if self.convert else value
        return printable(str(value)) if isinstance(value, str | bool) else value

    def cell(self, job: object) -> str:
        spec = self.spec
        try:
            value = self.value(job)
            if spec["hyphen"] and str(value) in _NOTHING:
                return self.padded("-")
            if isinstance(value, str) or (
                spec["precision"] and type(value) is int and not spec["type"]
            ):
                return self.padded(str(value))
            precision = spec["precision"] and "." + spec["precision"]
            layout = spec["align"] + spec["flags"] + spec["width"] + spec["grouping"]
            return format(value, layout + precision + spec["type"].replace("s", ""))
        except (TypeError, ValueError, OverflowError, OSError) as error:
            raise FormatError(f"cannot format {{{self.name}}} that way: {error}") from None

    def padded(self, text: str) -> str:
        spec = self.spec
        if spec["precision"] and spec["type"] in ("", "s") and len(text) > int(spec["precision"]):
            text = text[: int(spec["precision"]) - len(spec["marker"])] + spec["marker"]
        return format(text, spec["align"].replace("=", ">") + spec["width"])


class Table:
    def __init__(self, text: str, find: Callable[[str], Field] = find_field) -> None:
        self.sort_keys: list[str] = []
        self._find = find
        if text.startswith("sort:"):
            keys, _, text = text.removeprefix("sort:").partition(" ")
            self.sort_keys = keys.split(",")
        self._columns: list[_Column] = []
        self._after = ""
        try:
            pieces = list(Formatter().parse(text))
        except ValueError as error:
            raise FormatError(f"the format {text!r} is malformed: {error}") from None
        for literal, name, spec, conversion in pieces:
            self._after += literal
            if name is not None:
                self._columns.append(_column(self._after, name, find(name), spec or "", conversion))
                self._after = ""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self._columns]

    def sorted(self, rows: Iterable[Row], keys: Sequence[str] = ()) -> list[Row]:
        """By these keys or the format's. Empty values come before numbers, and text last."""
        rows = list(rows)
        for key in reversed(keys or self.sort_keys):
            field = self._find(key.removeprefix("-"))
            rows.sort(key=partial(_sort_value, field), reverse=key.startswith("-"))
        return rows

    def fit(self, jobs: Sequence[object]) -> None:
        """Settles the `?:` and `+:` columns for these jobs."""
        for column in list(self._columns):
            if not (column.optional or column.stretches):
                continue
            texts = [str(column.value(job)) for job in jobs]
            if column.optional and all(text in (*_NOTHING, "0") for text in texts):
                self._columns.remove(column)
            elif column.stretches:
                longest = max(map(len, [column.field.heading, *texts]))
                column.spec["width"] = str(max(longest, int(column.spec["width"] or 0)))
                column.spec["precision"] = ""

    def heading(self) -> str:
        cells = (column.before + column.padded(column.field.heading) for column in self._columns)
        return "".join(cells) + self._after

    def row(self, job: object) -> str:
        return "".join(column.before + column.cell(job) for column in self._columns) + self._after


def print_rows(table: Table, rows: Sequence[object], heading: bool) -> None:
    table.fit(rows)
    for line in [table.heading()] * heading + list(map(table.row, table.sorted(rows))):
        print(line.rstrip())


def print_table(
    table: Table, pages: Iterable[list[JobInfo]], heading: bool, color: bool, width: int = -1
) -> None:
    """The columns are fitted to the first page, so that a long list can stream."""
    if width == 0 and sys.stdout.isatty():
        width = os.get_terminal_size().columns
    end = width if width > 0 else None
    for number, page in enumerate(pages):
        if number == 0:
            table.fit(page)
            if heading:
                print(table.heading()[:end])
        for job in page:
            row = table.row(job)[:end]
            print(paint(row, _COLORS[job.result]) if color and job.result else row)


def _sort_value(field: Field, job: object) -> tuple[int, Any]:
    value = (field.order or field.value)(job)
    if value is None or value == "":
        return 0, 0
    return (2, value) if isinstance(value, str) else (1, value)


def _column(before: str, name: str, field: Field, spec: str, conversion: str | None) -> _Column:
    prefix = re.search(r"(\?\+|\?|\+):\Z", before)
    marks = prefix[1] if prefix else ""
    convert: Callable[[Any], str] | None = None
    if conversion == "d":
        pattern, _, spec = spec.partition("::")
        convert = partial(_date, pattern or "%Y-%m-%d %H:%M:%S")
    elif conversion:
        if conversion not in _CONVERSIONS:
            raise FormatError(f"!{conversion} is no conversion; known: !F !H !D !d !P")
        convert = _CONVERSIONS[conversion]
    parsed = _SPEC.fullmatch(spec)
    if not parsed:
        raise FormatError(f"{{{name}:{spec}}} is malformed; a layout looks like <10.10 or >8h")
    literal = before[: prefix.start()] if prefix else before
    layout = parsed.groupdict("")
    return _Column(literal, name, field, convert, layout, "?" in marks, "+" in marks)
