"""The process that serves PMIx to one job's tasks on one node, with the job's own library.

The agent starts it, as the job's user, when something first connects to the port in the tasks'
PMIX_ variables. It then:

1. finds the task that connected, and loads the PMIx library which that task has loaded;
2. learns from the job's other nodes where each rank runs, and starts the library's server;
3. relays the tasks' connections to that server, until the agent hangs up.

What the server asks of its host goes on to the agent as PMI-1. So barriers, aborts and early exits
are handled as they are for MPICH.
"""

import asyncio
import base64
import contextlib
import json
import os
import select
import socket
import sys
import threading
from collections.abc import Iterator
from itertools import count

import psutil

from headrace.agent.mpi.libpmix import RANK, STRING, UINT16, UINT32, LibraryError, PmixServer, Value
from headrace.agent.mpi.pmix_orders import LISTENER_FD, PMI_FD, SERVER_NAME, Orders

_BYTES_A_KEY = 2400  # so that a request stays within PMI's longest line


class _Agent:
    """The connection to the agent, as the `Host` of the library's server."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._wire = socket.socket(fileno=PMI_FD).makefile("rw", encoding="utf-8")
        self._gathers = count()

    def begin(self) -> None:
        self._ask("init pmi_version=1")

    def refuse(self, cause: str) -> None:
        self._ask(f"refuse value={' '.join(cause.split())[:500]}")
        threading.Event().wait()  # a task that lost its connection might carry on alone

    def connected(self, rank: int) -> None:
        self._ask(f"init pmi_version=1 task={rank}")

    def finalized(self, rank: int) -> None:
        self._ask(f"finalize task={rank}")

    def aborted(self, rank: int, status: int) -> None:
        print(f"cmd=abort task={rank} exitcode={status}", file=self._wire, flush=True)
        self.begin()  # an abort has no answer, and the agent must know of it before the task exits

    def gather(self, data: bytes) -> list[bytes]:
        name, own = f"pmix-{next(self._gathers)}", self._orders.node_index
        for part, start in enumerate(range(0, len(data), _BYTES_A_KEY)):
            text = base64.b64encode(data[start : start + _BYTES_A_KEY]).decode()
            self._ask(f"put key={name}-{own}-{part} value={text}")
        self._ask("barrier_in")
        return [b"".join(self._parts(f"{name}-{node}")) for node in range(self._orders.nnodes)]

    def _parts(self, name: str) -> Iterator[bytes]:
        for part in count():
            if not (text := self._ask(f"get key={name}-{part}")):
                return
            yield base64.b64decode(text)

    def _ask(self, request: str) -> str:
        print(f"cmd={request}", file=self._wire, flush=True)
        return self._wire.readline().partition(" value=")[2].strip()


def _files_of_client(namespace: str, address: tuple[str, int]) -> set[str]:
    """What the job's process at this address has mapped. Empty if none of the job's is there."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            ours = process.environ().get("PMIX_NAMESPACE") == namespace
            if ours and any(each.laddr == address for each in process.net_connections("tcp4")):
                return {region.path for region in process.memory_maps()}
    return set()


def _start_server(orders: Orders, agent: _Agent, mapped: set[str]) -> int:
    """Returns its port."""
    server = PmixServer(mapped)
    agent.begin()
    nodes: dict[str, list[int]] = {}
    places = agent.gather(json.dumps([orders.host, orders.ranks]).encode())
    for index, (host, ranks) in enumerate(map(json.loads, filter(None, places))):
        # A nested instance may have several nodes on one host.
        nodes[f"{host}-{index}" if host in nodes else host] = ranks
    here = next(host for host, ranks in nodes.items() if ranks == orders.ranks)
    size, directory = sum(map(len, nodes.values())), Value(STRING, orders.directory)
    of_server = {
        "pmix.srv.nspace": Value(STRING, SERVER_NAME),
        "pmix.srv.rank": Value(RANK, 0),
        "pmix.hname": Value(STRING, here),
        **dict.fromkeys(("pmix.srvr.tmpdir", "pmix.sys.tmpdir"), directory),
    }
    sizes = ("pmix.job.size", "pmix.univ.size", "pmix.max.size", "pmix.app.size")
    of_job = {
        "pmix.jobid": Value(STRING, orders.namespace),
        **dict.fromkeys(sizes, Value(UINT32, size)),
        "pmix.job.napps": Value(UINT32, 1),
        "pmix.appnum": Value(UINT32, 0),
        "pmix.num.nodes": Value(UINT32, len(nodes)),
        **dict.fromkeys(("pmix.local.size", "pmix.node.size"), Value(UINT32, len(orders.ranks))),
        "pmix.lpeers": Value(STRING, ",".join(map(str, orders.ranks))),
        "pmix.lldr": Value(RANK, min(orders.ranks)),
        **dict.fromkeys(("pmix.tmpdir", "pmix.nsdir"), directory),
    }
    of_ranks = [
        {
            **dict.fromkeys(("pmix.rank", "pmix.grank", "pmix.apprank"), Value(RANK, rank)),
            **dict.fromkeys(("pmix.lrank", "pmix.nrank"), Value(UINT16, local)),
            "pmix.appnum": Value(UINT32, 0),
            "pmix.nodeid": Value(UINT32, index),
            "pmix.hname": Value(STRING, host),
        }
        for index, (host, ranks) in enumerate(nodes.items())
        for local, rank in enumerate(ranks)
    ]
    server.start(agent, size, of_server)
    server.register_job(orders.namespace, nodes, orders.ranks, of_job, of_ranks)
    return server.port(orders.namespace, orders.ranks[0])


async def _relay(listener: socket.socket, first: socket.socket, port: int) -> None:
    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(sink):
            while data := await source.read(2**16):
                sink.write(data)
                await sink.drain()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    rest = await asyncio.start_server(serve, sock=listener, backlog=socket.SOMAXCONN)
    await asyncio.gather(serve(*await asyncio.open_connection(sock=first)), rest.serve_forever())


def _leave_with_the_job() -> None:
    hang_up = select.poll()
    hang_up.register(PMI_FD, select.POLLRDHUP)
    hang_up.poll()
    os._exit(0)


def main() -> None:
    orders = Orders(*json.loads(sys.argv[1]))
    threading.Thread(target=_leave_with_the_job, daemon=True).start()
    # The other stores keep files, which a client can only find by variables that it does not have.
    os.environ["PMIX_MCA_gds"] = "hash"  # noqa: SIM112
    agent, listener = _Agent(orders), socket.socket(fileno=LISTENER_FD)
    listener.setblocking(True)
    while True:
        first, address = listener.accept()
        if mapped := _files_of_client(orders.namespace, address):
            break
        first.close()
    try:
        port = _start_server(orders, agent, mapped)
        asyncio.run(_relay(listener, first, port))
    except (LibraryError, OSError) as error:
        agent.refuse(str(error))


if __name__ == "__main__":
    main()
