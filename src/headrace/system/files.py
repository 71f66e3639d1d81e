"""Files that must outlast a power cut."""

import contextlib
import errno
import os

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_BLOCK_BYTES = 4096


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
