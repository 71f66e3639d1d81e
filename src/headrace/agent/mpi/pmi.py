"""The PMI-1 wire protocol (RFC 13), by which the tasks of an MPI program find each other.

Each task has a connection. A job that uses PMIx has one more, from `pmix_host.py`, which speaks
for all the node's tasks: it names one with `task=`, and enters a barrier for them all.
"""

import contextlib
import re
import socket
from collections.abc import Callable

from headrace.agent.launch.placement import Placement
from headrace.agent.link.connection import Link
from headrace.model.job.outcome import describe_end
from headrace.model.resources.taskmap import MAX_VALUE_BYTES
from headrace.protocol.agent_messages import AtBarrier, PastBarrier
from headrace.system.reactor import Reactor

_MAX_LINE_BYTES = 4 * MAX_VALUE_BYTES
_MAXES = f"kvsname_max=256 keylen_max=64 vallen_max={MAX_VALUE_BYTES}"
_MAX_KEYS_A_TASK = 10_000
_LAST_READS = 16
_REFUSED = {
    "publish_name": "publish_result",
    "unpublish_name": "unpublish_result",
    "lookup_name": "lookup_result",
    "endcmd": "spawn_result",
}

_PMIX_HOST = -1  # in the place of a local rank
_CURE = "start it with its own mpirun inside `batch`, or pass `-o pmi=off` to run separate copies"

Fail = Callable[[str, int], None]  # the cause, and the job's exit code


class _Peer:
    def __init__(self, local: int, connection: socket.socket) -> None:
        self.local, self.socket = local, connection
        self.inbox = b""
        self.keys = 0


class Pmi:
    def __init__(self, reactor: Reactor, link: Link, placement: Placement, fail: Fail) -> None:
        self._reactor = reactor
        self._link = link
        self._placement = placement
        self._fail = fail
        self._peers: dict[int, _Peer] = {}
        self._values = {"PMI_process_mapping": placement.launch.mapping}
        self._fresh: dict[str, str] = {}  # put since the last barrier
        self._waiting: list[_Peer] = []
        self._began: set[int] = set()
        self._finalized: set[int] = set()
        self._on_behalf = {str(placement.rank(n)): n for n in range(len(placement.tasks))}
        self._barriers: list[AtBarrier] = []  # the last two, to repeat to a new manager
        self._early_exit: tuple[int, int] | None = None  # the first unfinalized task and its code
        self.used = False

    def open_for(self, local: int) -> int:
        """The task's end of its connection, for the caller to close."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._peers[local] = peer = _Peer(local, ours)
        self._reactor.watch(ours.fileno(), lambda: self._read(peer))
        return theirs.detach()

    def open_for_pmix_host(self) -> int:
        return self.open_for(_PMIX_HOST)

    def cannot_serve_pmix(self, cause: str) -> None:
        self._fail(f"its MPI cannot start on {self._placement.node.host}: {cause}; {_CURE}", 1)

    def task_ended(self, local: int, code: int) -> None:
        peer = self._peers[local]
        # Read its last requests, but only so many: a child that it left may write for ever.
        for _ in range(_LAST_READS):
            if not self._read(peer):
                break
        if local not in self._finalized:
            self._early_exit = self._early_exit or (local, code)
            self._check_early_exit()

    def repeat_barriers(self) -> None:
        for barrier in self._barriers:
            self._link.send(barrier)

    def passed(self, message: PastBarrier) -> None:
        if self._all_are_waiting and message.number == self._barriers[-1].number:
            self._values |= message.keys
            self._let_through()

    def close(self) -> None:
        for peer in self._peers.values():
            self._hang_up(peer)

    @property
    def _all_are_waiting(self) -> bool:
        by_proxy = self._peers.get(_PMIX_HOST) in self._waiting
        return by_proxy or len(self._waiting) == len(self._placement.tasks)

    def _check_early_exit(self) -> None:
        if self.used and self._early_exit:
            local, code = self._early_exit
            step = "MPI_Finalize" if local in self._began else "MPI_Init"
            ending = describe_end(None, code << 8) if code else "exited"
            self._fail(f"{self._placement.task_name(local)} {ending} before {step}", code or 1)

    def _read(self, peer: _Peer) -> bool:
        try:
            data = peer.socket.recv(65536)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        *lines, peer.inbox = (peer.inbox + data).split(b"\n")
        if not data or max(map(len, (*lines, peer.inbox))) > _MAX_LINE_BYTES:
            self._hang_up(peer)
            if peer.local == _PMIX_HOST:
                self.cannot_serve_pmix("its PMIx server ended")
            return False
        for line in lines:
            self._serve(peer, line.decode(errors="replace"))
        return True

    def _serve(self, peer: _Peer, line: str) -> None:
        head, _, value = line.partition(" value=")
        fields = dict(word.partition("=")[::2] for word in head.split()) | {"value": value}
        command = fields.get("cmd") or line.strip()
        if command in _REFUSED:
            self._answer(peer, f"cmd={_REFUSED[command]} rc=1 msg=not_offered")
        elif command == "refuse" and peer.local == _PMIX_HOST:
            self.cannot_serve_pmix(value)
        elif "cmd" in fields:  # the other lines of a spawn need no answer
            self._answer(peer, self._respond(peer, command, fields) or self._tell(peer, command))

    def _respond(self, peer: _Peer, command: str, fields: dict[str, str]) -> str | None:
        """For the commands that change something."""
        local = peer.local
        if local == _PMIX_HOST:
            local = self._on_behalf.get(fields.get("task", ""), local)
        if command == "init":
            self.used = True
            self._began.add(local)
            self._finalized.discard(local)  # a task may run one MPI program after another
            self._check_early_exit()
            code = 0 if fields.get("pmi_version") == "1" else -1
            return f"cmd=response_to_init rc={code} pmi_version=1 pmi_subversion=1"
        if command == "put":
            peer.keys += 1
            if fits := peer.keys <= _MAX_KEYS_A_TASK and "key" in fields:
                self._values[fields["key"]] = self._fresh[fields["key"]] = fields["value"]
            return f"cmd=put_result rc={0 if fits else -1}"
        if command == "get":
            value = self._values.get(fields.get("key", ""))
            return "cmd=get_result " + (
                "rc=-1 msg=no_such_key" if value is None else f"rc=0 value={value}"
            )
        if command == "finalize":
            self._finalized.add(local)
            return "cmd=finalize_ack rc=0"
        if command == "barrier_in":
            self._arrive(peer)
        elif command == "abort":
            given = fields.get("exitcode", "")
            status = int(given) % 256 if re.fullmatch(r"-?[0-9]{1,10}", given) else 1
            self._finalized.add(local)
            task = self._placement.task_name(local)
            self._fail(f"{task} called MPI_Abort with code {status}", status or 1)
        return None

    def _tell(self, peer: _Peer, command: str) -> str | None:
        launch = self._placement.launch
        answers = {
            "get_maxes": f"cmd=maxes rc=0 {_MAXES}",
            "get_universe_size": f"cmd=universe_size rc=0 size={launch.total_tasks}",
            "get_appnum": f"cmd=appnum rc=0 appnum={self._placement.tasks[peer.local][0].task}",
            "get_my_kvsname": f"cmd=my_kvsname rc=0 kvsname={launch.job}.{launch.attempt}",
            "barrier_in": None,
            "abort": None,
        }
        if command not in answers:
            self._hang_up(peer)
        return answers.get(command)

    def _arrive(self, peer: _Peer) -> None:
        if peer not in self._waiting:
            self._waiting.append(peer)
        if not self._all_are_waiting:
            return
        launch = self._placement.launch
        if len(self._placement.tasks) == launch.total_tasks:
            self._let_through()
            return
        number = self._barriers[-1].number + 1 if self._barriers else 0
        barrier = AtBarrier(
            launch.job, launch.attempt, number, launch.nodes_with_tasks, self._fresh
        )
        self._barriers, self._fresh = [*self._barriers[-1:], barrier], {}
        self._link.send(barrier)

    def _let_through(self) -> None:
        waiting, self._waiting = self._waiting, []
        for peer in waiting:
            self._answer(peer, "cmd=barrier_out rc=0")

    def _answer(self, peer: _Peer, line: str | None) -> None:
        # Requests and answers go in lock-step, so the buffer has space unless the task misbehaves.
        with contextlib.suppress(OSError):
            if line:
                peer.socket.send(line.encode() + b"\n")

    def _hang_up(self, peer: _Peer) -> None:
        if peer.socket.fileno() >= 0:
            self._reactor.unwatch(peer.socket.fileno())
            peer.socket.close()
