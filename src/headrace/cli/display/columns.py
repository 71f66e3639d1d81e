"""Plain tables whose columns are as wide as their contents."""

from headrace.formats.text import printable


def print_columns(rows: list[list[str]], text_columns: int, ends_in_text: bool = False) -> None:
    """The first columns are text and go to the left; the others are numbers."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        last = [row.pop()] if ends_in_text else []
        cells = (
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=False))
        )
        print("  ".join((*cells, *last)))
