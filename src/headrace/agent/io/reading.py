"""Reads jobs' output files for `logs`, on worker threads and with the rights of the job's user."""

import contextlib
import os
import time
from functools import partial

from headrace.agent.launch.account import OWN, Account, Guest, is_fifo
from headrace.agent.link.connection import Link
from headrace.agent.node import Node
from headrace.agent.workers import Work, Workers
from headrace.protocol.agent_messages import FilePiece, ReadFile
from headrace.system.output_files import NOT_REGULAR, Piece, read_piece

_MOST_STALLED = 8  # for each user. A read that never returns keeps its thread.
_USER_KEEPS_SECONDS = 30.0


class FileReads:
    def __init__(self, link: Link, node: Node, workers: Workers) -> None:
        self._link = link
        self._node = node
        self._workers = workers
        self._under_way: dict[str, tuple[ReadFile, Work]] = {}  # by token

    def answer(self, asked: ReadFile, is_starting: bool) -> None:
        """Until a job has started, its file may be missing, or still be that of an earlier run."""
        stalled = [
            other.path
            for other, work in self._under_way.values()
            if work.stalled and other.userid == asked.userid
        ]
        if is_starting:
            self._link.send(FilePiece(asked.job, asked.token, too_early=True))
        elif asked.path in stalled or len(stalled) >= _MOST_STALLED:
            self._link.send(FilePiece(asked.job, asked.token, "its file system does not answer"))
        elif not self._node.multi_user or asked.userid == self._node.owner:
            self._run(asked, OWN)
        elif Guest.is_known(asked.userid, time.monotonic() - _USER_KEEPS_SECONDS):
            self._read_as_guest(asked, None)
        else:
            look_up = Work(
                lambda _: Guest.look_up(asked.userid), partial(self._read_as_guest, asked)
            )
            self._under_way[asked.token] = asked, look_up
            self._workers.run(look_up)

    def _read_as_guest(self, asked: ReadFile, lookup_error: Exception | None) -> None:
        if lookup_error:
            self._reply(asked, lookup_error)
            return
        guest = Guest(asked.userid, None, time.monotonic())
        with contextlib.suppress(OSError):  # forked children do its work
            guest.launcher = self._node.launchers.of(guest.credentials)
        self._run(asked, guest)

    def _run(self, asked: ReadFile, account: Account) -> None:
        work = Work(partial(_read, asked, account), partial(self._reply, asked))
        self._under_way[asked.token] = asked, work
        self._workers.run(work)

    def _reply(self, asked: ReadFile, result: Piece | Exception) -> None:
        self._under_way.pop(asked.token, None)
        if isinstance(result, Piece):
            self._link.send(FilePiece(asked.job, asked.token, "", False, *result))
        else:
            cause = getattr(result, "strerror", None) or repr(result)
            self._link.send(FilePiece(asked.job, asked.token, cause))


def _read(asked: ReadFile, account: Account, work: Work) -> Piece:
    work.about_to("read", path := asked.path.decode(errors="surrogateescape"))
    if account.test(is_fifo, path):  # to open it would pass for the reader that its job awaits
        raise OSError(*NOT_REGULAR)
    return read_piece(account.open(path, os.O_RDONLY), asked.offset, asked.size)
