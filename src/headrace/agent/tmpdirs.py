"""Each job's FLUX_JOB_TMPDIR.

Making and removing a directory can cost a third as much as a short job, and most jobs leave
theirs empty. So an empty one is renamed and used again.
"""

import contextlib
import os
import shutil
import tempfile
import threading
from itertools import count

from headrace.system.statedir import is_private_dir


class TmpDirs:
    def __init__(self, incarnation: str) -> None:
        self._base = base_of(incarnation)
        self._spares: list[str] = []
        self._serial = count()

    def acquire(self, name: str, for_guest: bool) -> str:
        path = f"{self._base}/{name}"
        if not is_private_dir(self._base, searchable=True):  # not made yet, or swept out of /tmp
            self._spares.clear()
            os.mkdir(self._base, 0o700)
        if for_guest:
            os.chmod(self._base, 0o711)
        while self._spares:
            with contextlib.suppress(FileNotFoundError):
                os.rename(self._spares.pop(), path)
                return path
        os.mkdir(path, 0o700)
        return path

    def release(self, path: str) -> None:
        aside = f"{self._base}/.{next(self._serial)}"
        try:
            os.rename(path, aside)
        except OSError:
            return  # the job removed it
        with contextlib.suppress(OSError):
            if not os.listdir(aside) and is_private_dir(aside):
                self._spares.append(aside)
                return
        # A large tree takes long, and the agent has other jobs to mind.
        threading.Thread(target=remove_tree, args=(aside,)).start()

    def close(self) -> None:
        remove_tree(self._base)


def base_of(incarnation: str) -> str:
    return os.path.join(tempfile.gettempdir(), f"headrace-jobs-{incarnation}")


def remove_tree(path: str) -> None:
    if os.path.islink(path):
        os.unlink(path)
        return
    # Jobs leave read-only directories behind, as package caches do.
    # Root needs no such help, and a guest could swap in a link before the chmod.
    for directory, children, _ in os.walk(path) if os.geteuid() else ():
        for child in (directory, *(os.path.join(directory, name) for name in children)):
            with contextlib.suppress(OSError):
                if not os.path.islink(child):
                    os.chmod(child, 0o700)
    shutil.rmtree(path, ignore_errors=True)
