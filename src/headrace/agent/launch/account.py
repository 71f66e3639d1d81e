"""Opens and checks a job's paths with only the rights of the job's user. Paths are absolute.

For another user, that happens in their launcher, or else in a forked child. Neither holds any of
the agent's descriptors. If the agent only changed its own ids for a moment, a path under /proc/self
would reach all of them. A launcher is sent its questions pickled, and knows only this module.
"""

import contextlib
import errno
import json
import math
import os
import pwd
import socket
import stat
import time
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from headrace.agent.launch.inheritance import own_umask
from headrace.agent.launch.invocation import Invocation
from headrace.agent.launch.spawn import AboutTo, Credentials, Spawn, find_program, search, spawn
from headrace.formats.text import to_bytes
from headrace.system.file_stamps import stamp_of

if TYPE_CHECKING:
    from headrace.agent.launch.guests.launchers import Launcher

_MOST_LINKS = 40  # as in the kernel
_NOT_ITS_OWN = (
    "it names a descriptor, and a job gets none from its submitter; name a file or a FIFO"
)

_MOST_ANSWERS = 256

_answers: dict[tuple[int, Hashable], tuple[float, bytes]] = {}  # with when each was asked for
_users: dict[int, tuple[float, Credentials, str]] = {}  # likewise, and with the home


class Account:
    """The agent's own user."""

    credentials: Credentials | None = None  # for a task to take on

    def __init__(self, umask: int | None = None) -> None:
        """`umask` is the job's, if it differs from the agent's."""
        self._umask = umask

    def check_directory(self, directory: bytes) -> None:
        """Raises an OSError unless the user can enter it."""
        if not os.access(directory + b"/.", os.X_OK, effective_ids=True):
            os.stat(directory + b"/.")  # which is slower, and names the cause

    def open(self, path: str, flags: int) -> int:
        # Opening a FIFO with nobody at its other end would otherwise wait for ever.
        name, flags = to_bytes(path), flags | os.O_NONBLOCK | os.O_NOCTTY
        try:
            fd = self._open(name, flags | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.EACCES):  # the latter in a sticky directory
                raise
            if _leads_to_our_descriptor(name):
                raise OSError(errno.EBADF, _NOT_ITS_OWN, path) from None
            fd = self._open(name, flags)
        os.set_blocking(fd, True)
        return fd

    def _open(self, path: bytes, flags: int) -> int:
        """Creates it as under the job's umask. The agent's stays, since threads share it."""
        mode = 0o666 & ~(self._umask or 0)
        if flags & os.O_CREAT and self._umask is not None and mode & own_umask():
            with contextlib.suppress(FileExistsError):
                fd = os.open(path, flags | os.O_EXCL, mode)
                with contextlib.suppress(OSError):  # a file system without modes
                    os.fchmod(fd, mode)
                return fd
        return os.open(path, flags, mode)

    def make_folders(self, path: str) -> None:
        """Those of the path that are missing, as under the job's umask."""
        self._look_up(partial(Account(self._umask)._make_folder, to_bytes(path)))

    def make_tmpdir(self, path: str) -> None:
        """For a TMPDIR, which is often on a disk that only the submitter's machine has."""
        with contextlib.suppress(OSError):
            self._look_up(partial(_make_private, to_bytes(path)), ("make", path))

    def find_program(self, invocation: Invocation, directory: bytes, about_to: AboutTo) -> bytes:
        return find_program(invocation, directory, about_to)

    def spawn(self, task: Spawn, own_cpus: Collection[int]) -> int:
        return spawn(task, own_cpus)

    def _make_folder(self, path: bytes) -> bytes:
        if not os.path.exists(path):
            self._make_folder(os.path.dirname(path))
            with contextlib.suppress(FileExistsError):  # another job was first
                os.mkdir(path, mode := 0o777 & ~(self._umask or 0))
                if self._umask is not None and mode & own_umask():
                    os.chmod(path, mode | os.stat(path).st_mode & stat.S_ISGID)
        return b""

    def _look_up(self, question: Callable[[], bytes], topic: Hashable = None) -> bytes:
        """Jobs that ask with the same `topic` may share an answer."""
        return question()

    def test(self, predicate: Callable[[str], bool], path: str) -> bool:
        """False also if the user cannot tell."""
        with contextlib.suppress(OSError):
            return bool(self._look_up(partial(_yes_if, predicate, path)))
        return False

    def stamps(self, paths: Iterable[str], about_to: AboutTo) -> list[str]:
        """That of a file which the user cannot see is empty."""
        stamps = []
        for path in paths:
            about_to("look at", to_bytes(path))
            try:
                stamps.append(self._look_up(partial(_stamp, path)).decode())
            except OSError:
                stamps.append("")
        return stamps

    def give(self, fd_or_path: int | str) -> None:
        """Hands over something that the agent made for the job."""


class Guest(Account):
    credentials: Credentials
    launcher: "Launcher | None" = None

    def __init__(self, userid: int, umask: int | None, ready_since: float) -> None:
        """The job could have started at any time after `ready_since`, by the monotonic clock."""
        super().__init__(umask)
        self._ready_since = ready_since
        _, self.credentials, self.home = _users[userid]

    @staticmethod
    def look_up(userid: int) -> None:
        """This may block. It must come before a `Guest` is made, unless the user `is_known`."""
        _users[userid] = time.monotonic(), *_find_user(userid)

    @staticmethod
    def is_known(userid: int, ready_since: float) -> bool:
        return userid in _users and _users[userid][0] > ready_since

    def check_directory(self, directory: bytes) -> None:
        self._look_up(partial(_enter, directory), directory)

    def open(self, path: str, flags: int) -> int:
        fd = self._ask(partial(Account(self._umask).open, path, flags))[1][0]
        if os.fstat(fd).st_dev == os.stat("/proc").st_dev:  # /proc/self was a process of ours
            os.close(fd)
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), path)
        return fd

    def find_program(self, invocation: Invocation, directory: bytes, about_to: AboutTo) -> bytes:
        topic = invocation.arguments[0], invocation.search_path, directory
        return self._look_up(partial(search, *topic), topic)

    def spawn(self, task: Spawn, own_cpus: Collection[int]) -> int:
        pid = self.launcher.spawn(task) if self.launcher else 0
        return pid or spawn(task._replace(credentials=self.credentials), own_cpus)

    def _look_up(self, question: Callable[[], bytes], topic: Hashable = None) -> bytes:
        """Prefetched jobs use what one of them has found."""
        asked_at, answer = _answers.get((self.credentials.user, topic), (-math.inf, b""))
        if asked_at <= self._ready_since:
            asked_at, answer = time.monotonic(), self._ask(question)[0]
            if len(_answers) >= _MOST_ANSWERS:
                _answers.clear()
            if topic is not None:
                _answers[self.credentials.user, topic] = asked_at, answer
        return answer

    def give(self, fd_or_path: int | str) -> None:
        os.chown(fd_or_path, self.credentials.user, self.credentials.group)

    def _ask(self, question: Callable[[], bytes | int]) -> tuple[bytes, list[int]]:
        answer, fds = (self.launcher and self.launcher.ask(question)) or self._in_child(question)
        if not answer.startswith(b"+"):
            raise OSError(*json.loads(answer or f'[{errno.EIO}, "it could not be checked"]'))
        return answer[1:], fds

    def _in_child(self, question: Callable[[], bytes | int]) -> tuple[bytes, list[int]]:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with ours:
            with theirs, warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # the child takes no lock
                if not (pid := os.fork()):
                    self._be_child(theirs, question)
            answer, fds, _, _ = socket.recv_fds(ours, 65536, 1)
        with contextlib.suppress(ChildProcessError):  # the loop may reap it first
            os.waitpid(pid, 0)
        for fd in fds:
            os.set_inheritable(fd, False)
        return answer, fds

    def _be_child(self, parent: socket.socket, question: Callable[[], bytes | int]) -> NoReturn:
        try:
            for fd in map(int, os.listdir("/proc/self/fd")):
                with contextlib.suppress(OSError):
                    if fd != parent.fileno():
                        os.close(fd)
            # The real ids stay, so that the user cannot stop the child and with it the agent.
            os.setgroups(self.credentials.groups)
            os.setegid(self.credentials.group)
            os.seteuid(self.credentials.user)
            answer, fds = answer_to(question)
            socket.send_fds(parent, [answer], fds)
        finally:
            os._exit(0)


def answer_to(question: Callable[[], bytes | int]) -> tuple[bytes, list[int]]:
    """What it gives or raises, in a form for another process. A number is a descriptor."""
    try:
        result = question()
    except OSError as error:
        name = error.filename and os.fsdecode(error.filename)
        return json.dumps([error.errno, error.strerror, name]).encode(), []
    return (b"+", [result]) if isinstance(result, int) else (b"+" + result, [])


def _find_user(userid: int) -> tuple[Credentials, str]:
    if os.geteuid():
        raise OSError(errno.EPERM, "the agent is not root, so it runs only its own user's jobs")
    try:
        user = pwd.getpwuid(userid)
    except KeyError:
        raise OSError(errno.ENOENT, f"there is no user {userid}") from None
    groups = tuple(os.getgrouplist(user.pw_name, user.pw_gid))
    return Credentials(userid, user.pw_gid, groups), user.pw_dir


def _leads_to_our_descriptor(path: bytes) -> bool:
    """A link to /dev/stderr or /dev/fd/5 would open, and empty, the agent's log or spool."""
    ours = os.path.realpath(b"/proc/self") + b"/"
    for _ in range(_MOST_LINKS):
        if not os.path.islink(path):
            break
        if (folder := os.path.realpath(os.path.dirname(path))).startswith(ours):
            return True
        path = os.path.join(folder, os.readlink(path))
    return False


def _enter(directory: bytes) -> bytes:
    os.stat(directory + b"/.")
    return b""


def _make_private(path: bytes) -> bytes:
    if not os.path.isdir(path):
        os.makedirs(path, 0o700, exist_ok=True)
    return b""


def _yes_if(predicate: Callable[[str], bool], path: str) -> bytes:
    return b"yes" if predicate(path) else b""


def _stamp(path: str) -> bytes:
    return stamp_of(path).encode()


def is_fifo(path: str) -> bool:
    return stat.S_ISFIFO(os.stat(to_bytes(path)).st_mode)


OWN = Account()
