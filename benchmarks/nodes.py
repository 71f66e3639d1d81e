"""What each node costs the manager: with real agents, and with stand-ins for them."""

import multiprocessing
import select
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from pathlib import Path

import msgspec
import zmq

from headrace.client.instance import pool_of
from headrace.model.orders import Exited, Started
from headrace.protocol import requests
from headrace.protocol.agent_messages import (
    AGENT_PROTOCOL,
    FromManager,
    Hello,
    Orders,
    Reports,
    Run,
)
from headrace.protocol.ticket import read_ticket
from headrace.system.limits import lift_daemons_limits

from benchmarks.measure import Bench, Figure, cpu_seconds, scratch, seconds

REAL, STAND_INS = 32, 1000
JOBS = 5000
IDLE_SECONDS = 15
HEARTBEAT_SECONDS = 5


def figures() -> Iterator[Figure]:
    with scratch() as state, Bench(state, test_size=1, test_cores=1) as bench:
        bare = bench.megabytes()
    with scratch() as state, Bench(state, test_size=REAL, test_cores=1) as bench:
        yield from _measure(bench, REAL, "real agents", bare)
    with scratch() as state:
        (state / "config.toml").write_text("provider.listen = '127.0.0.1'")
        context = multiprocessing.get_context("fork")
        stop = context.Event()
        with Bench(state / "state", config=state / "config.toml", test_cores=1) as bench:
            bench.api.drain_nodes("0")
            process = context.Process(target=_stand_in, args=(state / "state/ticket.json", stop))
            process.start()
            try:
                took = seconds(
                    lambda: pool_of(bench.api).call(requests.AwaitNodes(count=STAND_INS + 1))
                )
                yield Figure(f"seconds for {STAND_INS:,} stand-ins to join, with CURVE", took, "")
                yield from _measure(bench, STAND_INS, "stand-ins", bare)
            finally:
                stop.set()
                process.join()


def _measure(bench: Bench, nodes: int, kind: str, bare: float) -> Iterator[Figure]:
    manager, label = bench.pids()[:1], f"{nodes:,} {kind}:"
    grown = bench.megabytes() - bare
    yield Figure(
        f"{label} the manager's KB for each", 1e3 * grown / nodes, f"{grown:.1f} MB in all"
    )
    idle = _cpu_of(manager, lambda: time.sleep(IDLE_SECONDS))[0] / IDLE_SECONDS
    yield Figure(f"{label} idle, us a second for each", 1e6 * idle / nodes, f"{idle:.2%} of a core")
    cpu, took = _cpu_of(
        manager, lambda: bench.run("submit", f"--cc=1-{JOBS}", "--wait", "/bin/true")
    )
    yield Figure(f"{label} ms of CPU for a job", 1e3 * cpu / JOBS, f"{JOBS / took:,.0f} a second")
    cpu, took = _cpu_of(manager, lambda: bench.run("submit", f"-N{nodes}", "--wait", "/bin/true"))
    yield Figure(f"{label} ms for each node of one wide job", 1e3 * cpu / nodes, f"{took:.2f} s")


def _cpu_of(pids: list[int], action: object) -> tuple[float, float]:
    before = cpu_seconds(pids)
    took = seconds(action)
    return cpu_seconds(pids) - before, took


def _stand_in(ticket_path: Path, stop: Event) -> None:
    """Each stand-in agent has its own connection, and ends every job as soon as it gets it."""
    lift_daemons_limits()
    ticket, context = read_ticket(ticket_path.read_bytes()), zmq.Context()
    context.max_sockets = 2 * STAND_INS
    encode, decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(FromManager).decode
    poller, peers, reported = select.epoll(), {}, {}
    for index in range(STAND_INS):
        peer = context.socket(zmq.DEALER)
        peer.connect(ticket.admit(peer))
        name = f"far{index}"
        peer.send(encode(Hello(AGENT_PROTOCOL, 0, name, 0, name, False, 1, 0, None, member=name)))
        peers[peer.fileno()], reported[peer] = peer, 0
        poller.register(peer.fileno(), select.EPOLLIN)

    def serve(peer: zmq.Socket) -> None:
        while peer.get(zmq.EVENTS) & zmq.POLLIN:
            message = decode(peer.recv())
            for run in message.instructions if isinstance(message, Orders) else ():
                if isinstance(run, Run):
                    key = run.launch.job, run.launch.attempt, time.time()
                    peer.send(
                        encode(Reports(reported[peer] + 1, [Started(*key), Exited(*key, 0, 0, 0)]))
                    )
                    reported[peer] += 2

    beating, beats, began = list(reported), 0, time.monotonic()
    while not stop.is_set():
        for fd, _ in poller.poll(HEARTBEAT_SECONDS / STAND_INS):
            serve(peers[fd])
        while beats < (time.monotonic() - began) * STAND_INS / HEARTBEAT_SECONDS:
            (peer := beating[beats % STAND_INS]).send(encode(Reports(0, [])))
            serve(peer)
            beats += 1
    context.destroy(linger=0)
