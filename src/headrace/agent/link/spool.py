"""An incarnation's reports, kept on disk until the manager has committed them.

So jobs can print and end while the manager is away, in bounded memory, and what they did
outlasts the agent. Writes are not synced: the tasks do not survive a power cut either.

Each write ends in a mark that the next one overwrites, so a file that has lost whole records can
be told from one that never had them. That shows whether a prefetched job was started.
"""

import contextlib
import logging
import os
import struct
from array import array
from zlib import crc32

from headrace.system.files import spare_bytes

_RECORD_HEADER = struct.Struct("!II")  # length, checksum
_END = _RECORD_HEADER.pack(0, 0x454E4421)
_SEGMENT_BYTES = 8 * 2**20
_TRIM_BYTES = 2**17  # a smaller file stays in use though it is all committed, to save making one
_UNCHECKED_BYTES = 2**17  # of a file, which are written without a look at the free space
DAMAGED = ".damaged"  # ends the name of a file that is kept for a person to look at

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
        else:
            self._write(data + _END)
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
        assert self.path
        with open(self.path, "rb") as file:
            data = file.read()
        position = 0
        while position + _RECORD_HEADER.size <= len(data):
            length, checksum = _RECORD_HEADER.unpack_from(data, position)
            start = position + _RECORD_HEADER.size
            if not length or crc32(data[start : start + length]) != checksum:
                break
            self.offsets.append(position := start + length)
        return data[position:] == _END

    def set_aside(self, fault: str) -> None:
        assert self.path
        if not self.path.endswith(DAMAGED):
            with contextlib.suppress(OSError):
                os.rename(self.path, self.path + DAMAGED)
                self.path += DAMAGED
        log.error("the spool is damaged: %s %s, and is kept", self.path, fault)

    def create(self) -> None:
        """Renames it into place, so that the file never exists without its end mark."""
        assert self.path
        draft = os.path.join(os.path.dirname(self.path), "segment.new")
        fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_CLOEXEC, 0o600)
        try:
            os.write(fd, _END)
            os.rename(draft, self.path)
        except OSError:
            os.close(fd)
            raise
        self._fd = fd

    def close(self, sync: bool = False) -> None:
        if sync and self.path:
            os.fsync(self._descriptor())
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def remove(self) -> None:
        self.close()
        if self.path and not self.path.endswith(DAMAGED):
            with contextlib.suppress(OSError):
                os.unlink(self.path)

    def _write(self, data: bytes) -> None:
        assert self.path
        fd, start = self._descriptor(), self.offsets[-1]
        grows = (start + len(data)) // _UNCHECKED_BYTES > start // _UNCHECKED_BYTES
        if grows and spare_bytes(self.path) < len(data):
            raise OSError("the disk is nearly full")
        if os.pwrite(fd, data, start) < len(data):
            os.pwrite(fd, _END, start)
            os.ftruncate(fd, start + len(_END))
            raise OSError("the disk is full")

    def _descriptor(self) -> int:
        if self._fd is None:
            assert self.path
            try:
                self._fd = os.open(self.path, os.O_RDWR | os.O_CLOEXEC)
            except FileNotFoundError:  # there was no disk space for it at first
                self.create()
        assert self._fd is not None
        return self._fd


def files_in(directory: str) -> list[tuple[str, int, str]]:
    """Each file's incarnation, the number of its first report, and its path, in that order."""
    names = ((name, *name.removesuffix(DAMAGED).partition(".")) for name in os.listdir(directory))
    return sorted(
        (owner, int(first), os.path.join(directory, name))
        for name, owner, _, first in names
        if first.isdecimal()
    )


def damaged_files(directory: str) -> list[str]:
    """Damaged files that no agent has set aside yet. This changes nothing."""
    unseen = ((n, path) for _, n, path in files_in(directory) if not path.endswith(DAMAGED))
    return [path for first, path in unseen if not _Segment(first, path).load()]


def files_without_end_mark(directory: str) -> list[str]:
    """Those that end with a whole record, as an early version wrote them."""
    found = []
    for _, first, path in files_in(directory):
        (segment := _Segment(first, path)).load()
        if segment.offsets[-1] == os.path.getsize(path) and not path.endswith(DAMAGED):
            found.append(path)
    return found


def add_end_mark(path: str) -> None:
    with open(path, "ab") as file:
        file.write(_END)


def begin_spool(directory: str, incarnation: str) -> None:
    """Makes an empty file, so that having reported nothing differs from having lost the spool."""
    segment = _Segment(1, os.path.join(directory, f"{incarnation}.1"))
    with contextlib.suppress(OSError):
        segment.create()
        segment.close()


class Spool:
    """Reports are numbered from 1. A spool that is not `whole` has only those before the damage."""

    def __init__(self, directory: str, incarnation: str) -> None:
        self.incarnation = incarnation
        self._prefix = os.path.join(directory, incarnation + ".")
        self._segments: list[_Segment] = []
        self.bytes_in_memory = 0
        self.whole = True
        for owner, first, path in files_in(directory):
            if owner == incarnation:
                self._load(_Segment(first, path))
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
        worth_dropping = current.path is None or current.offsets[-1] > _TRIM_BYTES
        if worth_dropping and committed >= self.last:
            self.bytes_in_memory = 0
            self._begin_segment(f"{self._prefix}{current.following}")
        while len(self._segments) > 1 and self._segments[0].following <= committed + 1:
            self._segments.pop(0).remove()

    def sync(self) -> bool:
        """Returns whether every report is safely on disk."""
        if self.bytes_in_memory:
            return False
        try:
            for segment in self._segments:
                segment.close(sync=True)
        except OSError as error:
            log.warning("cannot write the spool: %s", error)
            return False
        return True

    def discard(self) -> None:
        for segment in self._segments:
            segment.remove()

    def _load(self, segment: _Segment) -> None:
        if self._segments and self._segments[-1].following != segment.first:
            self.whole = False
            segment.set_aside("follows a gap")  # its reports would make no sense without those
            return
        self._segments.append(segment)
        if not segment.load():
            self.whole = False
            segment.set_aside(f"is intact up to byte {segment.offsets[-1]}")

    def _begin_segment(self, path: str | None) -> _Segment:
        self._segments[-1].close()
        self._segments.append(segment := _Segment(self.last + 1, path))
        if path:  # now, or an agent that died before its next report would leave no spool
            with contextlib.suppress(OSError):
                segment.create()
        return segment
