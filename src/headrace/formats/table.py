"""A CSV or TSV file, as spreadsheets and people save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from headrace.errors import FormatError
from headrace.formats.text import plural

_SEPARATORS = ",\t;|"
_LATEST_HEADING = 20  # rows, since a title and notes may come first

Row = tuple[int, list[str]]  # the line number and the cells


class Table(NamedTuple):
    columns: list[str]
    rows: list[tuple[str, ...]]
    lines: list[int]  # where each row begins


def column_key(name: str) -> str:
    """Equal for names that differ only in case, spacing or how their accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def read_table(text: str, lacks: Callable[[list[str]], list[str]], separator: str | None) -> Table:
    """The heading is the first row with every wanted column; `lacks` gives those that a row misses.

    This finds the separator too. Counting characters would be misled by decimal commas.
    """
    if "\0" in text:
        raise FormatError("it is not text; save it as CSV in UTF-8")
    if declared := re.match(r'"?sep=(.)"?\s*?\n', text):  # Excel's own first line
        separator, text = separator or declared[1], text[declared.end() - 1 :]
    text = re.sub(r'" +$', '"', text, flags=re.MULTILINE)
    headings = [
        (len(missing := lacks(cells)), -len(cells), line, each, cells, missing)
        for each in separator or _SEPARATORS
        for line, cells in _first_rows(text, each)
    ]
    if not headings:
        raise FormatError("it is empty; its first row must name the columns")
    fewest = min(heading[0] for heading in headings)
    # The earliest row, read with the separator that gives it the most columns.
    _, _, line, chosen, columns, missing = min(
        (heading for heading in headings if heading[0] == fewest), key=lambda h: (h[2], h[1])
    )
    if missing:
        raise FormatError(
            f"line {line}: there is no column {missing[0]!r}; it has {', '.join(columns)}"
        )
    if len(columns) == 1 and not separator:  # one column: use a separator that never occurs
        chosen = "\x1f"
    rows = [row for row in _rows(text, chosen, strict=True) if row[0] > line]
    return Table(columns, [_fitted(row, len(columns)) for row in rows], [row[0] for row in rows])


def _first_rows(text: str, separator: str) -> Iterator[Row]:
    rows = zip(range(_LATEST_HEADING), _rows(text, separator, strict=False), strict=False)
    for _, (line, cells) in rows:
        while not cells[-1]:
            cells.pop()
        yield line, cells


def _rows(text: str, separator: str, strict: bool) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise FormatError(f"line {line}: {error}; check its quotes") from None


def _fitted(row: Row, width: int) -> tuple[str, ...]:
    line, cells = row
    if len(cells) < width or any(cells[width:]):
        cure = "; put quotes around a cell that holds the separator" if cells[width:] else ""
        raise FormatError(
            f"line {line}: it has {plural(len(cells), 'cell')}, and the heading has {width}{cure}"
        )
    return tuple(cells[:width])
