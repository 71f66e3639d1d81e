"""What tells two versions of a file apart. Stamps are only ever compared for equality.

So the clocks of the file server and the nodes need not agree, and a file that is replaced by an
older one has changed. Stamps are stored in eventlogs.
"""

import os

from headrace.formats.text import to_bytes


def stamp_of(path: str) -> str:
    """Its size and the nanosecond of its last modification, through any link. Raises OSError."""
    status = os.stat(to_bytes(path))
    return f"{status.st_size}@{status.st_mtime_ns}"


def modified_at(stamp: str) -> float:
    return int(stamp.partition("@")[2]) / 1e9
