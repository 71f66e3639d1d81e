"""Waits, as a shell's redirection does, until somebody has the other end of a FIFO.

It polls, since a thread cannot be got out of a blocking open. That thread would stay after its job
was canceled, and take the next reader or writer for itself.
"""

import ctypes
import errno
import os
import select
import stat
import time
from collections.abc import Iterator

from headrace.agent.launch.account import Account, is_fifo
from headrace.agent.workers import AbandonedError, Work

_LONGEST_PAUSE_SECONDS = 0.25
_SPLICE_F_NONBLOCK = 2

_tee = ctypes.CDLL(None).tee
_tee.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_size_t, ctypes.c_uint


def open_for_reader(work: Work, account: Account, path: str, flags: int) -> int:
    """Opens any kind of file for writing. A FIFO must have a reader first."""
    pauses = _pauses(work)
    while True:
        try:
            return account.open(path, flags)
        except OSError as error:
            if error.errno != errno.ENXIO or not account.test(is_fifo, path):
                raise
        time.sleep(next(pauses))
        if work.abandoned:
            raise AbandonedError


def await_writer(work: Work, fd: int) -> None:
    """Until a FIFO has had a writer, a task would read it as empty. Any other file is ready."""
    if not stat.S_ISFIFO(os.fstat(fd).st_mode):
        return
    (news := select.poll()).register(fd, select.POLLIN)
    for pause in _pauses(work):
        if _has_writer(fd) or news.poll(pause * 1000):
            return


def _has_writer(fd: int) -> bool:
    """Also one that is silent so far. Unlike a read, `tee` takes nothing out of the FIFO."""
    scratch = os.pipe()
    try:
        return bool(_tee(fd, scratch[1], 1, _SPLICE_F_NONBLOCK))
    finally:
        for end in scratch:
            os.close(end)


def _pauses(work: Work) -> Iterator[float]:
    seconds = 0.01
    while not work.abandoned:
        yield seconds
        seconds = min(2 * seconds, _LONGEST_PAUSE_SECONDS)
    raise AbandonedError
