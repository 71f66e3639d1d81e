"""One stream of a job's captured output, kept within a limit.

Its first rows stay, up to half the limit. The later ones are a window that slides: the oldest go,
and the last of those to go becomes the row that marks the gap. So a follower that keeps up never
meets the mark, and one that has missed anything does. All that is counted here follows from the
rows, so a new manager carries on where the last one stopped.
"""

from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from headrace.model.orders import Output
from headrace.store.database import Database
from headrace.store.output import GAP, Outputs

_ROWS_PER_LIMIT = 16  # at least. Rows go whole, so what is kept falls short of the limit by two.


class LimitedOutput:
    def __init__(self, database: Database, job_id: int, stream: int, limit: int) -> None:
        self._database = database
        self._outputs = Outputs(database)
        self._job_id, self._stream, self._limit = job_id, stream, limit
        self._start_bytes = self._end_bytes = self._left_out = 0
        self._before_end = 0  # the id of the gap's row, or else of the start's last
        rows = database.read(
            "SELECT id, length(data), CASE stream WHEN ?3 THEN CAST(data AS INTEGER) END "
            "FROM output WHERE job = ?1 AND stream IN (?2, ?3) ORDER BY id",
            (job_id, stream, GAP + stream),
        )
        for row_id, size, left_out in rows:
            if left_out is None:
                self._count(row_id, size)
            else:  # whatever the limit was then, all before the gap is the start
                self._start_bytes, self._end_bytes = self._start_bytes + self._end_bytes, 0
                self._before_end, self._left_out = row_id, max(1, left_out)

    def append(self, chunk: Output) -> None:
        for data in self._rows_of(chunk.data):
            self._count(self._outputs.append(replace(chunk, data=data)), len(data))
        if (excess := self._end_bytes + min(self._start_bytes, self._limit // 2) - self._limit) > 0:
            self._drop(excess)

    def _count(self, row_id: int, size: int) -> None:
        if self._end_bytes or self._left_out or self._start_bytes + size > self._limit // 2:
            self._end_bytes += size
        else:
            self._start_bytes, self._before_end = self._start_bytes + size, row_id

    def _rows_of(self, data: bytes) -> Iterator[bytes]:
        """Small ones, which end with lines where they can. What is sure to go stays in one."""
        most, start = max(1, self._limit // _ROWS_PER_LIMIT), 0
        while start < len(data):
            stop = start + most
            if self._end_bytes or self._left_out:
                stop = max(stop, len(data) - self._limit)
            if stop < len(data):
                stop = data.rfind(b"\n", start, stop) + 1 or stop
            yield data[start:stop]
            start = stop

    def _drop(self, excess: int) -> None:
        database, dropped, last = self._database, 0, 0
        rows = database.read(
            "SELECT id, length(data) FROM output WHERE job = ? AND id > ? AND stream = ? "
            "ORDER BY id",
            (self._job_id, self._before_end, self._stream),
        )
        with closing(rows):
            for last, size in rows:  # noqa: B007
                if (dropped := dropped + size) >= excess:
                    break
        first = self._before_end if self._left_out else self._before_end + 1
        self._end_bytes -= dropped
        self._before_end, self._left_out = last, self._left_out + dropped
        database.write(
            "DELETE FROM output WHERE job = ? AND id >= ? AND id < ? AND stream IN (?, ?)",
            (self._job_id, first, last, self._stream, GAP + self._stream),
        )
        database.write(
            "UPDATE output SET stream = ?, data = ? WHERE id = ?",
            (GAP + self._stream, b"%d" % self._left_out, last),
        )
