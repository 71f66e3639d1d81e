"""The layout of a state directory, and the record of the manager that owns it.

Every client loads this module, so it imports little.
"""

import contextlib
import fcntl
import json
import os
import stat
import time
from typing import Any, NamedTuple

from headrace.errors import StateError
from headrace.system.files import write_atomically

URI_SCHEME = "local://"
OPENS_SOON = stat.S_ISVTX  # marks a runtime directory that is closed to guests only for a moment
TOUCH_SECONDS = 20.0  # how often a manager shows other hosts that it is alive
STALE_SECONDS = 3 * TOUCH_SECONDS
_HANDOVER_SECONDS = 60.0
_LONGEST_SOCKET_PARENT = 60  # a socket's path has room for 107 bytes


class Owner(NamedTuple):
    """The latest manager. `ended` says how it left; None means that it runs, or crashed."""

    host: str
    pid: int
    runtime_dir: str
    ended: str | None = None  # "idle" or "shutdown"
    cpus: list[int] | None = None
    gpus: str | None = None  # its CUDA_VISIBLE_DEVICES, which is all that version 0.1 recorded
    gpu_variables: dict[str, str] | None = None
    tag: str = ""  # its HEADRACE_TAG, if it lies within a job


class StateDir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        self.database = self.join("headrace.db")
        self.manager_lock = self.join("manager.lock")
        self.settings = self.join("settings.json")
        self.log = self.join("headrace.log")
        self.ticket = self.join("ticket.json")
        self.owner_record = self.join("owner.json")
        self._handover = self.join("handover")

    @classmethod
    def default(cls) -> "StateDir":
        """`$HEADRACE_STATE`, or the user's own for this host, since homes are often shared."""
        if path := os.environ.get("HEADRACE_STATE"):
            return cls(path)
        return cls(os.path.join(cls.home(), os.uname().nodename))

    @staticmethod
    def home() -> str:
        # The XDG rule, which takes less time to follow than platformdirs takes to import.
        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        return os.path.join(home, "headrace")

    def others_at_work(self) -> list[tuple[str, "StateDir"]]:
        """If this is the default for this host: those of other hosts that have a manager now."""
        found = []
        if self.path == os.path.join(self.home(), host := os.uname().nodename):
            for name in sorted(set(os.listdir(self.home())) - {host}):
                with contextlib.suppress(StateError, OSError):
                    if (other := StateDir(os.path.join(self.home(), name))).has_fresh_owner():
                        found.append((name, other))
        return found

    def has_fresh_owner(self) -> bool:
        owner = self.read_owner()
        return (
            bool(owner and not owner.ended)
            and time.time() - self.owner_touched_at() < STALE_SECONDS
        )

    def join(self, *names: str) -> str:
        return os.path.join(self.path, *names)

    def command(self, words: str) -> str:
        """For advice: a command that has `--state`, as it must be typed here to reach this one."""
        import shlex

        where = "" if self.is_implied() else f" --state {shlex.quote(self.path)}"
        return f"`headrace {words}{where}`"

    def is_implied(self) -> bool:
        return not os.environ.get("HEADRACE_URI") and self.path == self.default().path

    def spool(self, rank: int) -> str:
        return self.join("spool", str(rank))

    def agent_lock(self, rank: int) -> str:
        """Held by the rank's agent, which writes its pid in it."""
        return os.path.join(self.spool(rank), "lock")

    def create(self) -> None:
        """Makes the directory if need be, and closes it to everyone else.

        One that holds other files keeps its mode, since each of ours is private by itself.
        """
        try:
            os.makedirs(self.path, mode=0o700, exist_ok=True)
            status = os.stat(self.path)
            if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
                raise StateError(
                    f"{self.path} is shared or belongs to another user; "
                    "name a state directory of your own"
                )
            if status.st_mode & 0o077 and not os.listdir(self.path):
                os.chmod(self.path, 0o700)
        except OSError as error:
            cause = "it is not a directory" if isinstance(error, FileExistsError) else None
            raise StateError(
                f"cannot use {self.path} for state: {cause or error.strerror}"
            ) from None

    def read_owner(self) -> Owner | None:
        try:
            with open(self.owner_record, "rb") as file:
                record: dict[str, Any] = json.load(file)
            return Owner(**{name: record[name] for name in Owner._fields if name in record})
        except PermissionError:
            raise StateError(f"the state in {self.path} belongs to another user") from None
        except (OSError, ValueError, TypeError):
            return None

    def describe_silence(self) -> str:
        """For a state whose lock is held, while nothing answers at its socket."""
        return (
            f"{self.path} is held by a check, a backup, or a manager that does not answer; "
            f"try again later, or see {self.log}"
        )

    def write_owner(self, owner: Owner) -> None:
        write_atomically(self.owner_record, json.dumps(owner._asdict()).encode())

    def ask_for_handover(self) -> None:
        """A file, since the manager may be out of reach. It holds only while it is renewed."""
        os.close(os.open(self._handover, os.O_WRONLY | os.O_CREAT, 0o600))
        os.utime(self._handover)

    def is_asked_for(self) -> bool:
        try:
            return time.time() - os.stat(self._handover).st_mtime < _HANDOVER_SECONDS
        except OSError:
            return False

    def end_handover(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._handover)

    def touch_owner(self) -> None:
        os.utime(self.owner_record)

    def owner_touched_at(self) -> float:
        return os.stat(self.owner_record).st_mtime


def socket_path(runtime_dir: str) -> str:
    return os.path.join(runtime_dir, "manager")


def socket_parent() -> str:
    """Not XDG_RUNTIME_DIR, which goes away at logout while jobs run on."""
    import tempfile

    parent = tempfile.gettempdir()
    return parent if len(parent) <= _LONGEST_SOCKET_PARENT and parent.isascii() else "/tmp"


def nests_of(state_dir: str) -> str:
    return os.path.join(state_dir, "nested")


def is_private_dir(path: str, searchable: bool = False) -> bool:
    """Runtime directories lie in /tmp, where anyone could put up one of the same name."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    private = status.st_uid == os.geteuid() and not status.st_mode & (
        0o066 if searchable else 0o077
    )
    return private and stat.S_ISDIR(status.st_mode)


def serves_guests(runtime_dir: str) -> bool:
    """Whether it is that of a multi-user instance. It outlives its manager only in a crash."""
    try:
        status = os.lstat(runtime_dir)
    except OSError:
        return False
    is_open = status.st_mode & (stat.S_IXOTH | OPENS_SOON) and not status.st_mode & 0o066
    return bool(is_open and status.st_uid == 0 and stat.S_ISDIR(status.st_mode))


def state_link(runtime_dir: str) -> str:
    """Leads from a socket back to the state, so that a URI is enough to revive a manager."""
    return os.path.join(runtime_dir, "state")


def try_lock(path: str) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another process has it."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(fd)
        if isinstance(error, BlockingIOError):
            return None
        raise StateError(
            f"cannot lock {path}: {error.strerror}; keep the state on a file system with locks"
        ) from None
    return fd


def is_locked(path: str) -> bool:
    if (lock := try_lock(path)) is not None:
        os.close(lock)
    return lock is None
