"""Reads the output of jobs to its end, in whole lines, so that those of tasks do not mix."""

import io
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from headrace.client.link.pool import ConnectionPool
from headrace.client.logs.pages import LogPiece, read_log
from headrace.errors import RefusedError
from headrace.formats.lines import LineBuffer

# A file on a network file system gives no notice of a change, so a follower has to ask.
_LEAST_PAUSE_SECONDS = 0.02
_MOST_PAUSE_SECONDS = 0.5


class Lines(NamedTuple):
    """Only the last of a source, or a very long line, lacks its newline."""

    job: int
    data: bytes


class Problem(NamedTuple):
    job: int
    error: RefusedError


Labeller = Callable[[int, LogPiece], bytes]


def read_lines(
    pool: ConnectionPool,
    job_ids: Sequence[int],
    tail: int | None,
    follow: bool,
    label: Labeller = lambda job, piece: b"",
) -> Iterator[Lines | Problem]:
    """One job after the other, and with `follow` round again until all have ended."""
    readers = [_Reader(pool, job_id, tail, follow, label) for job_id in job_ids]
    pause = _LEAST_PAUSE_SECONDS
    while readers:
        pause, began = min(2 * pause, _MOST_PAUSE_SECONDS), time.monotonic()
        for reader in readers:
            for news in reader.catch_up():
                pause, began = _LEAST_PAUSE_SECONDS, time.monotonic()
                yield news
        readers = [reader for reader in readers if not reader.is_done]
        if readers and not any(reader.is_behind for reader in readers):
            # Idle for as long as the asking took, however many jobs and files there are.
            time.sleep(max(pause, min(time.monotonic() - began, 10 * _MOST_PAUSE_SECONDS)))


class _Reader:
    _PAGES_IN_A_TURN = 16  # so that a job that prints without pause lets others be shown

    def __init__(
        self, pool: ConnectionPool, job_id: int, tail: int | None, follow: bool, label: Labeller
    ) -> None:
        self._pool = pool
        self._job_id = job_id
        self._tail = tail
        self._follow = follow
        self._label = label
        self._cursor: str | None = None
        self._buffers: dict[str, LineBuffer] = {}
        self.is_done = self.is_behind = False

    def catch_up(self) -> Iterator[Lines | Problem]:
        pages, self.is_behind = 0, True
        while self.is_behind and not (self._follow and pages == self._PAGES_IN_A_TURN):
            pages += 1
            try:
                yield from self._read_page()
            except RefusedError as error:  # such as a job that has been purged
                self.is_done, self.is_behind = True, False
                yield Problem(self._job_id, error)
        rests = filter(None, map(LineBuffer.flush, self._buffers.values()))
        if self.is_done and (data := b"\n".join(rests)):  # so that no two run into each other
            yield Lines(self._job_id, data)

    def _read_page(self) -> Iterator[Lines | Problem]:
        page = read_log(
            self._pool, self._job_id, self._cursor, tail=self._tail, follows=self._follow
        )
        self._cursor, self.is_behind = page.cursor, page.more
        self.is_done = page.ended or not (self._follow or page.more)
        for piece in page.pieces:
            if piece.source not in self._buffers:
                self._buffers[piece.source] = LineBuffer(self._label(self._job_id, piece))
            if data := self._buffers[piece.source].feed(piece.data):
                yield Lines(self._job_id, data)
        for problem in page.problems:
            yield Problem(self._job_id, RefusedError(problem))


def text_lines(pool: ConnectionPool, job_id: int, tail: int | None, follow: bool) -> Iterator[str]:
    """Raises for what could not be read only after all that could."""
    errors = []
    for news in read_lines(pool, [job_id], tail, follow):
        if isinstance(news, Problem):
            errors.append(news.error)
        else:
            yield from io.StringIO(news.data.decode(errors="replace"), newline="\n")
    if errors:
        raise errors[0]
