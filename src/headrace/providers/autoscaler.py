"""Submits allocations to a back end as the queue needs them, and gives idle ones back.

Each poll lists the allocations, notes those that ended before an agent joined, cancels those that
are not needed, and submits what is lacking, up to `max-nodes`. Each failure in a row doubles the
pause before the next submit. The back end's list is the only record, so a crash loses nothing.
"""

import contextlib
import math
import time
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from headrace.config.groups import Levels
from headrace.config.providers import ProviderConfig
from headrace.errors import HeadraceError
from headrace.formats import duration
from headrace.protocol.ticket import Ticket
from headrace.providers.provider import Demand, Provider, Supply
from headrace.providers.restarts import LONGEST_BACK_OFF_SECONDS, Restarts
from headrace.providers.site import Site

_OUR_PREFIX = "headrace: "
_LONGEST_QUOTE = 600
_START_UP_SECONDS = 10.0  # of an allocation's time, which go by before its agents can take a job


class Allocation(NamedTuple):
    running: bool  # or else queued
    nodes: int
    end: float  # 0 is never


class Submitted(NamedTuple):
    id: str
    title: str  # for messages, such as "the Slurm job 7"
    log: str  # where its output goes


class Backend(Protocol):
    """A batch system. It decides nothing, and raises HeadraceError when a command fails."""

    site: Site
    lifetime_seconds: float  # of each allocation

    def submit(self, ticket: Ticket, nodes: int) -> Submitted:
        """Asks for an allocation that starts an agent on each of its nodes."""

    def status(self) -> dict[str, Allocation]:
        """Ours that have not ended, by id and oldest first, those of earlier managers too."""

    def cancel(self, ids: Collection[str]) -> None: ...

    def find_topology(self) -> Levels:
        """The groups of the site's nodes."""
        return {}

    def restart(self, ticket: Ticket, key: str, host: str) -> None:
        """Starts the agent of one node of a running allocation again, unless it is still there."""


class Autoscaler(Provider):
    grows = gives_back = keeps_trying = True

    def __init__(
        self,
        backend: Backend,
        config: ProviderConfig,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._backend = backend
        self._site = backend.site
        self.needs_network = not backend.site.is_remote
        self._config = config
        self._clock = clock
        self.most_nodes = config.max_nodes - config.max_nodes % config.nodes
        self.order_nodes = config.nodes
        self.longest_seconds = backend.lifetime_seconds - _START_UP_SECONDS
        self._awaited: dict[str, Submitted] = {}  # no agent has joined from these yet
        self._restarts = Restarts(clock)
        self._joined_at: dict[str, float] = {}
        self._unused = 0  # allocations in a row that were retired without having run a job
        self._failures = 0
        self._not_before = 0.0
        self._problem: str | None = None

    def poll(self, ticket: Ticket, demand: Demand) -> Supply:
        ticket = self._site.open(ticket)
        allocations, size = self._backend.status(), self._config.nodes
        self._check_awaited(allocations, demand.joined)
        self._check_used(allocations, demand)
        coming = [k for k in allocations if k not in demand.joined and k not in demand.retired]
        wanted = math.ceil(demand.nodes / size)
        surplus = [key for key in coming[wanted:] if not allocations[key].running]
        if unwanted := [*surplus, *demand.retired.intersection(allocations)]:
            self._backend.cancel(unwanted)
            for key in unwanted:
                del allocations[key]
                self._awaited.pop(key, None)
        allowed = (self.most_nodes - sum(each.nodes for each in allocations.values())) // size
        for _ in range(min(wanted - len(coming), allowed)):
            if self._clock() >= self._not_before and (new := self._submit(ticket)):
                allocations[new] = Allocation(False, size, 0.0)
        ends = {key: each.end for key, each in allocations.items() if each.running}
        for key, host in self._restarts.due([place for place in demand.lost if place[0] in ends]):
            self._backend.restart(ticket, key, host)
        queued = {key: each.nodes for key, each in allocations.items() if not each.running}
        return Supply(ends, problem=self._problem, queued=queued)

    def find_topology(self) -> Levels:
        return self._backend.find_topology()

    def stop(self) -> None:
        with contextlib.closing(self._site):
            if allocations := self._backend.status():
                self._backend.cancel(allocations)

    def _check_awaited(self, existing: Collection[str], joined: frozenset[str]) -> None:
        for key in joined.intersection(self._awaited):
            del self._awaited[key]
            self._joined_at[key] = self._clock()
            if not self._unused:
                self._failures, self._problem = 0, None
        for key in self._awaited.keys() - existing:
            lost = self._awaited.pop(key)
            self._back_off(f"{lost.title} ended before an agent joined{self._cause(lost.log)}")

    def _check_used(self, existing: Collection[str], demand: Demand) -> None:
        """Nodes that suit no waiting job after all must not be ordered and retired without end."""
        retired_by = self._config.seconds("idle_after") + 2 * self._config.seconds("poll")
        was_failing = bool(self._unused)
        for key, since in list(self._joined_at.items()):
            if self._clock() - since > retired_by:
                self._unused = 0
            elif key in demand.retired and demand.nodes:
                self._unused += 1
                self._back_off(
                    f"allocation {key} went unused, since no waiting job could start there"
                )
            elif key in existing and key not in demand.retired:
                continue
            del self._joined_at[key]
        if not (existing or demand.nodes):
            self._unused = 0
        if was_failing and not self._unused:
            self._failures, self._problem, self._not_before = 0, None, 0.0

    def _cause(self, log: str) -> str:
        """Our own last words in the log, or else anyone's."""
        lines = self._site.run(["tail", "-n", "50", log]).stdout.strip().splitlines()
        ours = [line.removeprefix(_OUR_PREFIX) for line in lines if line.startswith(_OUR_PREFIX)]
        last = "".join(f": {line[:_LONGEST_QUOTE]}" for line in (ours or lines)[-1:])
        return f"{last}; see {self._site.name_of(log)}"

    def _submit(self, ticket: Ticket) -> str | None:
        try:
            submitted = self._backend.submit(ticket, self._config.nodes)
        except HeadraceError as error:
            self._back_off(str(error))
            return None
        self._awaited[submitted.id] = submitted
        return submitted.id

    def _back_off(self, problem: str) -> None:
        seconds = self._config.seconds("back_off") * 2 ** min(self._failures, 20)
        seconds = min(seconds, LONGEST_BACK_OFF_SECONDS)
        self._failures += 1
        self._not_before = self._clock() + seconds
        self._problem = f"{problem}; the next try comes after {duration.encode(seconds)}"
