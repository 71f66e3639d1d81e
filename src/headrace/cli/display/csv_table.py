"""A listing as CSV, which pandas reads as it is and in which a spreadsheet finds no formula."""

import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from headrace.cli.display.named_formats import all_formats
from headrace.formats.text import printable
from headrace.model.job.info import JobInfo
from headrace.views.fields import FIELDS, Field

# `params` and `metrics` stand for a column for each name that some job has.
_GROUPS = ("params", "metrics")
_ALWAYS = ("id", "name", "status", "returncode", "runtime", "command")
# Those that are not in `_ALWAYS` are left out if no job has a value.
_USUAL = (
    *("id", "name", "cc", "params", "metrics", "status", "returncode", "runtime", "cpu_time"),
    *("peak_mem", "mem", "nodelist", "dag", "rerun_of", "rerun_as", "output", "command"),
)
# Formats show these as 0 where a job has none.
_ZERO_IF_MISSING = ("expiration", "duration", "contextual_time")
# What begins a formula, also in the full-width forms that East Asian versions of Excel accept.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_SIGNED_NUMBER = re.compile(r"[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?")
# Controls other than tab and newline, and bytes that are not UTF-8.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# More than `csv` would quote: a spreadsheet may also split at a semicolon or a tab, and so find a
# formula after it.
_NEEDS_QUOTES = re.compile(r'[",;\t\n]')
_SPOOL_BYTES = 2**24

Record = dict[str, str]
Find = Callable[[str], Field]


def csv_format(chosen: str | None) -> str:
    """The format that has the columns. Here a plain list of fields will do for one, too."""
    if chosen and ("{" in chosen or chosen in all_formats()):
        return chosen
    return "".join(f"{{{name.strip()}}}" for name in (chosen.split(",") if chosen else _USUAL))


def print_csv(
    names: Sequence[str], find: Find, pages: Iterable[list[JobInfo]], heading: bool, is_usual: bool
) -> None:
    """The heading depends on every job, so the rows wait in a file until all have been seen."""
    fields = {name: _reader(name, find) for name in names if name not in _GROUPS}
    groups = [name for name in names if name in _GROUPS]
    seen: dict[str, None] = {}

    def record(job: JobInfo) -> Record:
        values = {name: read(job) for name, read in fields.items()}
        for group in groups:
            for key in getattr(job, group):
                name = f"{group}.{key}"
                values[name] = find(name).value(job) if key else None
        return {name: _cell(value) for name, value in values.items() if value is not None}

    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        page_count = 0
        for page in pages:
            records = list(map(record, page))
            for each in records:
                seen |= dict.fromkeys(each)
            pickle.dump(records, spool)
            page_count += 1
        columns = list(_columns(names, seen, is_usual))
        if heading:
            _write([map(_cell, columns)])
        spool.seek(0)
        for _ in range(page_count):
            _write([each.get(name, "") for name in columns] for each in pickle.load(spool))


def _columns(names: Sequence[str], seen: dict[str, None], is_usual: bool) -> Iterator[str]:
    for name in dict.fromkeys(names):
        if name in _GROUPS:
            yield from (key for key in seen if key.startswith(f"{name}.") and key not in names)
        elif name in seen or name in _ALWAYS or not is_usual:
            yield name


def _reader(name: str, find: Find) -> Callable[[JobInfo], Any]:
    if name == "id":  # as a number it has more digits than a spreadsheet keeps
        return FIELDS["id.f58"].value
    value = find(name).value
    if name == "runtime":
        return lambda job: round(value(job), 6) if job.t_run else None
    if name.startswith("t_") or name in _ZERO_IF_MISSING:
        return lambda job: value(job) or None
    return value


def _cell(value: Any) -> str:
    """Text that a spreadsheet would run gets an apostrophe. A number, even as text, needs none."""
    text = str(value)
    if isinstance(value, int | float):
        return text
    text = _UNWRITABLE.sub(lambda match: printable(match[0]), text)
    if text.lstrip().startswith(_FORMULA_STARTS) and not _SIGNED_NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _write(rows: Iterable[Iterable[str]]) -> None:
    """In UTF-8 whatever the locale. A lone empty cell is quoted, or its row would be skipped."""
    sys.stdout.buffer.write("".join((",".join(row) or '""') + "\n" for row in rows).encode())
