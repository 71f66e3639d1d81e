"""The manager's loop. Each turn runs in this order:

1. take in what clients, agents and timers have for us, and run the handlers that write;
2. end the core's step and commit it, with one sync;
3. send the step's orders and replies, and wake the requests that wait for its news;
4. run the handlers that only read.

So nothing is acknowledged, launched or shown before the commit that records it.
"""

import gc
import logging
import os
import shlex
import signal
import time
from collections.abc import Callable
from functools import partial

import headrace.server.handlers  # noqa: F401 (registers them)
from headrace.core.ledger import Step
from headrace.errors import HeadraceError, UnreachableError
from headrace.protocol.agent_messages import agents_endpoint
from headrace.providers.choice import choose_providers
from headrace.server.cluster.agents import Agents
from headrace.server.cluster.fleet import Fleet
from headrace.server.engine import Engine
from headrace.server.instance.backup import take_over_backup
from headrace.server.instance.history import HistoryPolicy
from headrace.server.instance.ownership import Ownership
from headrace.server.instance.phases import DISPLACED, Phase, Phases
from headrace.server.instance.upkeep import Upkeep
from headrace.server.rpc.calls import (
    ANY_EVENT,
    NO_ACTIVE_JOB,
    NODES_CHANGE,
    PHASE_CHANGE,
    PREFETCH_CHANGE,
    Calls,
)
from headrace.server.rpc.clients import Listener
from headrace.server.rpc.context import HANDLERS, Context
from headrace.server.rpc.preconditions import cannot_write, prepare
from headrace.server.rpc.readers import Readers
from headrace.server.rpc.watches import Watches
from headrace.store.database import Database, is_damage, may_lack_space
from headrace.store.listing import rows_by_id
from headrace.system.reactor import Reactor
from headrace.system.statedir import socket_path

log = logging.getLogger(__name__)


class Manager:
    def __init__(self, ownership: Ownership, announce: Callable[..., None]) -> None:
        self._announce: Callable[..., None] | None = announce
        self._writers_waited = False
        self._reactor = reactor = Reactor()
        self._engine = engine = Engine(
            Database(ownership.state.database, marked=True),
            ownership.settings,
            reactor.bell(lambda: None),
        )
        by_hand = ownership.reason == "start"
        # This may refuse, so it comes before anything is saved.
        providers = choose_providers(ownership.state, ownership.settings, by_hand)
        ownership.claim()
        runtime_dir = ownership.runtime_dir
        settings, endpoint = ownership.settings, agents_endpoint(runtime_dir)
        self._calls = calls = Calls(HANDLERS, partial(prepare, engine))
        self._listener = listener = Listener(
            reactor, socket_path(runtime_dir), settings.multi_user, calls.accept
        )
        self._agents = agents = Agents(
            reactor, engine, settings, endpoint, listener, self._on_disconnect, self._on_stranger
        )
        fleet = Fleet(reactor, ownership, engine, agents, providers)
        self._phases = Phases(
            reactor, ownership, engine, agents, fleet, listener, self._on_phase_change
        )
        calls.context = self._context = Context(
            ownership=ownership,
            engine=engine,
            agents=self._agents,
            fleet=fleet,
            phases=self._phases,
            readers=Readers(reactor, ownership.state.database, calls.wake),
            watches=Watches(calls.wake),
            started_at=time.time(),
            awaiting_exit=[],
        )
        Upkeep(reactor, ownership, engine, self._phases, calls, listener, agents)
        HistoryPolicy(reactor, engine, ownership.settings.config.history)
        reactor.on_signals(
            (signal.SIGTERM, signal.SIGINT), lambda _: self._phases.shut_down(interrupted=True)
        )

    def run(self) -> None:
        gc.freeze()
        gc.disable()
        self._engine.load()
        self._context.fleet.prepare()
        take_over_backup(self._engine)
        self._phases.begin()
        while self._phases.phase is not Phase.GONE:
            self._turn()
            _collect_cycles()
        self._leave()

    def _turn(self) -> None:
        calls, agents = self._calls, self._agents
        busy = calls.busy or agents.channel.readable()
        ready = self._reactor.wait(0 if busy else self._engine.seconds_until_due())
        self._engine.begin()
        try:
            self._reactor.dispatch(ready)
            prefetched = len(self._engine.core.prefetched)
            agents.receive()
            # If prefetched jobs have started, let the writers wait one turn: a bulk request takes
            # so long that the agent would run out of jobs before it got more.
            started = len(self._engine.core.prefetched) < prefetched
            self._writers_waited = started and not self._writers_waited
            if calls.has_writers and not self._writers_waited:
                # A request can overtake the news of a death, and its job would go to that agent.
                self._phases.replace_dead_agents()
                calls.run_writers()
            step = self._engine.commit()
        except UnreachableError:
            raise
        except Exception as error:
            self._recover(error)
        else:
            agents.send_orders(step)
            calls.committed()
            self._wake_waiters(step)
        calls.run_readers()
        if self._phases.phase is Phase.DORMANT:
            calls.refuse_waiting(self._cannot_wait())

    def _wake_waiters(self, step: Step) -> None:
        wake, agents = self._calls.wake, self._agents
        for job_id in (*step.jobs, *agents.printed, *agents.dirty):
            wake(job_id)
        for job_id, _ in step.sched_events:
            wake(job_id)
        for dag_id in step.dags:
            wake(("dag", dag_id))
        if step.posted or step.sent_message:
            wake(ANY_EVENT)
        if step.nodes or step.metadata or step.posted:
            wake(NODES_CHANGE)
        if step.prefetch:
            wake(PREFETCH_CHANGE)
        if not self._engine.core.jobs:
            wake(NO_ACTIVE_JOB)
        connection = self._engine.database.connection
        self._context.watches.notify(step, agents.printed, partial(rows_by_id, connection))
        agents.printed.clear()
        agents.dirty.clear()

    def _recover(self, error: Exception) -> None:
        """Memory is ahead of the disk. Refuse what was in this step, reload, and carry on."""
        if is_damage(error):
            raise error  # for the next manager to repair
        state = self._context.ownership.state
        reserve = self._engine.reserve
        was_spent = reserve.spent
        refusal: HeadraceError
        if may_lack_space(error):
            reserve.commit_failed = True
            if self._phases.phase in (Phase.CLOSING, Phase.LEAVING):
                reserve.spend_if_full()
            refusal = cannot_write(state.path, error)
            log.error("%s", refusal)
        else:
            refusal = HeadraceError(f"the manager failed at this ({error!r}); see {state.log}")
            log.exception("a step failed")
        self._calls.commit_failed(refusal)
        while self._context.awaiting_exit and reserve.spent == was_spent:
            message = f"{refusal}, and the shutdown will go on"
            self._context.awaiting_exit.pop().reply({"error": message, "kind": "StateError"})
        self._engine.reload()
        self._context.fleet.prepare()
        self._agents.start_over()

    def _on_disconnect(self) -> None:
        self._phases.check_soon()

    def _on_stranger(self) -> None:
        self._context.fleet.poll_now()

    def _on_phase_change(self) -> None:
        self._calls.wake(PHASE_CHANGE)
        if self._announce and self._phases.phase is not Phase.STARTING:
            self._listener.open()
            self._announce(uri=self._context.ownership.uri)
            self._announce = None

    def _cannot_wait(self) -> UnreachableError:
        state = self._context.ownership.state
        if self._phases.abandoned:
            return UnreachableError(f"the instance has stopped, since {state.path} {DISPLACED}")
        if awaited := self._context.fleet.describe_next_allocation():
            if self._context.ownership.settings.temporary:
                return UnreachableError("the instance has ended with its allocation")
            return UnreachableError(f"the instance is shut down; its jobs wait for {awaited}")
        start = f"headrace start --detach --state {shlex.quote(state.path)}"
        return UnreachableError(f"the instance is shut down; its pending jobs wait for `{start}`")

    def _leave(self) -> None:
        context = self._context
        context.readers.close()
        if context.ownership.is_displaced():
            # Closing would remove the WAL by its name, which may be another database's by now.
            self._engine.database.checkpoint("TRUNCATE")
        else:
            self._engine.database.close()
        self._engine.reserve.close(keep=not context.ownership.settings.nest)
        context.ownership.release(self._phases.ended)
        for client in context.awaiting_exit:
            client.reply({"pid": os.getpid()})
        if self._phases.ended == "shutdown":  # or else they ask again, of the next manager
            self._calls.refuse_waiting(self._cannot_wait())
        self._agents.channel.close(
            linger_ms=500 if context.fleet.ticket or self._phases.abandoned else 0
        )
        os._exit(0)  # freeing a long queue object by object would only take time


def _collect_cycles() -> None:
    """Between turns, when a step's events are gone, and seldom, since jobs form no cycles."""
    new_objects, young_collections, middle_collections = gc.get_count()
    if new_objects > 10_000:
        gc.collect(2 if middle_collections > 10_000 else 1 if young_collections > 5 else 0)
