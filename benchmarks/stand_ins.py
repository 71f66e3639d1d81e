"""Stand-ins for agents. Each has its own connection, and ends every job as soon as it can start."""

import multiprocessing
import select
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.synchronize import Event
from pathlib import Path

import msgspec
import zmq

from headrace.client.instance import pool_of
from headrace.model.orders import Exited, Launch, PrefetchedLaunch, Recall, Returned, Started
from headrace.protocol import requests
from headrace.protocol.agent_messages import (
    AGENT_PROTOCOL,
    FromManager,
    Hello,
    Instruction,
    Orders,
    Reports,
    Run,
)
from headrace.protocol.ticket import read_ticket
from headrace.system.limits import lift_daemons_limits

from benchmarks.measure import Bench, scratch, seconds

STAND_INS = 1000
HEARTBEAT_SECONDS = 5

_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(FromManager).decode


@contextmanager
def with_stand_ins() -> Iterator[tuple[Bench, float]]:
    """An instance whose jobs all go to stand-ins, and the seconds that these took to join."""
    with scratch() as state:
        (state / "config.toml").write_text("provider.listen = '127.0.0.1'")
        context = multiprocessing.get_context("fork")
        stop = context.Event()
        with Bench(state / "state", config=state / "config.toml", test_cores=1) as bench:
            bench.api.drain_nodes("0")
            process = context.Process(target=_serve, args=(state / "state/ticket.json", stop))
            process.start()
            try:
                joined = requests.AwaitNodes(count=STAND_INS + 1)
                yield bench, seconds(lambda: pool_of(bench.api).call(joined))
            finally:
                stop.set()
                process.join()


class _StandIn:
    """A node of one core, on which prefetched jobs follow the job that was launched with them."""

    def __init__(self, socket: zmq.Socket, name: str) -> None:
        self._socket = socket
        self._reported = 0
        socket.send(
            _encode(Hello(AGENT_PROTOCOL, 0, name, 0, name, False, 1, 0, None, member=name))
        )

    def beat(self) -> None:
        self._socket.send(_encode(Reports(0, [])))
        self.serve()

    def serve(self) -> None:
        while self._socket.get(_EVENTS) & _POLLIN:
            message = _decode(self._socket.recv())
            if isinstance(message, Orders) and (reports := list(_obey(message.instructions))):
                self._socket.send(_encode(Reports(self._reported + 1, reports)))
                self._reported += len(reports)


def _obey(instructions: list[Instruction]) -> Iterator[object]:
    launches = [run.launch for run in instructions if isinstance(run, Run)]
    waiting: deque[Launch] = deque(each for each in launches if isinstance(each, PrefetchedLaunch))
    for launch in launches:
        if not isinstance(launch, PrefetchedLaunch):
            yield Started(launch.job, launch.attempt, time.time())
            while waiting:
                heir = waiting.popleft()
                yield Exited(launch.job, launch.attempt, time.time(), 0, 0, 0, successor=heir.job)
                launch = heir
            yield Exited(launch.job, launch.attempt, time.time(), 0, 0, 0)
    yield from (Returned(each.token) for each in instructions if isinstance(each, Recall))


def _serve(ticket_path: Path, stop: Event) -> None:
    lift_daemons_limits()
    ticket, context = read_ticket(ticket_path.read_bytes()), zmq.Context()
    context.max_sockets = 2 * STAND_INS
    poller, by_descriptor = select.epoll(), {}
    for index in range(STAND_INS):
        socket = context.socket(zmq.DEALER)
        socket.connect(ticket.admit(socket))
        by_descriptor[socket.fileno()] = _StandIn(socket, f"far{index}")
        poller.register(socket.fileno(), select.EPOLLIN)
    beating, beats, began = list(by_descriptor.values()), 0, time.monotonic()
    while not stop.is_set():
        for descriptor, _ in poller.poll(HEARTBEAT_SECONDS / STAND_INS):
            by_descriptor[descriptor].serve()
        while beats < (time.monotonic() - began) * STAND_INS / HEARTBEAT_SECONDS:
            beating[beats % STAND_INS].beat()
            beats += 1
    context.destroy(linger=0)
