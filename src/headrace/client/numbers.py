"""From the numbers by which Slurm's commands know jobs to their ids, and back."""

from collections.abc import Sequence

from headrace.client.link.pool import ConnectionPool
from headrace.errors import FormatError, UnknownJobError
from headrace.formats.jobid import JobID
from headrace.model.job.number import JobNumber, parse_number
from headrace.protocol import requests

PREFIX = "slurm:"

_PAGE_ROWS = 1000


def numbers_of(pool: ConnectionPool, ids: Sequence[int]) -> dict[JobID, JobNumber]:
    """Jobs that have no number are left out."""
    pages = (ids[start : start + _PAGE_ROWS] for start in range(0, len(ids), _PAGE_ROWS))
    rows = (row for page in pages for row in pool.call(requests.GetNumbers(ids=page))["numbers"])
    return {JobID(row[0]): JobNumber(*row[1:]) for row in rows}


def find_number(
    pool: ConnectionPool, number: int, element: int | None = None
) -> dict[JobID, JobNumber]:
    """That job, or all the jobs of that array, or its one element. Empty if there is none."""
    found: dict[JobID, JobNumber] = {}
    after = 0
    while True:
        request = requests.FindNumber(number=number, element=element, after=after, limit=_PAGE_ROWS)
        rows = pool.call(request)["numbers"]
        found |= {JobID(row[0]): JobNumber(*row[1:]) for row in rows}
        if len(rows) < _PAGE_ROWS:
            return dict(sorted(found.items()))
        after = rows[-1][1]


def ids_of(pool: ConnectionPool, text: str) -> list[JobID]:
    """The jobs that `slurm:ID` or `slurm:ID_INDEX` names, which are several for an array."""
    if not (parts := parse_number(text.removeprefix(PREFIX))):
        raise FormatError(f"{text!r} is not a job id; Slurm's look like slurm:12 or slurm:12_3")
    if not (found := find_number(pool, *parts)):
        raise UnknownJobError(f"{text}: no such job; it may have been purged")
    return list(found)


def id_of(pool: ConnectionPool, text: str) -> JobID:
    first, *others = ids_of(pool, text)
    if others:
        raise FormatError(f"{text} is an array; name one of its jobs, as in {text}_INDEX")
    return first
