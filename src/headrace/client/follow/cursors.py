"""Reads one job's events and output from cursors, so that nothing is missed or repeated."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from headrace.client.link.pool import ConnectionPool
from headrace.formats.jobid import JobID
from headrace.model.job.eventlog import Event
from headrace.protocol import requests

if TYPE_CHECKING:
    from headrace.protocol import replies

Stream = Literal["main", "exec", "sched", "output"]


class OutputChunk(NamedTuple):
    """Bytes as one task wrote them. A chunk may end within a line, or within a character."""

    task: int
    stream: str  # "stdout" or "stderr"
    data: bytes
    timestamp: float
    attempt: int


class JournalEntry(NamedTuple):
    """An event of some job. In the journal, `seq` rises by one from each entry to the next."""

    seq: int
    id: JobID
    event: Event


def journal_entry(fields: list[Any]) -> JournalEntry:
    return JournalEntry(fields[0], JobID(fields[1]), Event(*fields[2]))


class Page(NamedTuple):
    chunks: list[OutputChunk]
    events: list[Event]
    exec_events: list[Event]
    sched_events: list[Event]
    caught_up: bool


class Follower:
    def __init__(
        self,
        pool: ConnectionPool,
        job_id: int,
        streams: Iterable[Stream],
        tail_bytes: int | None = None,
    ) -> None:
        self._pool = pool
        self._request = requests.Follow(
            id=job_id, cursors=dict.fromkeys(streams, 0), tail_bytes=tail_bytes
        )

    def pages(self, follow: bool, deadline: float | None = None) -> Iterator[Page]:
        """What there is now, and with `follow` all that comes until the job is inactive."""
        request = self._request
        request.wait = False
        while True:
            reply = self._pool.call(request, deadline=deadline)
            request.cursors, request.wait = reply["cursors"], follow
            main = [Event(*event) for event in reply.get("main", ())]
            exec_events = [Event(*event) for event in reply.get("exec", ())]
            sched_events = [Event(*event) for event in reply.get("sched", ())]
            yield Page(chunks_of(reply), main, exec_events, sched_events, not reply["more"])
            if reply["ended"] or not (follow or reply["more"]):
                return


def chunks_of(reply: "replies.Follow") -> list[OutputChunk]:
    chunks, offset = [], 0
    for attempt, task, stream, timestamp, size in reply.get("chunks", ()):
        data = reply.get("payload", b"")[offset : offset + size]
        name = "stdout" if stream == 1 else "stderr"
        chunks.append(OutputChunk(task, name, data, timestamp, attempt))
        offset += size
    return chunks


def split_event_name(name: str) -> tuple[Literal["main", "exec"], str]:
    """`exec.shell.init` is the event `shell.init` of the exec eventlog."""
    return ("exec", name.removeprefix("exec.")) if name.startswith("exec.") else ("main", name)
