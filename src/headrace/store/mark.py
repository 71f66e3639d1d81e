"""A note beside the database of how far its commits have come.

SQLite cannot tell a WAL that has lost its end from one that never had more. The mark can: it is
written after each commit and never synced, so it may lag behind the truth but is never ahead of it.
"""

import contextlib
import os
import struct
from typing import NamedTuple
from zlib import crc32

SUFFIX = "-mark"

_FIELDS = struct.Struct("!IQQ?")


class Mark(NamedTuple):
    version: int  # of the format
    last_seq: int
    last_id: int
    closed: bool  # cleanly, which leaves no WAL that could lose commits


def read_mark(database_path: str) -> Mark | None:
    try:
        with open(database_path + SUFFIX, "rb") as file:
            data = file.read(_FIELDS.size + 4)
    except OSError:
        return None
    fields, checksum = data[: _FIELDS.size], data[_FIELDS.size :]
    return Mark(*_FIELDS.unpack(fields)) if checksum == crc32(fields).to_bytes(4) else None


class MarkFile:
    def __init__(self, database_path: str) -> None:
        self._fd = os.open(database_path + SUFFIX, os.O_WRONLY | os.O_CREAT | os.O_CLOEXEC, 0o600)
        self._last: Mark | None = None

    def write(self, mark: Mark) -> None:
        if mark != self._last:
            self._last, fields = mark, _FIELDS.pack(*mark)
            with contextlib.suppress(OSError):  # a mark that lags behind is harmless
                os.pwrite(self._fd, fields + crc32(fields).to_bytes(4), 0)

    def close(self, wal_is_gone: bool) -> None:
        if self._last:
            self.write(self._last._replace(closed=wal_is_gone))
        os.close(self._fd)
