"""What tasks printed, as chunks of bytes in the order in which they arrived.

A row whose stream is above `GAP` holds no output, but the number of bytes that a limit left out.
"""

from contextlib import closing
from typing import NamedTuple

from headrace.model.jobspec.output_limit import gap_mark
from headrace.model.orders import STDERR_TAIL, Output
from headrace.store.database import Database

GAP = 3  # added to a stream's number

_PAGE_BYTES = 2**20
_PAGE_CHUNKS = 2000

Streams = tuple[int, ...]
_BOTH = 1, 2


class OutputPage(NamedTuple):
    chunks: list[tuple[int, int, int, float, int]]  # attempt, task, stream, timestamp, length
    data: bytes
    cursor: int
    more: bool


class Outputs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def append(self, chunk: Output) -> int:
        """Returns the id of its row."""
        cursor = self._database.write(
            "INSERT INTO output VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (
                chunk.job,
                chunk.attempt_number,
                chunk.task,
                chunk.stream,
                chunk.timestamp,
                chunk.data,
            ),
        )
        return cursor.lastrowid or 0

    def left_out(self, job_id: int) -> int:
        """The bytes that limits have cut from its streams and files."""
        sql = f"SELECT total(CAST(data AS INTEGER)) FROM output WHERE job = ? AND stream > {GAP}"
        return int(self._database.value(sql, (job_id,)))

    def exists(self, job_id: int) -> bool:
        return bool(self._database.value("SELECT 1 FROM output WHERE job = ?", (job_id,)))

    def cursor_before_last(self, job_id: int, size: int, streams: Streams = _BOTH) -> int:
        """A cursor from which at least the last `size` bytes follow, in whole chunks."""
        sql = f"SELECT id, length(data) FROM output WHERE job = ? AND {_among(streams)}"
        with closing(self._database.read(sql + " ORDER BY id DESC", (job_id,))) as rows:
            for chunk_id, length in rows:
                if size <= 0:
                    return int(chunk_id)
                size -= length
        return 0

    def stderr_tail(self, job_id: int, attempt: int) -> bytes:
        rows = self._database.read(
            "SELECT latest.stream, substr(data, -4096) FROM "
            "(SELECT id, attempt, stream FROM output WHERE job = ? ORDER BY id DESC LIMIT 2000) "
            "AS latest JOIN output USING (id) WHERE latest.attempt = ? AND "
            f"latest.stream IN (2, {STDERR_TAIL}) AND length(data) > 0 ORDER BY id DESC LIMIT 8",
            (job_id, attempt),
        ).fetchall()
        if rows and rows[0][0] == STDERR_TAIL:  # one from each node, usually all of the same file
            del rows[1:]
        return b"".join(data for _, data in reversed(rows))

    def last_small_chunk(self, job_id: int) -> tuple[int, bytes] | None:
        """With its attempt, if the job's very last chunk is small and task 0's standard output."""
        row: tuple[int, bytes] | None = self._database.read(
            "SELECT attempt, data FROM output "
            "WHERE id = (SELECT max(id) FROM output WHERE job = ?) "
            "AND task = 0 AND stream = 1 AND length(data) <= 2048",
            (job_id,),
        ).fetchone()
        return row

    def page(self, job_id: int, after: int, streams: Streams = _BOTH) -> OutputPage:
        rows = self._database.read(
            "SELECT id, attempt, task, stream, timestamp, data FROM output "
            f"WHERE job = ? AND id > ? AND {_among(streams)} ORDER BY id",
            (job_id, after),
        )
        chunks, pieces, size, more = [], [], 0, False
        for after, attempt, task, stream, timestamp, data in rows:  # noqa: B007
            if stream > GAP:
                stream, data = stream - GAP, gap_mark(int(data) if data.isdigit() else 0)
            chunks.append((attempt, task, stream, timestamp, len(data)))
            pieces.append(data)
            size += len(data)
            if more := size >= _PAGE_BYTES or len(chunks) >= _PAGE_CHUNKS:
                break
        rows.close()
        return OutputPage(chunks, b"".join(pieces), after, more)


def _among(streams: Streams) -> str:
    """With their gaps."""
    return f"stream IN ({', '.join(f'{stream}, {GAP + stream}' for stream in streams)})"
