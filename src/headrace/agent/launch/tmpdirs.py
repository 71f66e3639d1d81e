"""Each job's FLUX_JOB_TMPDIR.

Making and removing a directory can cost a third as much as a short job, and most jobs leave
theirs alone. So an untouched one is renamed and used again.
"""

import contextlib
import fcntl
import glob
import os
import shutil
import tempfile
import threading
import time
from functools import lru_cache
from itertools import count

from headrace.system.statedir import is_private_dir, socket_parent

_BACKDATED_SECONDS = 10.0
_UNGUESSABLE = os.urandom(4).hex()  # or another user could take the name first
_SOCKET_NUMBERS = count()

_Marks = tuple[int, ...]  # what would show that a job has touched its directory


class TmpDirs:
    def __init__(self, incarnation: str) -> None:
        self._base = base_of(incarnation)
        self._incarnation = incarnation
        self._sockets_fd = -1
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

    def make_for_socket(self, path: str) -> None:
        """The path is from `name_for_socket`. Any user may pass through it."""
        if not is_private_dir(parent := os.path.dirname(path), searchable=True):
            os.mkdir(parent, 0o700)
            os.chmod(parent, 0o711)
            if self._sockets_fd >= 0:
                os.close(self._sockets_fd)
            self._sockets_fd = os.open(parent, os.O_RDONLY)
            fcntl.flock(self._sockets_fd, fcntl.LOCK_SH)  # so systemd-tmpfiles leaves it alone
        os.mkdir(path, 0o700)
        os.chmod(path, 0o711)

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
        remove_trees_of(self._incarnation)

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


def name_for_socket(incarnation: str) -> str:
    """Of a directory. It is not within `base_of`, whose path may be too long for a socket."""
    return f"{_sockets_prefix(incarnation)}{_UNGUESSABLE}/{next(_SOCKET_NUMBERS):x}"


def _sockets_prefix(incarnation: str) -> str:
    return os.path.join(socket_parent(), f"headrace-{incarnation[:8]}")


def remove_trees_of(incarnation: str) -> None:
    remove_tree(base_of(incarnation))
    for path in glob.glob(glob.escape(_sockets_prefix(incarnation)) + "?" * len(_UNGUESSABLE)):
        if is_private_dir(path, searchable=True):
            remove_tree(path)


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
