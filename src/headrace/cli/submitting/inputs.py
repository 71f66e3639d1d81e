"""The inputs of `bulksubmit`: from its arguments, from files or from standard input."""

import itertools
import math
import os
from collections.abc import Iterator

from headrace.cli.console import UsageError
from headrace.client.files import read_bytes, read_text
from headrace.errors import FormatError
from headrace.formats import idset

_SEPARATORS = (":::", ":::+", "::::", "::::+")


def split_command(words: list[str], separator: str) -> tuple[list[str], list[tuple[str, ...]]]:
    """The command, and the inputs of each job."""
    starts = [index for index, word in enumerate(words) if word in _SEPARATORS]
    if not starts:
        return words, [(item,) for item in _items("-", separator)]
    sources = []
    for start, stop in itertools.pairwise([*starts, len(words)]):
        values = words[start + 1 : stop]
        if words[start].startswith("::::"):
            if len(values) != 1:
                raise UsageError(f"{words[start]} takes exactly one file")
            values = _items(values[0], separator)
        sources.append((words[start].endswith("+") and start != starts[0], values))
    check_total(math.prod(len(values) for linked, values in sources if not linked))
    return words[: starts[0]], list(_combinations(sources))


def check_total(jobs: int) -> None:
    if jobs > idset.MAX_EXPANDED:
        raise FormatError(f"one bulksubmit may make {idset.MAX_EXPANDED:,} jobs at most")


def _items(path: str, separator: str) -> list[str]:
    separator = separator.replace("\\0", "\0").replace("\\n", "\n").replace("\\t", "\t")
    if not separator:
        raise UsageError("--sep must not be empty")
    if separator == "\0":  # from a program such as `find -print0`, so every byte counts
        items = read_bytes(path).removesuffix(b"\0\n").split(b"\0")
        return [os.fsdecode(item) for item in items if item]
    if "\0" in (text := read_text(path)).replace(separator, ""):
        raise UsageError("an input holds a NUL; for the output of `find -print0`, give --sep='\\0'")
    if separator.lower() == "none":
        return text.split()
    if separator == "\n":
        return [line.strip() for line in text.split("\n") if line.strip()]
    return [item for item in text.removesuffix("\n").split(separator) if item]


def _combinations(sources: list[tuple[bool, list[str]]]) -> Iterator[tuple[str, ...]]:
    """Every combination of the `:::` sources. The `:::+` ones cycle along with them."""
    if not all(values for _, values in sources):
        return
    free = itertools.product(*(values for linked, values in sources if not linked))
    for number, chosen in enumerate(map(iter, free)):
        yield tuple(
            values[number % len(values)] if linked else next(chosen) for linked, values in sources
        )
