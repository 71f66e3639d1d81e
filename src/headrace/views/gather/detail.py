"""One job in detail: its `why`, and the end of its eventlog and of its output."""

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from headrace.client.instance import Instance, pool_of
from headrace.client.logs.pages import LogPiece, read_log
from headrace.errors import RefusedError, UnknownJobError
from headrace.formats.jobid import JobID
from headrace.formats.text import printable
from headrace.model.job.eventlog import Event
from headrace.model.job.info import JobInfo
from headrace.views.status import failure_of, status_of

_TAIL_EVENTS = 200
_MOST_PAGES = 8
TAIL_LINES = 200
_LONGEST_LINE = 1000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")


class Line(NamedTuple):
    stream: str
    text: str


class Detail(NamedTuple):
    id: JobID
    why: str
    events: list[Event]
    output: list[Line]


def read_detail(instance: Instance, job_id: JobID) -> Detail:
    job = instance.job(job_id)
    try:
        why, events = job.why(), list(deque(job.events(), _TAIL_EVENTS))
        return Detail(job_id, why, events, read_last_lines(instance, job_id))
    except UnknownJobError:
        return Detail(job_id, f"{job_id} has been purged", [], [])
    except RefusedError:  # another user's
        why = f"{why_of(instance, job.info())}; only its user sees its events and output"
        return Detail(job_id, why, [], [])


def why_of(instance: Instance, job: JobInfo) -> str:
    """Of another user's job, a guest learns only what its row says."""
    try:
        return instance.job(job.id).why()
    except RefusedError:
        return f"{job.id} ({job.name}) {failure_of(job) or f'is {status_of(job)}'}"


def predicate_of(instance: Instance, job: JobInfo) -> str:
    """Its `why` without the id and name that begin it, for where those stand already."""
    return why_of(instance, job).removeprefix(f"{job.id} ({printable(job.name)}) ")


def read_last_lines(instance: Instance, job_id: JobID) -> list[Line]:
    """Of its captured output and its files, and then what keeps a file from being read."""
    pages = [read_log(pool_of(instance), job_id, tail=TAIL_LINES)]
    while pages[-1].more and len(pages) < _MOST_PAGES:  # the job may print faster than we read
        pages.append(read_log(pool_of(instance), job_id, pages[-1].cursor))
    problems = [Line("stderr", f"headrace: {text}") for page in pages for text in page.problems]
    return last_lines(piece for page in pages for piece in page.pieces) + problems


def last_lines(pieces: Iterable[LogPiece]) -> list[Line]:
    """Lines are put together for each source, and come in the order in which they ended."""
    lines: deque[tuple[str, bytes]] = deque(maxlen=TAIL_LINES)
    unfinished: dict[str, bytes] = {}
    for source, _, data in pieces:
        *whole, unfinished[source] = (unfinished.get(source, b"") + data).split(b"\n")
        lines.extend((source, line) for line in whole)
    lines.extend((source, rest) for source, rest in unfinished.items() if rest)
    return [
        Line("stderr" if source.endswith(".stderr") else "stdout", _as_left_on_screen(line))
        for source, line in lines
    ]


def _as_left_on_screen(line: bytes) -> str:
    """Of a progress bar that redraws itself, only the last state."""
    text = line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="surrogateescape")
    return _COLOUR_CODE.sub("", text)[-_LONGEST_LINE:].expandtabs()
