"""The hidden directory in which a backup is written. A link in the state leads to it meanwhile,
so that it can be removed if the writer is killed."""

import contextlib
import glob
import os
import shutil
from collections.abc import Iterator

from headrace.system.statedir import StateDir

_LINK = "unfinished-backup"


@contextlib.contextmanager
def draft_for(state: StateDir, destination: str) -> Iterator[str]:
    parent, name = os.path.split(destination)
    ending = f".{os.urandom(6).hex()}"
    draft, link = os.path.join(parent, f".{name[:50]}{ending}"), state.join(_LINK + ending)
    os.makedirs(parent, mode=0o700, exist_ok=True)
    with contextlib.suppress(OSError):  # a state on a full disk can still be backed up
        os.symlink(draft, link)
    try:
        os.mkdir(draft, 0o700)
        yield draft
    finally:
        _remove(draft, link)


def remove_abandoned_drafts(state: StateDir) -> None:
    """The caller has just taken the state's lock, so no backup is under way."""
    for link in glob.glob(glob.escape(state.join(_LINK)) + ".*"):
        if os.path.islink(link) and (draft := os.readlink(link)).endswith(link[link.rindex(".") :]):
            _remove(draft, link)


def _remove(draft: str, link: str) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(link)
