"""Keeps what a node's tasks write to one file within the job's limit on output.

Others may append to the same file, so nothing is ever taken out of it. The start is passed on as it
comes, and the end is held in memory until the tasks are gone.
"""

from headrace.model.jobspec.output_limit import gap_mark

_MOST_HELD_BYTES = 2**20


class Clipper:
    def __init__(self, limit: int) -> None:
        self._start_left = limit - min(limit // 2, _MOST_HELD_BYTES)
        self._end_bytes = limit - self._start_left
        self._end = bytearray()
        self._left_out = 0

    def feed(self, data: bytes) -> bytes:
        """What is to be written now."""
        if len(data) <= self._start_left:
            self._start_left -= len(data)
            return data
        # The start ends with a line if it can, so that no other writer's line runs into it.
        cut = data.rfind(b"\n", 0, self._start_left) + 1 or self._start_left
        self._end_bytes += self._start_left - cut
        self._start_left = 0
        self._end += data[cut:]
        if (excess := len(self._end) - self._end_bytes) > 0:
            del self._end[:excess]
            self._left_out += excess
        return data[:cut]

    def finish(self) -> tuple[bytes, int]:
        """The rest of what is to be written, and how many bytes were left out."""
        end, self._end = bytes(self._end), bytearray()
        if not self._left_out:
            return end, 0
        broken = end.find(b"\n", 0, len(end) // 2) + 1
        left_out, self._left_out = self._left_out + broken, 0
        return gap_mark(left_out) + end[broken:], left_out
