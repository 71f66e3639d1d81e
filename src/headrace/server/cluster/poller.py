"""Polls one provider on a thread of its own, so a hung one holds up neither the loop nor another.

The callbacks run in the loop's thread: `find_demand` before each poll, and `on_answer` after it.
"""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from headrace.config.groups import Levels
from headrace.config.providers import UNNAMED, ProviderConfig
from headrace.errors import HeadraceError
from headrace.protocol.ticket import Ticket
from headrace.providers.provider import Demand, Provider, Supply
from headrace.system.reactor import Reactor, Timer

log = logging.getLogger(__name__)

_TOPOLOGY_TRIES = 3


class Poller:
    def __init__(
        self,
        reactor: Reactor,
        name: str,
        config: ProviderConfig,
        provider: Provider,
        find_demand: Callable[["Poller"], Demand],
        on_answer: Callable[["Poller", Supply | None], None],  # None if the poll failed
    ) -> None:
        self._reactor = reactor
        self.name, self.config, self.provider = name, config, provider
        self._interval_seconds = config.seconds("poll")
        self._find_demand = find_demand
        self._on_answer = on_answer
        self.supply: Supply | None = None  # from the latest poll that succeeded
        self.problem: str | None = None
        self.failure: tuple[float, str] | None = None  # the latest problem, and when it began
        self.wanted = 0  # nodes, at the latest poll
        self.retired: set[str] = set()  # these two as in `Demand`
        self.joined: set[str] = set()
        self.topology: Levels | None = None  # until the first poll has succeeded
        self._mapped: set[str] = set()  # the allocations that ran when it was found
        self._topology_tries = 0  # that failed in a row
        self._asked_at = self._short_since = math.inf
        self._ticket: Ticket | None = None  # set from `start` until `stop`
        self._thread = ThreadPoolExecutor(1, "provider")
        self._pending: Future[Supply] | None = None
        self._wake = reactor.bell(self._take_answer)
        self._timer: Timer | None = None

    @property
    def is_stalled(self) -> bool:
        """Whether it fails, hangs, or has for too long had fewer nodes than are wanted."""
        waited = time.monotonic() - min(self._asked_at, self._short_since)
        return bool(self.problem) or waited > self.config.seconds("spill_after")

    def start(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self.poll_in(0)

    def stop(self) -> Future[None]:
        self._ticket = None
        return self._thread.submit(self.provider.stop)

    def poll_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._reactor.after(min(seconds, self._interval_seconds), self._poll)

    def _poll(self) -> None:
        if self._ticket is None:
            return
        self.poll_in(self._interval_seconds)
        if self._pending is None:
            demand = self._find_demand(self)
            self.wanted, self._asked_at = demand.nodes, time.monotonic()
            self._short_since = min(self._short_since, self._asked_at) if self.wanted else math.inf
            self._pending = self._thread.submit(self._ask, self._ticket, demand)
            self._pending.add_done_callback(lambda _: self._wake())

    def _ask(self, ticket: Ticket, demand: Demand) -> Supply:
        """Runs on the thread. Each new allocation may have nodes that the topology lacked."""
        supply = self.provider.poll(ticket, demand)
        if self.topology is None or supply.ends.keys() - self._mapped:
            try:
                self.topology = self.provider.find_topology()
            except HeadraceError as error:  # jobs can run without it
                if (tries := self._topology_tries + 1) < _TOPOLOGY_TRIES:
                    self._topology_tries = tries
                    return supply
                log.warning("provider %s: no topology: %s", self.name or UNNAMED, error)
                self.topology = self.topology or {}
            self._mapped, self._topology_tries = set(supply.ends), 0
        return supply

    def _take_answer(self) -> None:
        pending, self._pending, self._asked_at = self._pending, None, math.inf
        assert pending
        supply, previous = None, self.problem
        try:
            self.supply = supply = pending.result()
        except Exception as error:
            self.problem = str(error) if isinstance(error, HeadraceError) else repr(error)
        else:
            self.problem = supply.problem
            self.retired &= supply.ends.keys()
        if self.problem and self.problem != previous:
            self.failure = time.time(), self.problem
            log.warning("provider %s: %s", self.name or UNNAMED, self.problem)
        self._on_answer(self, supply)
