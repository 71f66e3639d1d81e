"""Counts for each node as Slurm writes them: `4(x2),1` is 4, 4 and 1."""

import re
from collections.abc import Iterable
from itertools import groupby

from headrace.errors import FormatError


def encode(counts: Iterable[int]) -> str:
    runs = ((count, len(list(run))) for count, run in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def parse(text: str) -> list[int]:
    counts: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:\(x([0-9]{1,6})\))?", part)):
            raise FormatError(f"{text!r} is not a list of counts such as 4(x2),1")
        counts += [int(match[1])] * int(match[2] or 1)
    return counts
