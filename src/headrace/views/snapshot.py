"""One look at an instance. Each part is bounded, whatever the history."""

import re
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from headrace.client.dags import DagStatus
from headrace.client.follow.cursors import OutputChunk
from headrace.client.history import Stats
from headrace.client.instance import Instance
from headrace.errors import UnknownJobError
from headrace.formats.jobid import JobID
from headrace.model.job.eventlog import Event
from headrace.model.job.info import JobInfo

PAGE_JOBS = 150

# Each view is some lists, which share the page.
VIEWS = {
    "all": (("running",), ("pending",), ("inactive",)),
    "running": (("running",),),
    "pending": (("pending",),),
    "failed": (("failed", "timeout"),),
    "ended": (("inactive",),),
}

_DAGS_READ = 20
_EVENTS_KEPT = 200
_TAIL_BYTES = 32768
_TAIL_LINES = 200
_LONGEST_LINE = 1000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")


class Query(NamedTuple):
    view: str = "all"
    everyone: bool = False


class Snapshot(NamedTuple):
    query: Query
    uptime: dict[str, Any]
    stats: Stats
    dags: list[DagStatus]
    jobs: list[JobInfo]
    cut: bool  # whether a list has more jobs


class Line(NamedTuple):
    stream: str
    text: str


class Detail(NamedTuple):
    id: JobID
    why: str
    events: list[Event]
    output: list[Line]


def read_snapshot(instance: Instance, query: Query) -> Snapshot:
    lists = VIEWS[query.view]
    user, limit = "all" if query.everyone else None, PAGE_JOBS // len(lists)
    pages = [instance.jobs(states=states, user=user, limit=limit + 1) for states in lists]
    # By id, since a job may move on between the reads.
    jobs = {job.id: job for page in pages for job in page[:limit]}
    dags = sorted(instance.dags(_DAGS_READ), key=lambda dag: not (dag.pending or dag.running))
    cut = any(len(page) > limit for page in pages)
    return Snapshot(query, instance.uptime(), instance.stats(), dags, list(jobs.values()), cut)


def read_detail(instance: Instance, job_id: JobID) -> Detail:
    job = instance.job(job_id)
    try:
        why, events = job.why(), list(deque(job.events(), _EVENTS_KEPT))
        return Detail(job_id, why, events, last_lines(job.chunks(tail_bytes=_TAIL_BYTES)))
    except UnknownJobError:
        return Detail(job_id, f"{job_id} has been purged", [], [])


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
