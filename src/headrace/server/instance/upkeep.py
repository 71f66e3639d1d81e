"""Looks after the instance's files, which a user or a cleaner of /tmp may remove at any time.

Once a second it makes anew whatever clients need to find the manager. If the database is no longer
at its path, the path may soon be another instance's, so the manager leaves and touches nothing.
"""

import logging
import os

from headrace.errors import StateError
from headrace.server.cluster.agents import Agents
from headrace.server.engine import Engine
from headrace.server.instance.ownership import Ownership
from headrace.server.instance.phases import Phase, Phases
from headrace.server.rpc.calls import Calls
from headrace.server.rpc.clients import Listener
from headrace.system.reactor import Reactor

_SECONDS = 1.0

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self,
        reactor: Reactor,
        ownership: Ownership,
        engine: Engine,
        phases: Phases,
        calls: Calls,
        listener: Listener,
        agents: Agents,
    ) -> None:
        self._reactor = reactor
        self._ownership = ownership
        self._engine = engine
        self._phases = phases
        self._calls = calls
        self._listener = listener
        self._agents = agents
        reactor.after(_SECONDS, self._look)

    def _look(self) -> None:
        self._reactor.after(_SECONDS, self._look)
        if self._ownership.is_displaced():
            self._phases.abandon()
            return
        if not self._calls.busy:  # a purge needs its space until it is done
            self._engine.reserve.refill()
        if self._phases.phase is not Phase.STARTING:
            try:
                self._restore_files()
            except (OSError, StateError) as error:
                log.error("cannot restore the manager's files: %s", error)

    def _restore_files(self) -> None:
        if self._engine.database.notice_removed_wal():
            log.warning("the database's WAL was removed, so commits are slower until a restart")
        self._ownership.restore_files()
        doorway, agents = self._listener.doorway, self._agents
        for path, bind in (
            (agents.socket_path, agents.bind),
            (doorway.socket_path, doorway.bind_again),
        ):
            if not os.path.exists(path):
                log.warning("%s was removed, and is made anew", path)
                bind()
