"""The formats of squeue and sinfo: `-o "%.18i %j"`, `-O JobID:.18,Name`, and `--sort`."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from headrace.compat.slurm.commands.queries.arguments import comma_list
from headrace.errors import FormatError
from headrace.formats.text import printable


class Field(NamedTuple):
    letter: str
    name: str
    title: str
    value: Callable[[Any], object]
    key: Callable[[Any], Any] | None = None  # to sort by, where the text would sort wrongly
    is_cut: bool = True  # to its column's width


class Column(NamedTuple):
    field: Field
    width: int | None  # 0 is as wide as each value, and None as wide as the widest
    is_right: bool
    suffix: str


class Layout(NamedTuple):
    prefix: str
    columns: list[Column]

    def show(self, rows: Sequence[Any], header: bool) -> None:
        lines = [[column.field.title for column in self.columns]]
        lines += ([cell(column.field.value(row)) for column in self.columns] for row in rows)
        widths = [
            max(len(line[n]) for line in lines) if column.width is None else column.width
            for n, column in enumerate(self.columns)
        ]
        for line in lines[not header :]:
            print(self.prefix + "".join(map(_fitted, self.columns, widths, line)))


def cell(value: object) -> str:
    """A job's name must not break its row, or command the terminal."""
    return printable(str(value)).replace("\n", " ")


def by_letters(fields: Sequence[Field], text: str) -> Layout:
    if text == "%all":
        text = "|".join(f"%{field.letter}" for field in fields if field.letter)
    prefix, *parts = re.split(r"%(\.?)([0-9]{0,4}|#)([^0-9#.]|$)", text)
    columns = [
        Column(_lettered(fields, letter), None if size == "#" else int(size or 0), bool(dot), rest)
        for dot, size, letter, rest in zip(*[iter(parts)] * 4, strict=True)
    ]
    return Layout(prefix, columns)


def by_names(fields: Sequence[Field], text: str) -> Layout:
    known, columns = {field.name.lower(): field for field in fields}, []
    for entry in filter(None, text.split(",")):
        name, colon, rest = entry.lstrip().partition(":")
        if name.lower() not in known:
            names = ", ".join(field.name for field in fields)
            raise FormatError(f"Invalid format specification: {name}; these are offered: {names}")
        dot, size, suffix = re.split(r"^(\.?)([0-9]{0,4})", rest)[1:]
        width = int(size or 0) if colon else 20
        columns.append(Column(known[name.lower()], width, bool(dot), suffix))
    return Layout("", columns)


def sort(fields: Sequence[Field], rows: list[Any], order: str) -> None:
    for entry in reversed(comma_list(order)):
        field = _lettered(fields, entry.lstrip("+-#"))
        rows.sort(key=field.key or field.value, reverse=entry.startswith("-"))  # type: ignore[arg-type]


def _lettered(fields: Sequence[Field], letter: str) -> Field:
    for field in fields:
        if letter and field.letter == letter:
            return field
    letters = " ".join(sorted(field.letter for field in fields if field.letter))
    raise FormatError(f"Invalid format specification: %{letter}; these are offered: {letters}")


def _fitted(column: Column, width: int, text: str) -> str:
    if width and (column.field.is_cut or text == column.field.title):
        text = text[:width]
    return (text.rjust(width) if column.is_right else text.ljust(width)) + column.suffix
