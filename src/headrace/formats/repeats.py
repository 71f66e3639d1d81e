"""Counts for each node as Slurm writes them: `4(x2),1` is 4, 4 and 1."""

from collections.abc import Iterable
from itertools import groupby


def encode(counts: Iterable[int]) -> str:
    runs = ((count, len(list(run))) for count, run in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
