"""Disk space that is set aside, so that jobs can be canceled and purged on a full disk.

It is a file beside the database, and follows its size, since a purge writes before it frees space.
`spend` empties the file. Until `refill` succeeds, the manager takes in no job and starts none.
"""

import contextlib
import os

from headrace.store.database import WAL_SUFFIX, Database
from headrace.system.files import DISK_FULL, disk_space

FILE_NAME = "reserve"

_MIB = 2**20
_MOST_BYTES = 32 * _MIB  # enough for a checkpoint of a full WAL, and then for a slice of a purge


class Reserve:
    def __init__(self, database: Database) -> None:
        self._database = database
        path = os.path.join(os.path.dirname(database.path), FILE_NAME)
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        self._most_bytes = min(_MOST_BYTES, disk_space(self._fd).total // 4 or _MOST_BYTES)
        self._asked_bytes = 0
        self._short = False  # the disk had no space for its latest growth
        self.spent = False
        self.commit_failed = False  # which is the only sign of a quota that is used up
        self.adjust()
        self.spent = not self._allocate(1)

    def adjust(self) -> None:
        """Call after a commit."""
        if self.spent:
            self._database.checkpoint()  # so that the next commit reuses the WAL's space
        elif self._asked_bytes != (wanted := self._wanted_bytes()):
            self._asked_bytes = wanted
            self._short = not self._allocate(wanted)
            self._cut_to(wanted)

    def spend_if_full(self) -> None:
        free, total = disk_space(self._fd)
        if not self.spent and (self.commit_failed or (total and free < self._wanted_bytes())):
            self._spend()

    def refill(self) -> bool:
        """Returns whether it is in place. It must leave as much free, or a purge would starve."""
        if self.spent:
            wanted, (free, total) = self._wanted_bytes(), disk_space(self._fd)
            if not total or free >= 2 * wanted:
                self.spent = not self._allocate(2 * wanted)
                self._asked_bytes = 0 if self.spent else wanted
                self._cut_to(self._asked_bytes)
        elif self._short:
            self._short = not self._allocate(self._asked_bytes)
        return not self.spent

    def close(self, keep: bool) -> None:
        """Call once the database is closed. To `keep` it leaves a reserve for the next manager."""
        if not keep:
            self._cut_to(0)
        elif self.spent:
            self._allocate(min(self._most_bytes, disk_space(self._fd).free))
        os.close(self._fd)

    def _spend(self) -> None:
        self.spent, self.commit_failed = True, False
        self._cut_to(0)
        # Give the WAL a part at once, since whatever filled the disk may still be writing.
        with contextlib.suppress(OSError), open(self._database.path + WAL_SUFFIX, "r+b") as wal:
            os.posix_fallocate(wal.fileno(), 0, _MIB)

    def _wanted_bytes(self) -> int:
        return min(self._most_bytes, (2 + 2 * self._database.size() // _MIB) * _MIB)

    def _cut_to(self, size: int) -> None:
        with contextlib.suppress(OSError):
            if os.fstat(self._fd).st_size > size:
                os.ftruncate(self._fd, size)

    def _allocate(self, size: int) -> bool:
        """False if the disk is full. A file system that cannot set space aside has no reserve."""
        try:
            os.posix_fallocate(self._fd, 0, size)
        except OSError as error:
            return error.errno not in DISK_FULL
        return True
