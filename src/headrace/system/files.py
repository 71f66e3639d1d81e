"""Files that must outlast a power cut, or be written on a full disk."""

import contextlib
import errno
import os
import sys
from typing import NamedTuple

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_BLOCK_BYTES = 4096
_MARGIN_BYTES = 64 * 2**20


class DiskSpace(NamedTuple):
    free: int
    total: int  # 0 if the file system does not say


def disk_space(file: str | int) -> DiskSpace:
    try:
        status = os.statvfs(file)
    except OSError:
        return DiskSpace(0, 0)
    return DiskSpace(status.f_bavail * status.f_frsize, status.f_blocks * status.f_frsize)


def spare_bytes(path: str) -> int:
    """How much space jobs' output may take there. The last is kept for the jobs' records."""
    free, total = disk_space(path)
    return free - min(_MARGIN_BYTES, total // 4) if total else sys.maxsize


def has_left(path: str, fd: int) -> bool:
    """Whether the open file was moved, replaced or deleted. Other errors are no sign of that."""
    try:
        return not os.path.samestat(os.stat(path), os.fstat(fd))
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR)


def sync(*paths: str) -> None:
    """Syncs files or directories. Not for an open database: closing any descriptor unlocks it."""
    for path in paths:
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def write_atomically(path: str, data: bytes) -> None:
    """The data is on disk, under this name, when this returns.

    On a full disk it may be padded with spaces, so use a format that allows them, such as JSON.
    """
    draft = path + ".new"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if error.errno in DISK_FULL and _overwrite(path, data):
            return
        raise OSError(error.errno, error.strerror, path) from None
    os.replace(draft, path)
    with contextlib.suppress(OSError):  # not every file system can sync a directory
        sync(os.path.dirname(path) or ".")


def _overwrite(path: str, data: bytes) -> bool:
    """Writes within the one block that the file already has, which works on a full disk."""
    with contextlib.suppress(OSError), open(path, "r+b", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size and max(size, len(data)) <= _BLOCK_BYTES:
            written = file.write(data.ljust(size))
            os.fsync(file.fileno())
            return written >= len(data)
    return False
