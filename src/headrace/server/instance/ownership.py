"""A manager's claim on its state directory: the lock, the owner record, the saved settings, and
the private directory for its sockets."""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import Any, Literal

from headrace.config.settings import NEST_END_FILE, Settings, read_settings
from headrace.errors import FormatError, StateError
from headrace.providers.surrounding import ended_with_its_job
from headrace.system.daemon import is_alive
from headrace.system.files import has_left, write_atomically
from headrace.system.statedir import (
    OPENS_SOON,
    STALE_SECONDS,
    URI_SCHEME,
    Owner,
    StateDir,
    is_private_dir,
    socket_parent,
    socket_path,
    state_link,
    try_lock,
)
from headrace.system.variables import GPU_VARIABLES

Reason = Literal["start", "demand", "shutdown"]

_SETTLING_SECONDS = 10.0  # for a manager that is just starting or leaving


class OwnedElsewhereError(StateError):
    patience = 0.0  # how long it is worth trying again


def refuse_if_owned_elsewhere(state: StateDir, locked_out: bool) -> None:
    """A lock on a shared file system may hold on one host only, so a fresh record counts too."""
    owner = state.read_owner()
    if owner is None or owner.host == os.uname().nodename:
        return
    if not locked_out and (not state.has_fresh_owner() or ended_with_its_job(state, owner.host)):
        return
    error = OwnedElsewhereError(
        f"the state in {state.path} is in use by a manager on {owner.host}, which cannot be "
        "reached from here; run the command there, or start it with a `listen` in [provider] that "
        f"this host can reach. If that host is down, try again in {STALE_SECONDS:.0f} seconds"
    )
    if os.path.exists(state.ticket):  # it would have answered, unless it is coming or going
        error.patience = _SETTLING_SECONDS + (0 if locked_out else STALE_SECONDS)
    raise error


class Ownership:
    def __init__(
        self, state: StateDir, lock: int, reason: Reason, changes: dict[str, Any] | None
    ) -> None:
        self.state = state
        self.reason = reason
        self._lock = lock
        self._last = last = state.read_owner()
        self._saved = self._saved_settings() | (changes or {})
        self.settings: Settings = read_settings(self._saved)
        if self.settings.multi_user and os.geteuid():
            raise StateError("--multi-user needs root, to run each job as its submitter")
        parent = self.settings.parent_pid
        # The job that held this instance has ended, so nothing can ever run here again.
        self.is_over = bool(self.settings.nest and reason != "start") and not (
            last
            and last.ended is None
            and last.host == os.uname().nodename
            and is_alive(parent or 0)
        )
        self.was_shut_down = self.is_over or bool(last and last.ended == "shutdown")
        self.continues_here = bool(reason != "start" and last and last.host == os.uname().nodename)
        self.runtime_dir = self.uri = ""
        self._runtime_fd = self._database_fd = -1
        self._ended: str | None = None  # as last recorded

    def claim(self) -> None:
        """The first write. Call it once the database is known to be one that we can read."""
        last, state = self._last, self.state
        here = last if last and last.host == os.uname().nodename else None
        if here and here.ended is None and self.reason != "start":
            _take_over_resources(here)
        if self.reason == "start":
            with _writing():
                state.end_handover()
                write_atomically(state.settings, json.dumps(self._saved, indent=2).encode())
        self.runtime_dir = _runtime_dir(
            here.runtime_dir if here else None, self.settings.multi_user
        )
        self.uri = URI_SCHEME + socket_path(self.runtime_dir)
        self._hold_runtime_dir()
        # The link is never missing, or a client with only the URI would give up just then.
        link = state_link(self.runtime_dir)
        for name in os.listdir(self.runtime_dir):
            if (path := os.path.join(self.runtime_dir, name)) != link:
                os.unlink(path)
        os.symlink(state.path, link + ".new")
        os.replace(link + ".new", link)
        # Closing any other kind of descriptor would release SQLite's lock.
        self._database_fd = os.open(state.database, os.O_PATH)

    def is_displaced(self) -> bool:
        """Whether the database that the manager has open is no longer the one at its path."""
        return has_left(self.state.database, self._database_fd)

    def restore_files(self) -> None:
        """Makes anew those that were removed, apart from the sockets."""
        state = self.state
        if has_left(state.manager_lock, self._lock) and (lock := try_lock(state.manager_lock)):
            os.close(self._lock)
            self._lock = lock
        if has_left(self.runtime_dir, self._runtime_fd):
            os.mkdir(self.runtime_dir, 0o700)  # this fails if someone else has taken the name
            os.close(self._runtime_fd)
            self._hold_runtime_dir()
        if not os.path.islink(link := state_link(self.runtime_dir)):
            os.symlink(state.path, link)
        if not os.path.exists(state.owner_record):
            self.record(self._ended)

    def _hold_runtime_dir(self) -> None:
        """systemd-tmpfiles leaves a locked directory alone, however old. So do other managers."""
        self._runtime_fd = os.open(self.runtime_dir, os.O_RDONLY)
        fcntl.flock(self._runtime_fd, fcntl.LOCK_SH)

    def over_since(self) -> float:
        """When the enclosing job ended. If that is unknown, when a manager was last alive."""
        with contextlib.suppress(OSError, ValueError), open(self.state.join(NEST_END_FILE)) as file:
            return float(file.read())
        return self.state.owner_touched_at() if self._last else time.time()

    def record(self, ended: str | None) -> None:
        cpus = sorted(os.sched_getaffinity(0))
        gpus = {name: os.environ[name] for name in GPU_VARIABLES if name in os.environ}
        host, tag = os.uname().nodename, os.environ.get("HEADRACE_TAG", "")
        owner = Owner(host, os.getpid(), self.runtime_dir, ended, cpus, gpu_variables=gpus, tag=tag)
        with _writing():
            self.state.write_owner(owner)
        self._ended = ended

    def release(self, ended: str) -> None:
        shutil.rmtree(self.runtime_dir, ignore_errors=True)
        if self.is_displaced():
            os.close(self._lock)
            return
        if self.settings.temporary:
            shutil.rmtree(self.state.path, ignore_errors=True)
        else:
            with contextlib.suppress(StateError):
                self.record(ended)
        os.close(self._lock)

    def _saved_settings(self) -> dict[str, Any]:
        try:
            with open(self.state.settings, "rb") as file:
                saved: dict[str, Any] = json.load(file)
            read_settings(saved)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, FormatError) as error:
            raise StateError(f"{self.state.settings}: {error}; correct or remove it") from None
        return saved


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StateError(f"cannot write {error.filename}: {error.strerror}") from None


def _take_over_resources(crashed: Owner) -> None:
    """The command that revives a manager may be a job, bound to one core and blind to GPUs."""
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, crashed.cpus or ())
    for name in GPU_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(crashed.gpu_variables or {})
    if crashed.gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = crashed.gpus


def _runtime_dir(last: str | None, multi_user: bool) -> str:
    """The same as last time if it can be had, since agents and jobs know it by that name."""
    if last:
        with contextlib.suppress(OSError):
            os.mkdir(last, 0o700)
        if is_private_dir(last, searchable=True) and not _is_held(last):
            # Private until the sockets in it have their own modes.
            os.chmod(last, 0o700 | (OPENS_SOON if multi_user else 0))
            return last
    return tempfile.mkdtemp(prefix="headrace-", dir=socket_parent())


def _is_held(runtime_dir: str) -> bool:
    """By a live manager, as when this state is a copy of that one's."""
    fd = os.open(runtime_dir, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(fd)
    return False
