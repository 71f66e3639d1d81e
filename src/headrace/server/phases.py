"""The life of the instance itself: waiting for agents, running, and leaving."""

import contextlib
import logging
import os
import time
from collections.abc import Callable
from enum import StrEnum

from headrace.errors import UnreachableError
from headrace.providers.local import LocalProvider
from headrace.server.agents import Agents
from headrace.server.clients import Listener
from headrace.server.engine import Engine
from headrace.server.ownership import TOUCH_SECONDS, Ownership
from headrace.system.daemon import is_alive
from headrace.system.reactor import Reactor, Timer

_KNOWN_AGENTS_SECONDS = 5.0  # how long to wait for agents whose nodes are on record
_NEW_AGENTS_SECONDS = 60.0
_DORMANT_SECONDS = 1.0
_DISMISSAL_SECONDS = 5.0
_POLL_SECONDS = 0.02

log = logging.getLogger(__name__)


class Phase(StrEnum):
    DORMANT = "dormant"  # shut down, and up only to answer questions
    STARTING = "starting"
    RUNNING = "running"
    CLOSING = "closing"  # running jobs are being ended
    LEAVING = "leaving"  # agents are being sent away
    GONE = "gone"


class Phases:
    def __init__(
        self,
        reactor: Reactor,
        ownership: Ownership,
        engine: Engine,
        agents: Agents,
        listener: Listener,
        on_change: Callable[[], None],
    ) -> None:
        self._reactor = reactor
        self._ownership = ownership
        self._settings = ownership.settings
        self._engine = engine
        self._agents = agents
        self._listener = listener
        self._on_change = on_change
        self._provider = LocalProvider(ownership.state, ownership.settings, ownership.runtime_dir)
        self._ranks = range(self._settings.size)
        self.phase = Phase.DORMANT
        self.ended = "shutdown"
        self._since = self._idle_since = self._touched = time.monotonic()
        self._connections_seen = 0
        self._tick: Timer | None = None

    def begin(self) -> None:
        ownership = self._ownership
        if ownership.reason == "shutdown":
            # Start no job before the request that follows, and do not count on its coming.
            self._engine.scheduling_holds += 1
            self._reactor.after(_KNOWN_AGENTS_SECONDS + _DISMISSAL_SECONDS, self.shut_down)
        if ownership.was_shut_down and ownership.reason != "start":
            ownership.record("shutdown")
            self._enter(Phase.DORMANT)
        else:
            self.resume()
        self._heartbeat()

    def resume(self) -> None:
        if self.phase is Phase.DORMANT:
            self._ownership.record(None)
            self._enter(Phase.STARTING)

    def shut_down(self) -> None:
        if self.phase in (Phase.DORMANT, Phase.STARTING, Phase.RUNNING):
            self._enter(Phase.CLOSING)

    def check_soon(self) -> None:
        """An agent's connection broke. Its lock may outlast that by a moment."""
        for seconds in (0, 0.05, 0.6):
            self._reactor.after(seconds, self._mind_agents)

    def _enter(self, phase: Phase) -> None:
        self.phase, self._since = phase, time.monotonic()
        self._engine.scheduling = phase is Phase.RUNNING
        self._on_change()
        self._check_in(0)

    def _check_in(self, seconds: float) -> None:
        if self._tick:
            self._tick.cancel()
        self._tick = self._reactor.after(seconds, self._check)

    def _check(self) -> None:
        steady = self.phase in (Phase.RUNNING, Phase.DORMANT)
        self._check_in(min(self._idle_limit() / 4, 5.0) if steady else _POLL_SECONDS)
        self._mind_agents()
        if steady:
            self._check_whether_needed()
        elif self.phase is Phase.STARTING:
            self._check_started()
        elif self.phase is Phase.CLOSING:
            self._check_closed()
        elif self.phase is Phase.LEAVING:
            self._check_left()

    def _heartbeat(self) -> None:
        self._reactor.after(self._agents.heartbeat_seconds, self._heartbeat)
        if self.phase in (Phase.RUNNING, Phase.CLOSING):
            self._agents.check_silence()

    def _mind_agents(self) -> None:
        """Replaces agents that died. The successor's greeting writes off what they ran."""
        core = self._engine.core
        for rank in self._ranks:
            wanted = self.phase in (Phase.STARTING, Phase.RUNNING) or (
                self.phase is Phase.CLOSING and (core.jobs_on(rank) or core.standby.jobs)
            )
            if wanted and not self._provider.is_running(rank):
                self._agents.drop(rank)
                self._provider.ensure_running(rank)

    def _check_started(self) -> None:
        nodes = self._engine.core.nodes
        waited = time.monotonic() - self._since
        known = nodes.known.keys() >= set(self._ranks)
        if nodes.up >= set(self._ranks) or (known and waited > _KNOWN_AGENTS_SECONDS):
            self._remove_surplus_nodes()
            self._enter(Phase.RUNNING)
        elif waited > _NEW_AGENTS_SECONDS + len(self._ranks):
            for rank in self._ranks:
                self._provider.stop(rank)
            raise UnreachableError(f"an agent did not start; see {self._ownership.state.log}")

    def _check_closed(self) -> None:
        core = self._engine.core
        self._remove_surplus_nodes()
        running = {job.id: job for rank in self._ranks for job in core.jobs_on(rank)}
        for job in () if core.standby.jobs else running.values():  # or the next would start
            core.controls.end_for_shutdown(job, os.geteuid())
        if not running and not core.standby.jobs:
            self._enter(Phase.LEAVING)

    def _check_left(self) -> None:
        self._agents.dismiss_all("the instance is stopping")
        staying = [rank for rank in self._ranks if self._provider.is_running(rank)]
        for rank in staying:
            if rank not in self._agents.links:
                self._provider.stop(rank)
        if not staying or time.monotonic() - self._since > _DISMISSAL_SECONDS:
            for rank in staying:
                self._provider.stop(rank)
            self._enter(Phase.GONE)

    def _remove_surplus_nodes(self) -> None:
        nodes = self._engine.core.nodes
        for rank in nodes.known.keys() - set(self._ranks):
            self._provider.stop(rank)
            nodes.remove(rank)

    def _idle_limit(self) -> float:
        if self.phase is Phase.DORMANT:
            return _DORMANT_SECONDS
        return self._settings.config.manager.leave_after_seconds

    def _check_whether_needed(self) -> None:
        now, state, listener = time.monotonic(), self._ownership.state, self._listener
        if now - self._touched > TOUCH_SECONDS:
            self._touched = now
            with contextlib.suppress(OSError):
                state.touch_owner()
        parent = self._settings.parent_pid
        has_parent = parent is not None and is_alive(parent)
        if (self._settings.temporary and not has_parent) or not os.path.exists(state.database):
            log.warning("shutting down, since the starting process or the state is gone")
            self.shut_down()
            return
        detached = self._ownership.reason == "start" and parent is None
        kept = self.phase is Phase.RUNNING and (self._engine.core.jobs or has_parent or detached)
        if kept or listener.clients or listener.connections_made != self._connections_seen:
            self._idle_since, self._connections_seen = now, listener.connections_made
        elif now - self._idle_since > self._idle_limit():
            self.ended = "idle" if self.phase is Phase.RUNNING else "shutdown"
            self._enter(Phase.LEAVING)
