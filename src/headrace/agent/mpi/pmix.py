"""Offers PMIx to a job's tasks, which is how Open MPI finds its ranks.

Nothing tells beforehand whether a task will use it, or which library it will load. So the agent
only listens on a port. The first connection starts `pmix_host.py`, which takes the port over.
"""

import json
import os
import socket

from headrace.agent.launch.account import Account
from headrace.agent.launch.invocation import Environment, Invocation
from headrace.agent.launch.placement import Placement
from headrace.agent.launch.spawn import TAG_VARIABLE, Spawn, spawn
from headrace.agent.mpi.pmi import Pmi
from headrace.agent.mpi.pmix_orders import SERVER_NAME, Orders
from headrace.agent.workers import Work, Workers
from headrace.system.daemon import python_command
from headrace.system.reactor import Reactor
from headrace.system.variables import OPEN_MPI_MEMORY_VARIABLE, OPEN_MPI_TOGETHER

_URI_VARIABLES = [f"PMIX_SERVER_URI{version}" for version in (2, 21, 3, 4, 41)]


class PmixPort:
    def __init__(self, reactor: Reactor, workers: Workers, placement: Placement, pmi: Pmi) -> None:
        self._reactor = reactor
        self._workers = workers
        self._placement = placement
        self._pmi = pmi
        self._namespace = f"headrace.{placement.launch.job}.{placement.launch.attempt}"
        self._listener: socket.socket | None = None

    def offer_to(self, local: int, task: Invocation, account: Account) -> Invocation:
        if self._listener is None:
            self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
            self._reactor.watch(self._listener.fileno(), lambda: self._start_host(account))
        placement, port = self._placement, self._listener.getsockname()[1]
        variables = {
            **dict.fromkeys(_URI_VARIABLES, f"{SERVER_NAME}.0;tcp4://127.0.0.1:{port}"),
            "PMIX_NAMESPACE": self._namespace,
            "PMIX_RANK": str(placement.rank(local)),
            "PMIX_HOSTNAME": placement.node.host,
            "PMIX_GDS_MODULE": "hash",
            "PMIX_SECURITY_MODE": "native",
            **OPEN_MPI_TOGETHER,
        }
        machine = socket.gethostname().partition(".")[0]
        if placement.launch.nnodes > 1 and placement.node.host.partition(".")[0] != machine:
            # Open MPI 4 names its shared memory by the machine, on which such nodes may all lie.
            variables[OPEN_MPI_MEMORY_VARIABLE] = placement.tmpdir
        return task.with_variables({os.fsencode(k): os.fsencode(v) for k, v in variables.items()})

    def close(self) -> None:
        if self._listener:
            self._reactor.unwatch(self._listener.fileno())
            self._listener.close()
            self._listener = None

    def _start_host(self, account: Account) -> None:
        listener, self._listener, opened = self._listener, None, list[int]()
        assert listener
        self._reactor.unwatch(listener.fileno())

        def done(result: object) -> None:
            if isinstance(result, Exception):
                self._pmi.cannot_serve_pmix(f"no server could be started ({result})")
            listener.close()
            for fd in opened:
                os.close(fd)

        try:
            opened.append(null := os.open(os.devnull, os.O_RDWR))
            opened.append(pmi := self._pmi.open_for_pmix_host())
        except OSError as error:
            done(error)
            return
        host = self._describe_host(account, (null, null, null, pmi, listener.fileno()))
        self._workers.run(Work(lambda _: spawn(host, self._placement.node.all_cpus), done))

    def _describe_host(self, account: Account, descriptors: tuple[int, ...]) -> Spawn:
        """It loads a library that the job chose, so it has no more rights than the job."""
        placement, launch = self._placement, self._placement.launch
        ranks = list(map(placement.rank, range(len(placement.tasks))))
        node = placement.node.host, launch.node_index, launch.nnodes
        orders = Orders(self._namespace, *node, placement.tmpdir, ranks)
        command = python_command("headrace.agent.mpi.pmix_host", json.dumps(orders))
        variables = {k: v for k, v in os.environb.items() if k.startswith((b"PYTHON", b"LD_"))}
        invocation = Invocation(
            list(map(os.fsencode, command)), Environment(variables), {TAG_VARIABLE: placement.tag}
        )
        path = invocation.arguments[0]
        return Spawn(path, invocation, descriptors, b"/", credentials=account.credentials)
