"""The PMI-1 wire protocol (RFC 13), by which the tasks of an MPI program find each other."""

import contextlib
import re
import socket
from collections.abc import Callable

from headrace.agent.launch.placement import Placement
from headrace.agent.link.connection import Link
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

Fail = Callable[[int, str, int], None]  # a local task, what it did, and the job's exit code


class _Peer:
    def __init__(self, local: int, connection: socket.socket) -> None:
        self.local, self.socket = local, connection
        self.inbox = b""
        self.keys = 0
        self.began = self.finalized = False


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

    def task_ended(self, local: int, code: int) -> None:
        peer = self._peers[local]
        # Read its last requests, but only so many: a child that it left may write for ever.
        for _ in range(_LAST_READS):
            if not self._read(peer):
                break
        if not peer.finalized:
            self._early_exit = self._early_exit or (local, code)
            self._check_early_exit()

    def repeat_barriers(self) -> None:
        for barrier in self._barriers:
            self._link.send(barrier)

    def passed(self, message: PastBarrier) -> None:
        if len(self._waiting) == len(self._peers) and message.number == self._barriers[-1].number:
            self._values |= message.keys
            self._let_through()

    def close(self) -> None:
        for peer in self._peers.values():
            self._hang_up(peer)

    def _check_early_exit(self) -> None:
        if self.used and self._early_exit:
            local, code = self._early_exit
            step = "MPI_Finalize" if self._peers[local].began else "MPI_Init"
            self._fail(local, f"before {step}", code)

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
        elif "cmd" in fields:  # the other lines of a spawn need no answer
            self._answer(peer, self._respond(peer, command, fields) or self._tell(peer, command))

    def _respond(self, peer: _Peer, command: str, fields: dict[str, str]) -> str | None:
        """For the commands that change something."""
        if command == "init":
            peer.began = self.used = True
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
            peer.finalized = True
            return "cmd=finalize_ack rc=0"
        if command == "barrier_in":
            self._arrive(peer)
        elif command == "abort":
            given = fields.get("exitcode", "")
            status = int(given) % 256 if re.fullmatch(r"-?[0-9]{1,10}", given) else 1
            peer.finalized = True
            self._fail(peer.local, "", status)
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
        if len(self._waiting) < len(self._placement.tasks):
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
