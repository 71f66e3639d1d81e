"""Names the file that a job's output goes to, and reads a piece of it, which may block."""

import errno
import os
import re
import stat
from typing import NamedTuple
from zlib import crc32

NOT_REGULAR = errno.EINVAL, "it is not a regular file"


class Piece(NamedTuple):
    data: bytes
    file_size: int
    identity: int  # the same on all the nodes that share the file


def full_path(path: str, cwd: str | None) -> str:
    """`path` has its tags filled in, except `{{tmpdir}}`, which only the job's node knows."""
    if path.startswith("{{tmpdir}}"):
        return path
    return os.path.join("/", cwd or os.path.expanduser("~"), re.sub(r"^(\./+)+", "", path))


def read_piece(fd: int, offset: int, size: int) -> Piece:
    """Closes the descriptor. Opening anew for each piece makes NFS show what others wrote."""
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(*NOT_REGULAR)
        # Not `st_dev`, which each client of a network file system numbers for itself.
        identity = crc32(b"%d:%d" % (os.fstatvfs(fd).f_fsid, status.st_ino))
        return Piece(os.pread(fd, size, offset), status.st_size, identity)
    finally:
        os.close(fd)
