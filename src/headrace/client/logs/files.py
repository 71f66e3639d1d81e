"""Reads a job's output files: each on the node that wrote it, or here if that node is gone."""

import os
from functools import partial

from headrace.client.link.pool import ConnectionPool
from headrace.client.logs.cursor import BEHIND, DONE, OPEN, SHARED, UNREADABLE, Cursor, FilePlace
from headrace.client.logs.tails import start_of_tail
from headrace.formats.text import to_bytes
from headrace.protocol import replies, requests
from headrace.system.output_files import NOT_REGULAR, Piece, read_piece

_PAGE_BYTES = 2**20
_PAGE_FILES = 200


class _UnreadableError(Exception):
    pass


class _TooEarlyError(Exception):
    pass


class FilesPage:
    """Moves the cursor on by one page."""

    def __init__(
        self, pool: ConnectionPool, job_id: int, found: replies.OutputFiles, cursor: Cursor
    ) -> None:
        self._pool = pool
        self._job_id = job_id
        self._found = found
        self._cursor = cursor
        self.pieces: list[tuple[str, bytes]] = []  # each with its path
        self.problems: dict[str, str] = {}  # by path
        self._space = _PAGE_BYTES
        self._silent: dict[str, replies.FilePiece] = {}  # by host, so that each is awaited once

    def fill(self) -> bool:
        """Returns whether more can be read at once."""
        cursor, files = self._cursor, self._found["files"]
        del cursor.files[len(files) :]
        cursor.files += [FilePlace() for _ in files[len(cursor.files) :]]
        seen = {
            (path, place.identity)
            for (path, _, _), place in zip(files, cursor.files, strict=True)
            if place.state != SHARED
        }
        first, visits = cursor.next_file, 0
        for index in range(first, len(files)):
            if not files[index][2] or cursor.files[index].state in (DONE, SHARED):
                continue
            visits += 1
            if visits > _PAGE_FILES or not self._space:
                cursor.next_file = index
                return True
            if self._visit(index, seen):
                # While the job runs, a file that grows fast must not keep the others waiting.
                cursor.next_file = index if self._found["ended"] else (index + 1) % len(files)
                return True
        cursor.next_file = 0
        # Files that had their turn in an earlier page may have grown since.
        unfinished = (BEHIND, OPEN) if self._found["ended"] else (BEHIND,)
        return bool(first) and any(place.state in unfinished for place in cursor.files)

    def _visit(self, index: int, seen: set[tuple[str, int]]) -> bool:
        """Returns whether the file has more."""
        path, host, _ = self._found["files"][index]
        place = self._cursor.files[index]
        try:
            piece = self._read_on(index, place, seen)
        except _TooEarlyError:
            return False
        except _UnreadableError as error:
            if place.state != UNREADABLE:
                self.problems.setdefault(path, f"cannot read {path} on {host}: {error}")
            place.state = DONE if self._found["ended"] else UNREADABLE
            return False
        if piece is None:
            place.state = SHARED
            return False
        if piece.data:
            self.pieces.append((path, piece.data))
        self._space -= len(piece.data)
        place.offset += len(piece.data)
        has_more = bool(piece.data) and place.offset < piece.file_size
        place.state = BEHIND if has_more else DONE if self._found["ended"] else OPEN
        return has_more

    def _read_on(self, index: int, place: FilePlace, seen: set[tuple[str, int]]) -> Piece | None:
        """None if another node has the very same file."""
        if place.identity < 0:
            empty = self._read(index, 0, 0)
            if (key := (self._found["files"][index][0], empty.identity)) in seen:
                return None
            if self._cursor.tail is not None:
                read = partial(self._read_data, index)
                place.offset = start_of_tail(read, empty.file_size, self._cursor.tail)
            place.identity = empty.identity
            seen.add(key)
        piece = self._read(index, place.offset, self._space)
        if piece.identity != place.identity or piece.file_size < place.offset:
            place.identity, place.offset = piece.identity, 0  # it was replaced, or emptied
            return self._read(index, 0, self._space)
        return piece

    def _read_data(self, index: int, offset: int, size: int) -> bytes:
        return self._read(index, offset, size).data

    def _read(self, index: int, offset: int, size: int) -> Piece:
        path, host, _ = self._found["files"][index]
        if "{{tmpdir}}" in path:
            raise _UnreadableError("a job's temporary directory is its own")
        reply = self._silent.get(host) or self._pool.call(
            requests.ReadOutput(id=self._job_id, file=index, offset=offset, size=size)
        )
        if reply["fate"] == "read":
            return Piece(reply.get("payload", b""), reply["file_size"], reply["identity"])
        if reply["fate"] == "early":
            raise _TooEarlyError
        if reply["fate"] == "silent":
            self._silent[host] = reply
        # Never another user's path, at which that user could have put a link to a file of ours.
        if reply["fate"] == "unreached" and self._found["userid"] == os.geteuid():
            try:
                piece = _read_here(to_bytes(path), offset, size)
            except OSError as error:
                raise _UnreadableError(f"{reply['cause']}; here: {error.strerror}") from None
            if self._cursor.files[index].identity in (-1, piece.identity):  # or it is a namesake
                return piece
        raise _UnreadableError(reply["cause"])


def _read_here(path: bytes, offset: int, size: int) -> Piece:
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(*NOT_REGULAR)
    return read_piece(os.open(path, os.O_RDONLY | os.O_NONBLOCK), offset, size)
