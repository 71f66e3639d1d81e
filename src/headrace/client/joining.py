"""Lends the nodes of the surrounding batch job to a manager that was there before it.

That manager does not know the job, so this stands in for its provider: it starts the agents and
says when the allocation ends. If the manager goes, as with an allocation of its own, the next
request starts one on this host, as any command's would.
"""

import contextlib
import threading
import time

import msgspec

from headrace.client.files import read_bytes
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool
from headrace.errors import HeadraceError, UnreachableError
from headrace.formats.allocation_id import JOINED, qualified
from headrace.protocol import requests
from headrace.protocol.ticket import Ticket, read_ticket
from headrace.providers.provider import Demand, Provider, Supply
from headrace.system.statedir import StateDir

_CHECK_SECONDS = 1.0
_POLL_SECONDS = 10.0
_JOIN_SECONDS = 60.0
_LEAVE_SECONDS = 40.0  # a little more than the default grace


class JoinedAllocation:
    def __init__(self, state: StateDir, provider: Provider) -> None:
        self._state = state
        self._provider = provider
        self._pool = ConnectionPool(Address(state=state.path))
        self._ticket: Ticket | None = None
        self._supply = Supply({})
        self._joined: frozenset[str] = frozenset()
        self._leaving = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)

    def join(self) -> None:
        """Returns once the nodes are up."""
        give_up = time.monotonic() + _JOIN_SECONDS
        while not 0 < self._poll().expected <= self._count_nodes():
            if self._supply.problem or time.monotonic() > give_up:
                self._provider.stop()
                unknown = f"an agent did not join; see {self._state.log}"
                raise UnreachableError(self._supply.problem or unknown)
            time.sleep(_CHECK_SECONDS)
        self._joined = frozenset(self._supply.ends)
        self._keeper.start()

    def leave(self) -> None:
        """Running jobs get their grace and queue again, as at the allocation's end."""
        self._leaving.set()
        self._keeper.join()
        give_up = time.monotonic() + _LEAVE_SECONDS
        self._supply = Supply(dict.fromkeys(self._supply.ends, time.time()))
        with contextlib.suppress(HeadraceError):
            while self._manager_runs() and time.monotonic() < give_up:
                self._tell_ends()
                if not self._count_nodes():
                    break
                time.sleep(_CHECK_SECONDS)
        self._provider.stop()
        self._pool.close()

    def _keep(self) -> None:
        polled = time.monotonic()
        while not self._leaving.wait(_CHECK_SECONDS):
            owner = self._state.read_owner()
            if owner is None or owner.ended == "shutdown":
                continue
            if owner.ended or time.monotonic() - polled > _POLL_SECONDS:
                polled = time.monotonic()
                with contextlib.suppress(HeadraceError):
                    self._poll()

    def _poll(self) -> Supply:
        self._pool.call(requests.Describe())  # so that there is a manager, and the ticket is its
        ticket = read_ticket(read_bytes(self._state.ticket))
        ticket = msgspec.structs.replace(ticket, provider=JOINED)
        if self._ticket not in (None, ticket):
            self._provider.stop()
        self._ticket = ticket
        self._supply = self._provider.poll(ticket, Demand(0, frozenset(), self._joined))
        self._tell_ends()
        return self._supply

    def _tell_ends(self) -> None:
        for key, end in self._supply.ends.items():
            self._pool.call(requests.SetEnd(end=end, allocation=qualified(JOINED, key)))

    def _manager_runs(self) -> bool:
        owner = self._state.read_owner()
        return owner is not None and owner.ended is None

    def _count_nodes(self) -> int:
        ours = {qualified(JOINED, key) for key in self._supply.ends}
        nodes = self._pool.call(requests.DescribeResources())["nodes"]
        return sum(node["online"] and node["allocation"] in ours for node in nodes)
