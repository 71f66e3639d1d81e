"""The instance of a `batch` or `alloc` job, on the job's first node. It starts when it is needed.

The task is the script itself, and its URI names a socket on which the agent listens. At the first
connection, `open` starts the leader (`client/nesting/leader.py`), as a second process of the
attempt. Once that reports the instance's own URI, a link to it replaces the socket, and the clients
that have waited connect again, as they do after a manager's restart.

The leader reads one byte for each signal that concerns it, and a zero when the script has ended.
"""

import contextlib
import os
import signal
import socket
from collections.abc import Callable

from headrace.agent.launch.account import OWN, Account
from headrace.agent.launch.entrance import Entrance
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.spawn import Spawn, spawn
from headrace.agent.launch.tmpdirs import TmpDirs
from headrace.model.job.outcome import describe_end
from headrace.system.reactor import Reactor
from headrace.system.statedir import URI_SCHEME, socket_path

_ENDING = (signal.SIGTERM, signal.SIGALRM, signal.SIGHUP)
_FOR_EVERY_PROCESS = (signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT)
_SCRIPT_ENDED = 0
_LAST_WORDS_BYTES = 4096


class Nest:
    def __init__(
        self, reactor: Reactor, placement: Placement, on_wanted: Callable[[], None]
    ) -> None:
        """`on_wanted` is called when it is time to `open`."""
        self._reactor = reactor
        self._placement = placement
        self._on_wanted = on_wanted
        self._path = socket_path(placement.nest_directory)
        self._account = OWN
        self._listener: socket.socket | None = None
        self._channel: socket.socket | None = None  # the leader's standard streams
        self._said = b""
        self._unsent = bytearray()
        self._ending = 0  # the signal that ends the job
        self._was_killed = False
        self._code = 0
        self.leader = 0  # its pid
        # Other nodes wait to join it, or it has to give back those that idle.
        program = placement.program
        self.is_wanted = placement.launch.nnodes > 1 or program.malleable or not program.has_task

    def listen(self, tmpdirs: TmpDirs, account: Account) -> None:
        self._account = account
        tmpdirs.make_for_socket(self._placement.nest_directory)
        self._listener = listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._path)
        os.chmod(self._path, 0o600)
        account.give(self._path)
        listener.listen(socket.SOMAXCONN)
        self._reactor.watch(listener.fileno(), self.want)

    def want(self) -> None:
        if self._listener:
            self._reactor.unwatch(self._listener.fileno())
        if not self.is_wanted:
            self.is_wanted = True
            self._on_wanted()

    def open(self, cgroup: Entrance | None) -> str:
        """Returns why the leader has not started, if it has not."""
        try:
            self._start_leader(cgroup)
        except OSError as error:
            self._stop_listening()
            return f"its instance on {self._placement.node.host} cannot start: {error.strerror}"
        return ""

    def _start_leader(self, cgroup: Entrance | None) -> None:
        """It touches none of the job's paths, so the loop can do this itself."""
        placement, own_cpus = self._placement, self._placement.node.all_cpus
        invocation = placement.invocation_of_leader()
        ours, theirs = socket.socketpair()
        with theirs:
            self._channel = ours
            leader = Spawn(
                invocation.arguments[0],
                invocation,
                descriptors=(theirs.fileno(),) * 3,
                directory=b"/",
                inheritance=placement.program.inheritance,
                cpus=placement.cpus(0),
                cgroup=cgroup,
                credentials=self._account.credentials,
            )
            self.leader = spawn(leader, own_cpus, stays_bound=False)
        ours.setblocking(False)
        self._reactor.watch(ours.fileno(), self._read)
        self._tell()

    def signal(self, pids: set[int], number: int) -> None:
        """Only a signal that ends or stops the job reaches the script's children too."""
        warning = self._placement.program.warning
        is_warning = bool(warning and number == warning[0])
        is_ending = number in _ENDING and not is_warning
        self._was_killed |= number == signal.SIGKILL
        if is_ending and not self._ending:
            self._ending = number
            self._tell(number)
        elif is_warning and self.leader:
            self._tell(number)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if number in _FOR_EVERY_PROCESS:
                    os.killpg(pid, number)
                elif pid != self.leader:
                    (os.killpg if is_ending else os.kill)(pid, number)

    def warn(self, pids: set[int], number: int) -> None:
        """The warning before the time limit, where it is for only the script or only its jobs."""
        if (only := self._placement.program.warns_only) == "jobs" and self.leader:
            self._tell(number)
        for pid in pids - {self.leader} if only == "script" else ():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def reaped(self, pid: int, code: int) -> str:
        """Returns why the instance has failed, if it has."""
        self._code = max(self._code, code)
        if pid != self.leader:
            self._tell(_SCRIPT_ENDED)
            return ""
        while self._read():
            pass
        self._stop_listening()
        if not code or self._was_killed:
            return ""
        last_words = self._said.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_words.removeprefix("headrace: ") or f"it {describe_end(None, code << 8)}"
        return f"its instance on {self._placement.node.host} failed: {cause}"

    @property
    def exit_code(self) -> int:
        return self._code or (self._ending and 128 + self._ending)

    def close(self) -> None:
        self._stop_listening()
        if self._channel:
            self._reactor.unwatch(self._channel.fileno())
            self._channel.close()
        with contextlib.suppress(OSError):
            os.unlink(self._path)
        with contextlib.suppress(OSError):
            os.rmdir(self._placement.nest_directory)
        del self._on_wanted  # a reference cycle

    def _tell(self, *numbers: int) -> None:
        self._unsent += bytes(numbers)
        if self._channel:
            with contextlib.suppress(OSError):  # it has ended
                self._channel.send(self._unsent)
            self._unsent.clear()

    def _read(self) -> bool:
        assert self._channel
        try:
            data = self._channel.recv(_LAST_WORDS_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._reactor.unwatch(self._channel.fileno())
        self._said = (self._said + data)[-_LAST_WORDS_BYTES:]
        _, found, rest = self._said.partition(URI_SCHEME.encode())
        if found and self._listener and b"\n" in rest:
            target, _, self._said = rest.partition(b"\n")
            with contextlib.suppress(OSError, ValueError):  # its clients then say what is missing
                os.symlink(target, link := self._path + ".new")
                os.replace(link, self._path)
            self._stop_listening()
        return bool(data)

    def _stop_listening(self) -> None:
        if self._listener:
            self._reactor.unwatch(self._listener.fileno())
            self._listener.close()
            self._listener = None
