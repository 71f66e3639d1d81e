"""The small number by which Slurm's commands know a job."""

import re
from typing import NamedTuple


class JobNumber(NamedTuple):
    """Numbers count from 1 in each instance. A rerun keeps that of its original."""

    number: int
    array: int | None = None  # that of its array, which the last job there has too
    element: int | None = None  # its index in that

    def __str__(self) -> str:
        return str(self.number) if self.array is None else f"{self.array}_{self.element}"


def parse_number(text: str) -> tuple[int, int | None] | None:
    """The parts of `ID` or `ID_INDEX`."""
    match = re.fullmatch(r"([0-9]{1,18})(?:_([0-9]{1,18}))?", text)
    return (int(match[1]), int(match[2]) if match[2] else None) if match else None
