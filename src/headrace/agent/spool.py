"""An incarnation's reports, kept on disk until the manager has committed them.

So jobs can print and end while the manager is away, in bounded memory, and what they did
outlasts the agent. Writes are not synced: the tasks do not survive a power cut either.
"""

import contextlib
import logging
import os
import struct
from array import array
from zlib import crc32

_RECORD_HEADER = struct.Struct("!II")  # length, checksum
_SEGMENT_BYTES = 8 * 2**20
_KEPT_BYTES = 2**17  # of committed reports, rather than make a new file each time

log = logging.getLogger(__name__)


class _Segment:
    """Consecutive records in one file, or in memory while the disk is full."""

    def __init__(self, first: int, path: str | None) -> None:
        self.first = first
        self.path = path
        self.offsets = array("Q", [0])  # where each record starts, then where the last one ends
        self.memory = bytearray()
        self._fd: int | None = None

    @property
    def following(self) -> int:
        return self.first + len(self.offsets) - 1

    def append(self, records: list[bytes]) -> None:
        data = b"".join([_RECORD_HEADER.pack(len(r), crc32(r)) + r for r in records])
        if self.path is None:
            self.memory += data
        elif os.pwrite(self._descriptor(), data, self.offsets[-1]) < len(data):
            raise OSError("the disk is full")
        for record in records:
            self.offsets.append(self.offsets[-1] + _RECORD_HEADER.size + len(record))

    def read(self, number: int, max_bytes: int) -> list[bytes]:
        offsets, start = self.offsets, number - self.first
        stop = start + 1
        while stop < len(offsets) - 1 and offsets[stop] - offsets[start] < max_bytes:
            stop += 1
        base, size = offsets[start], offsets[stop] - offsets[start]
        if self.path is None:
            data = bytes(self.memory[base : base + size])
        else:
            data = os.pread(self._descriptor(), size, base)
        skip = _RECORD_HEADER.size - base
        return [data[offsets[i] + skip : offsets[i + 1] - base] for i in range(start, stop)]

    def load(self) -> bool:
        """Indexes the records up to the first that is cut or damaged. True if none is."""
        with open(self._descriptor(), "rb", closefd=False) as file:
            data = file.read()
        position = 0
        while position + _RECORD_HEADER.size <= len(data):
            length, checksum = _RECORD_HEADER.unpack_from(data, position)
            start = position + _RECORD_HEADER.size
            if not length or crc32(data[start : start + length]) != checksum:
                log.warning("%s is damaged from byte %d on", self.path, position)
                break
            self.offsets.append(position := start + length)
        self.close()
        return position == len(data)

    def close(self, sync: bool = False) -> None:
        if sync:
            os.fsync(self._descriptor())
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def remove(self) -> None:
        self.close()
        if self.path:
            with contextlib.suppress(OSError):
                os.unlink(self.path)

    def _descriptor(self) -> int:
        if self._fd is None:
            assert self.path
            self._fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        return self._fd


class Spool:
    """Reports are numbered from 1."""

    def __init__(self, directory: str, incarnation: str) -> None:
        self.incarnation = incarnation
        self._prefix = os.path.join(directory, incarnation + ".")
        self._segments: list[_Segment] = []
        self.bytes_in_memory = 0
        self.whole = True
        names = (name.partition(".") for name in os.listdir(directory))
        for first in sorted(int(first) for owner, _, first in names if owner == incarnation):
            if self._segments and self._segments[-1].following != first:
                self.whole = False
                break  # nothing past a gap can be trusted to be in order
            self._segments.append(_Segment(first, f"{self._prefix}{first}"))
            self.whole &= self._segments[-1].load()
        if not self._segments:
            self.whole = False
            self._segments.append(_Segment(1, f"{self._prefix}1"))

    @property
    def first(self) -> int:
        return self._segments[0].first

    @property
    def last(self) -> int:
        return self._segments[-1].following - 1

    def append(self, records: list[bytes]) -> None:
        if not self.append_to_file(records):
            current = self._segments[-1]
            (self._begin_segment(None) if current.path else current).append(records)
            self.bytes_in_memory += sum(map(len, records))

    def append_to_file(self, records: list[bytes]) -> bool:
        """Fails while the disk is full, and until what was kept in memory has been committed."""
        current = self._segments[-1]
        if current.path is None:
            return False
        if current.offsets[-1] >= _SEGMENT_BYTES:
            current = self._begin_segment(f"{self._prefix}{current.following}")
        try:
            current.append(records)
        except OSError as error:
            log.warning("cannot write the spool: %s", error)
            return False
        return True

    def read(self, number: int, max_bytes: int) -> list[bytes]:
        """At least one record, from this number on."""
        segment = next(segment for segment in self._segments if number < segment.following)
        return segment.read(number, max_bytes)

    def trim(self, committed: int) -> None:
        current = self._segments[-1]
        worth_dropping = current.path is None or current.offsets[-1] > _KEPT_BYTES
        if worth_dropping and committed >= self.last:
            self.bytes_in_memory = 0
            self._begin_segment(f"{self._prefix}{current.following}")
        while len(self._segments) > 1 and self._segments[0].following <= committed + 1:
            self._segments.pop(0).remove()

    def sync(self) -> bool:
        """Returns whether every report is safely on disk."""
        if self.bytes_in_memory:
            return False
        for segment in self._segments:
            segment.close(sync=True)
        return True

    def discard(self) -> None:
        for segment in self._segments:
            segment.remove()

    def _begin_segment(self, path: str | None) -> _Segment:
        self._segments[-1].close()
        self._segments.append(_Segment(self.last + 1, path))
        return self._segments[-1]
