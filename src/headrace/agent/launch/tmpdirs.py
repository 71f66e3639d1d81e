"""Each job's FLUX_JOB_TMPDIR.

Making and removing a directory can cost a third as much as a short job, and most jobs leave
theirs alone. So an untouched one is renamed and used again.
"""

import contextlib
import os
import shutil
import tempfile
import threading
import time
from functools import lru_cache
from itertools import count

from headrace.system.statedir import is_private_dir

_BACKDATED_SECONDS = 10.0

_Marks = tuple[int, ...]  # what would show that a job has touched its directory


class TmpDirs:
    def __init__(self, incarnation: str) -> None:
        self._base = base_of(incarnation)
        self._as_made: dict[str, _Marks] = {}  # of every directory that we have, by its path now
        self._vacated: list[str] = []  # still under the name of a job that has ended
        self._spares: list[str] = []
        self._serial = count()

    def acquire(self, path: str, for_guest: bool) -> None:
        """The path lies in `base_of` the incarnation."""
        if path in self._vacated:  # by this very attempt, which could not start a moment ago
            self._vacated.remove(path)
            return
        if not for_guest and self._vacated and self._move(self._vacated.pop(), path):
            return
        if not is_private_dir(self._base, searchable=True):  # not made yet, or swept out of /tmp
            os.makedirs(self._base, 0o700)
        if for_guest:
            os.chmod(self._base, 0o711)
        while self._spares:
            if self._move(self._spares.pop(), path):
                return
        os.mkdir(path, 0o700)
        # Backdate it, so that a change within the same tick of the file system's clock shows.
        os.utime(path, (time.time() - _BACKDATED_SECONDS,) * 2)
        self._as_made[path] = _marks(path)

    def release(self, path: str) -> None:
        if path not in self._as_made:
            return
        if _marks(path) == self._as_made[path]:
            self._vacated.append(path)
            return
        with contextlib.suppress(OSError):
            os.rmdir(path)
        aside = self._new_name()
        if self._move(path, aside):  # which fails if it was empty, or the job removed it
            del self._as_made[aside]
            # A large tree takes long, and the agent has other jobs to mind.
            try:
                threading.Thread(target=remove_tree, args=(aside,)).start()
            except RuntimeError:  # the user has no process to spare
                remove_tree(aside)

    def set_aside(self) -> None:
        """Call before the end of a job is made known, so that its directory is gone by then."""
        while self._vacated:
            if self._move(self._vacated.pop(), aside := self._new_name()):
                self._spares.append(aside)

    def close(self) -> None:
        remove_tree(self._base)

    def _new_name(self) -> str:
        return f"{self._base}/.{next(self._serial)}"

    def _move(self, path: str, new_path: str) -> bool:
        marks = self._as_made.pop(path)
        try:
            os.rename(path, new_path)
        except OSError:
            return False
        self._as_made[new_path] = marks
        return True


def _marks(path: str) -> _Marks:
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ino, status.st_mode, status.st_uid, status.st_gid


@lru_cache(maxsize=4)
def base_of(incarnation: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"headrace-jobs-{incarnation}")


def remove_tree(path: str) -> None:
    if os.path.islink(path):
        os.unlink(path)
        return
    # Jobs leave read-only directories behind, as package caches do.
    # Root needs no chmod, and must not: a guest could swap in a link just before it.
    if os.geteuid():
        for directory, children, _ in os.walk(path):
            for child in (directory, *(os.path.join(directory, name) for name in children)):
                with contextlib.suppress(OSError):
                    if not os.path.islink(child):
                        os.chmod(child, 0o700)
    shutil.rmtree(path, ignore_errors=True)
