"""Polls one provider on a thread of its own, so a hung one holds up neither the loop nor another.

The callbacks run in the loop's thread: `find_demand` before each poll, and `on_answer` after it.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from headrace.errors import HeadraceError
from headrace.protocol.ticket import Ticket
from headrace.providers.provider import Demand, Provider, Supply
from headrace.system.reactor import Reactor, Timer

log = logging.getLogger(__name__)


class Poller:
    def __init__(
        self,
        reactor: Reactor,
        provider: Provider,
        interval_seconds: float,
        find_demand: Callable[["Poller"], Demand],
        on_answer: Callable[["Poller", Supply | None], None],  # None if the poll failed
    ) -> None:
        self._reactor = reactor
        self.provider = provider
        self._interval_seconds = interval_seconds
        self._find_demand = find_demand
        self._on_answer = on_answer
        self.supply: Supply | None = None  # from the latest poll that succeeded
        self.problem: str | None = None
        self.retired: set[str] = set()  # as in `Demand`
        self._ticket: Ticket | None = None  # set from `start` until `stop`
        self._thread = ThreadPoolExecutor(1, "provider")
        self._pending: Future[Supply] | None = None
        self._wake = reactor.bell(self._take_answer)
        self._timer: Timer | None = None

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
            self._pending = self._thread.submit(self.provider.poll, self._ticket, demand)
            self._pending.add_done_callback(lambda _: self._wake())

    def _take_answer(self) -> None:
        pending, self._pending = self._pending, None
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
            log.warning("provider: %s", self.problem)
        self._on_answer(self, supply)
