"""The life of the instance itself.

It goes from STARTING (agents are awaited) to RUNNING, CLOSING, LEAVING and GONE. An idle instance
skips CLOSING, and one that was shut down begins as DORMANT. A timer calls `_check`, which moves on
when the phase's work is done. Jobs start only while the instance is RUNNING.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable
from enum import StrEnum

from headrace.core.job import Job
from headrace.errors import RefusedError, StateError, UnreachableError
from headrace.model.job.outcome import ALLOCATION_END
from headrace.model.orders import PREEMPT
from headrace.server.cluster.agents import Agents
from headrace.server.cluster.fleet import Fleet
from headrace.server.engine import Engine
from headrace.server.instance.ownership import Ownership
from headrace.server.instance.revival import Reviver
from headrace.server.rpc.clients import Listener
from headrace.system.daemon import is_alive
from headrace.system.reactor import Reactor, Timer
from headrace.system.statedir import TOUCH_SECONDS

DISPLACED = "was moved, replaced or deleted"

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
        fleet: Fleet,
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
        self._fleet = fleet
        self._local = fleet.local
        self._ranks = fleet.local_ranks
        self._reviver = Reviver(ownership.state)
        self._interrupted = self._hands_over = False
        self._fleet_stopped: Callable[[], bool] | None = None
        self.phase = Phase.DORMANT
        self.ended = "shutdown"
        self.abandoned = False
        self._since = self._idle_since = self._touched = time.monotonic()
        self._connections_seen = 0
        self._tick: Timer | None = None

    def begin(self) -> None:
        ownership = self._ownership
        if ownership.reason == "shutdown":
            # We were started only to be shut down. Start no job, and leave even if the
            # `Shutdown` request never comes.
            self._engine.scheduling_holds += 1
            self._reactor.after(_KNOWN_AGENTS_SECONDS + _DISMISSAL_SECONDS, self.shut_down)
        if ownership.is_over:
            self._write_off_everything()
        elif ownership.reason == "start":
            self._engine.core.nodes.forget_sample()
        if ownership.was_shut_down and ownership.reason != "start":
            ownership.record("shutdown")
            self._enter(Phase.DORMANT)
        else:
            self.resume()
        self._heartbeat()

    def resume(self) -> None:
        if self._ownership.is_over:
            raise RefusedError("the job that held this instance has ended, so it can only be read")
        if self.phase is Phase.DORMANT:
            self._fleet.begin()
            self._ownership.record(None)
            self._enter(Phase.STARTING)

    def shut_down(self, interrupted: bool = False) -> None:
        if self.phase in (Phase.DORMANT, Phase.STARTING, Phase.RUNNING):
            self._interrupted = interrupted
            resumes = self._fleet.lives_in_allocation and not self._settings.temporary
            if interrupted and resumes and self.phase is not Phase.DORMANT:
                self.ended = "idle"  # nobody meant to stop it, so commands go on working
            self._enter(Phase.CLOSING)

    @property
    def takes_nodes(self) -> bool:
        return self.phase in (Phase.STARTING, Phase.RUNNING) and self._fleet.takes_nodes

    def abandon(self) -> None:
        """Leaves a state that is no longer at its path, through which agents cannot be watched."""
        if not self.abandoned:
            log.warning("stopping, since the state %s", DISPLACED)
            self.abandoned, self._ranks = True, range(0)
            self._agents.dismiss_all(f"the state {DISPLACED}")
            for rank in list(self._agents.links):
                self._agents.drop(rank)
            self._engine.core.nodes.lose_all(f"the instance's state {DISPLACED}")
            self._enter(Phase.LEAVING)

    def check_soon(self) -> None:
        """Looks for a dead agent several times, since its lock may outlast its connection."""
        for seconds in (0, 0.05, 0.6):
            self._reactor.after(seconds, self.replace_dead_agents)

    def replace_dead_agents(self) -> None:
        """The jobs of a dead agent are failed when its successor says hello."""
        core = self._engine.core
        if self._ownership.is_displaced():
            self.abandon()
        for rank in self._ranks:
            if rank in self._agents.outdated:  # it leaves its spool for its successor to deliver
                self._agents.outdated.remove(rank)
                log.warning("replacing the agent of rank %d, which is of another version", rank)
                self._local.stop(rank)
            wanted = self.phase in (Phase.STARTING, Phase.RUNNING) or (
                self.phase is Phase.CLOSING and (core.nodes.jobs_on(rank) or core.prefetched)
            )
            if wanted and not self._local.is_running(rank):
                self._agents.drop(rank)
                self._local.ensure_running(rank)

    def _enter(self, phase: Phase) -> None:
        self.phase, self._since = phase, time.monotonic()
        self._engine.scheduling = phase is Phase.RUNNING
        if phase is Phase.GONE:
            self._reviver.stop()
        self._on_change()
        self._check_in(0)

    def _check_in(self, seconds: float) -> None:
        if self._tick:
            self._tick.cancel()
        self._tick = self._reactor.after(seconds, self._check)

    def _check(self) -> None:
        self.replace_dead_agents()
        steady = self.phase in (Phase.RUNNING, Phase.DORMANT)
        poll = max(_POLL_SECONDS, self._engine.backoff_seconds)
        self._check_in(min(self._idle_limit() / 4, 5.0) if steady else poll)
        if self._settings.multi_user and self.phase in (Phase.STARTING, Phase.RUNNING):
            self._reviver.ensure_running()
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

    def _check_started(self) -> None:
        fleet, nodes = self._fleet, self._engine.core.nodes
        waited, by_hand = time.monotonic() - self._since, self._ownership.reason == "start"
        known = nodes.known.keys() >= set(self._ranks) and not (fleet.providers and by_hand)
        failed = fleet.start_problem if by_hand else None
        if self._local.lacks_space and not known:
            failed = f"an agent cannot write to {self._ownership.state.path}: the disk is full"
        if not failed and (fleet.complete or (known and waited > _KNOWN_AGENTS_SECONDS)):
            fleet.remove_surplus_nodes()
            self._enter(Phase.RUNNING)
        elif failed or waited > _NEW_AGENTS_SECONDS + len(self._ranks):
            for rank in self._ranks:
                self._local.stop(rank)
            self._agents.dismiss_all("the instance could not start")
            fleet.stop()
            with contextlib.suppress(StateError):
                self._ownership.record("shutdown")
            unknown = f"an agent did not start; see {self._ownership.state.log}"
            raise UnreachableError(failed or fleet.problem or unknown)

    def _check_closed(self) -> None:
        core = self._engine.core
        self._fleet.remove_surplus_nodes()
        if core.prefetched:  # until they are recalled, ending a job would start the next
            return
        for job in (running := core.running_jobs()):
            core.controls.end_for_shutdown(job, os.geteuid(), self._cause_for(job))
        if not running:
            self._enter(Phase.LEAVING)

    def _cause_for(self, job: Job) -> tuple[str, str] | None:
        if 0 < job.current.limit.expiration < time.time() + 1 and not job.current.suspension:
            return "timeout", "resource allocation expired"
        if self._hands_over:
            return PREEMPT, "the instance was handed over to a batch job"
        lent = self._interrupted and self._fleet.providers
        return (ALLOCATION_END, "its allocation ended") if lent else None

    def _check_left(self) -> None:
        self._agents.dismiss_all("the instance is stopping")
        if self._fleet_stopped is None:
            self._fleet_stopped = self._fleet.stop()
            nodes = self._engine.core.nodes
            for rank in [rank for rank, node in nodes.known.items() if node.member]:
                if self._settings.nest:  # it never runs again, and its history needs its nodes
                    nodes.lost(rank, "the instance stopped")
                else:
                    nodes.remove(rank)
        waited = time.monotonic() - self._since
        staying = [rank for rank in self._ranks if self._local.is_running(rank)]
        for rank in staying:
            if rank not in self._agents.links or waited > _DISMISSAL_SECONDS:
                self._local.stop(rank)
        if (not staying or waited > _DISMISSAL_SECONDS) and (
            self._fleet_stopped() or waited > _NEW_AGENTS_SECONDS
        ):
            self._enter(Phase.GONE)

    def _write_off_everything(self) -> None:
        core, cause = self._engine.core, "the job that held the instance ended"
        core.begin(self._ownership.over_since())  # so that no usage is charged after that time
        core.cancel_everything(cause, os.geteuid())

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
        if state.is_asked_for():
            log.warning("handing the state over to a batch job")
            self._hands_over, self.ended = (
                True,
                "idle" if self.phase is Phase.RUNNING else "shutdown",
            )
            self.shut_down()
            return
        parent = self._settings.parent_pid
        has_parent = parent is not None and is_alive(parent)
        if has_parent and self._ownership.reason == "start" and self._fleet.between_allocations:
            log.warning("stopping, since the allocation has ended")  # salloc may leave us running
            self.shut_down(interrupted=True)
            return
        tied = self._settings.temporary or (self._settings.nest and self.phase is Phase.RUNNING)
        if tied and not has_parent:
            log.warning("shutting down, since the starting process is gone")
            self.shut_down()
            return
        # Guests cannot start a manager, so theirs stays even if it only replaced one that died.
        by_hand = self._ownership.reason == "start" or self._settings.multi_user
        detached = by_hand and parent is None
        has_work = self._engine.core.jobs and not self._fleet.between_allocations
        needed = self.phase is Phase.RUNNING and (has_work or has_parent or detached)
        if needed or listener.clients or listener.connections_made != self._connections_seen:
            self._idle_since, self._connections_seen = now, listener.connections_made
        elif now - self._idle_since > self._idle_limit():
            self.ended = "idle" if self.phase is Phase.RUNNING else "shutdown"
            self._enter(Phase.LEAVING)
