"""One job in detail: its `why`, and the end of its eventlog and of its output."""

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from headrace.client.follow.cursors import OutputChunk
from headrace.client.instance import Instance
from headrace.errors import RefusedError, UnknownJobError
from headrace.formats.jobid import JobID
from headrace.model.job.eventlog import Event
from headrace.model.job.info import JobInfo
from headrace.views.status import failure_of, status_of

_TAIL_EVENTS = 200
_TAIL_BYTES = 32768
_TAIL_LINES = 200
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
        return Detail(job_id, why, events, last_lines(job.chunks(tail_bytes=_TAIL_BYTES)))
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


def last_lines(chunks: Iterable[OutputChunk]) -> list[Line]:
    """Lines are put together for each task, and come in the order in which they ended."""
    lines: deque[tuple[str, bytes]] = deque(maxlen=_TAIL_LINES)
    unfinished: dict[tuple[str, int, int], bytes] = {}
    read_bytes = 0
    for chunk in chunks:
        key = chunk.stream, chunk.attempt, chunk.task
        *whole, unfinished[key] = (unfinished.get(key, b"") + chunk.data).split(b"\n")
        lines.extend((chunk.stream, line) for line in whole)
        if (read_bytes := read_bytes + len(chunk.data)) > 256 * _TAIL_BYTES:
            break  # the job prints faster than we read
    lines.extend((key[0], rest) for key, rest in unfinished.items() if rest)
    return [Line(stream, _as_left_on_screen(line)) for stream, line in lines]


def _as_left_on_screen(line: bytes) -> str:
    """Of a progress bar that redraws itself, only the last state."""
    text = line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="surrogateescape")
    return _COLOUR_CODE.sub("", text)[-_LONGEST_LINE:].expandtabs()
