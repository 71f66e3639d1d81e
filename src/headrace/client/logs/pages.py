"""A job's output a page at a time, from a cursor that the reader keeps. No call waits for news.

A page has captured output, or else pieces of the job's files. It holds about a megabyte at most,
or the last lines that were asked for.
"""

import codecs
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from headrace.client.follow.cursors import OutputChunk, chunks_of
from headrace.client.link.pool import ConnectionPool
from headrace.client.logs.cursor import UNREADABLE, Cursor, decode_cursor
from headrace.client.logs.files import FilesPage
from headrace.client.logs.tails import FIRST_BYTES, most_bytes, start_of_tail
from headrace.errors import FormatError
from headrace.formats.text import printable
from headrace.protocol import requests

_MOST_PROBLEMS = 3
_SLACK_BYTES = 2**20  # a tail begins with a whole chunk, and its job may print on meanwhile


class LogPiece(NamedTuple):
    """Bytes from one source. They may end within a line, but not within a character."""

    source: str  # the same for the pieces that continue each other
    label: str  # the task's rank, or the file's path
    data: bytes


class LogPage(NamedTuple):
    pieces: list[LogPiece]
    problems: list[str]  # a line for each file that cannot be read, given once
    cursor: str
    more: bool  # the next page can be read at once
    ended: bool  # the job is inactive, and this is the last page

    @property
    def text(self) -> str:
        return "".join(piece.data.decode(errors="replace") for piece in self.pieces)


def read_log(
    pool: ConnectionPool,
    job_id: int,
    cursor: str | None = None,
    *,
    tail: int | None = None,
    follows: bool = False,
) -> LogPage:
    """With no cursor it begins at the start, or at the last `tail` lines of each source.

    A reader that `follows` is refused if the job waits for an instance that is shut down.
    """
    if tail is not None and (type(tail) is not int or not 0 <= tail < 2**40):
        raise FormatError(f"the tail must be a number of lines, not {tail!r}")
    at = decode_cursor(cursor) if cursor else Cursor(tail)
    # This comes first, so that whatever is read after an end has been seen is all there is.
    found = pool.call(requests.LocateOutput(id=job_id, follows=follows))
    chunks, more = _captured(pool, job_id, at, found["is_call"])
    pieces = [LogPiece(f"{c.attempt}.{c.task}.{c.stream}", str(c.task), c.data) for c in chunks]
    problems: list[str] = []
    if not more:
        files = FilesPage(pool, job_id, found, at)
        more, problems = files.fill(), _briefly(list(files.problems.values()))
        pieces += [LogPiece(path, path, data) for path, data in files.pieces]
    if not (more or any(place.state == UNREADABLE for place in at.files)):
        at.tail = None  # a file that begins later is all new to this reader
    if found["has_more_files"] and not cursor:
        problems.append(f"only the first {len(found['files']):,} of the job's files are read")
    ended = found["ended"] and not more
    pieces = list(_in_whole_characters(pieces, at.held, ended))
    return LogPage(pieces, list(map(printable, problems)), at.encode(), more, ended)


def _captured(
    pool: ConnectionPool, job_id: int, at: Cursor, is_call: bool
) -> tuple[list[OutputChunk], bool]:
    def page(after: int, tail_bytes: int | None = None) -> tuple[list[OutputChunk], bool]:
        reply = pool.call(
            requests.Follow(
                id=job_id, cursors={"output": after}, tail_bytes=tail_bytes, only_stderr=is_call
            )
        )
        at.captured = reply["cursors"]["output"]
        return chunks_of(reply), reply["more"]

    if at.captured is not None or at.tail is None:
        return page(at.captured or 0)
    wanted = FIRST_BYTES if at.tail else 0
    while True:
        chunks, more = page(0, wanted)
        while more and sum(len(chunk.data) for chunk in chunks) < wanted + _SLACK_BYTES:
            further, more = page(at.captured or 0)
            chunks += further
        data = b"".join(chunk.data for chunk in chunks)
        start = start_of_tail(partial(_slice, data), size := len(data), at.tail)
        if start or not size or size < wanted or wanted >= most_bytes(at.tail):
            return list(_from_offset(chunks, start)), more
        wanted = min(8 * max(wanted, size), most_bytes(at.tail))


def _slice(data: bytes, offset: int, size: int) -> bytes:
    return data[offset : offset + size]


def _from_offset(chunks: list[OutputChunk], offset: int) -> Iterator[OutputChunk]:
    for chunk in chunks:
        if data := chunk.data[max(0, offset) :]:
            yield chunk._replace(data=data)
        offset -= len(chunk.data)


def _in_whole_characters(
    pieces: list[LogPiece], held: dict[str, bytes], ended: bool
) -> Iterator[LogPiece]:
    """Holds back the first bytes of a character until the rest of it has come."""
    for piece in pieces:
        data = held.pop(piece.source, b"") + piece.data
        end = data[-3:]
        if cut := len(end) - codecs.utf_8_decode(end, "ignore", False)[1]:
            data, held[piece.source] = data[:-cut], data[-cut:]
        if data:
            yield piece._replace(data=data)
    while ended and held:
        source, data = held.popitem()
        yield LogPiece(source, "", data)


def _briefly(problems: list[str]) -> list[str]:
    if len(problems) <= _MOST_PROBLEMS:
        return problems
    return [f"{problems[0]}; nor {len(problems) - 1:,} more of the job's files"]
