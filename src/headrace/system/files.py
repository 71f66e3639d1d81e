"""Files that must outlast a power cut."""

import os


def sync(*paths: str) -> None:
    """Of files or directories. A file that SQLite has open would lose its lock by this."""
    for path in paths:
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
