"""What Slurm's commands tell of a job: its listing row, its number, and what it asked for."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import jobs_by_id
from headrace.client.numbers import find_number, numbers_of
from headrace.errors import FormatError
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree, get_path
from headrace.model.job.info import JobInfo
from headrace.model.job.number import JobNumber, parse_number
from headrace.protocol import requests

_PAGE_ROWS = 500


class SlurmJob(NamedTuple):
    info: JobInfo
    number: JobNumber  # a job that did not come from Slurm's commands has its id here
    template: Tree  # its jobspec without command and environment; a guest sees only the size

    @property
    def id(self) -> str:
        """`12`, or `12_3` in an array."""
        return str(self.number)

    def asked(self, option: str, default: Any = None) -> Any:
        """The value of one of sbatch's options, by its long name, such as `comment` or `mem`.

        Counts are integers, memory is bytes, and the rest is text as typed. Besides the options
        there are `command`, `submit-dir` and `submit-host`.
        """
        return get_path(self.template, "attributes.system.slurm", {}).get(option, default)


def describe(pool: ConnectionPool, infos: Iterable[JobInfo]) -> Iterator[SlurmJob]:
    """Takes two requests for each page of jobs."""
    remaining = iter(infos)
    while page := list(islice(remaining, _PAGE_ROWS)):
        ids = [info.id for info in page]
        numbers, reply = numbers_of(pool, ids), pool.call(requests.Templates(ids=ids))
        templates = dict(reply["templates"])
        for info, key in zip(page, reply["keys"], strict=True):
            number = numbers.get(info.id) or JobNumber(int(info.id))
            yield SlurmJob(info, number, templates.get(key, {}))


def find_ids(pool: ConnectionPool, text: str) -> list[JobID]:
    """The jobs that `ID` or `ID_INDEX` names: all of an array, and none if it is unknown."""
    if not (parts := parse_number(text)):
        raise FormatError(f"Invalid job id: {text}")
    if (found := find_number(pool, *parts)) or parts[1] is not None:
        return list(found)
    (info,) = jobs_by_id(pool, [parts[0]])
    return [info.id] if info and not numbers_of(pool, [info.id]) else []


def find_jobs(pool: ConnectionPool, text: str) -> list[SlurmJob]:
    return list(describe(pool, filter(None, jobs_by_id(pool, find_ids(pool, text)))))
