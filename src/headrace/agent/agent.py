"""The agent's loop.

It first cleans up after a predecessor that died. Then each turn handles ready descriptors and
timers, obeys new orders, reaps children, and sends reports.
It outlives its manager: tasks go on, time limits still fire, and reports wait in the spool.
Suspended tasks go on too, after a while.
"""

import gc
import logging
import math
import os
import signal
import time

from headrace.agent.launch.strays import kill_leftovers
from headrace.agent.launch.tmpdirs import remove_trees_of
from headrace.agent.link.connection import Link
from headrace.agent.node import Node
from headrace.agent.supervisor import Supervisor
from headrace.config.settings import PARENT_GROUP
from headrace.protocol.agent_messages import (
    EXIT_REFUSED,
    EXIT_REJOIN,
    Farewell,
    Instruction,
)
from headrace.system.files import has_left
from headrace.system.reactor import Reactor

_ALONE_SECONDS = 600.0  # with no manager and nothing running, the agent leaves after this long
_CHECK_SECONDS = 5.0
_FAREWELL_SECONDS = 2.0
_EXIT_STATUSES = {"done": 0, "rejoin": EXIT_REJOIN, "refused": EXIT_REFUSED}

log = logging.getLogger(__name__)


class Agent:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._spool_fd = os.open(node.spool_dir, os.O_PATH)
        self._reactor = reactor = Reactor()
        self._link = Link(reactor, node)
        self._supervisor = Supervisor(reactor, self._link, node)
        self._leaving = self._farewell_confirmed = self._farewell_timed_out = False
        # SIGCHLD serves on every kernel, and a subreaper needs it for orphans in any case.
        reactor.on_signals((signal.SIGCHLD, signal.SIGTERM, signal.SIGINT), self._on_signal)

    def run(self) -> int:
        """Returns the exit status, which tells a watchdog whether to start another."""
        link = self._link
        if predecessor := link.identity.predecessor:
            self._node.cgroups.thaw_all_of(predecessor)
            kill_leftovers(predecessor)
            remove_trees_of(predecessor)
            self._node.cgroups.remove_all_of(predecessor)
        link.connect()
        self._check_alone()
        # Collect seldom: what exists now lives for good, and later objects make few cycles.
        gc.freeze()
        gc.set_threshold(10_000)
        while not (self._leaving and self._supervisor.idle and self._may_exit()):
            self._turn()
        self._supervisor.close()
        if not self._spool_has_left():  # or its path may be another instance's by now
            link.close()
        if link.dismissed:
            return _EXIT_STATUSES[link.dismissed.outcome]
        # A nested instance needs all its job's nodes until it dismisses them, so ask for a restart.
        return EXIT_REJOIN if self._node.member and self._node.group == PARENT_GROUP else 0

    def _turn(self) -> None:
        reactor, link, supervisor = self._reactor, self._link, self._supervisor
        reactor.dispatch(reactor.wait(0 if link.channel.readable() else math.inf))
        if link.channel.readable():
            link.receive(self._obey)
            if link.dismissed:
                self._leave("dismissed")
        supervisor.catch_up()
        link.flush()
        supervisor.pause_output(link.congested)

    def _may_exit(self) -> bool:
        """Wait for the manager to confirm our farewell: a launch sent before that would be lost."""
        link = self._link
        done = self._farewell_confirmed and link.outbox.delivered
        return bool(done or self._farewell_timed_out or link.dismissed or link.alone_since)

    def _obey(self, instruction: Instruction) -> None:
        self._farewell_confirmed |= isinstance(instruction, Farewell)
        self._supervisor.obey(instruction)

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            self._supervisor.want_sweep()
        else:
            self._leave(f"it received {signal.Signals(number).name}", self._node.in_allocation)

    def _check_alone(self) -> None:
        self._reactor.after(_CHECK_SECONDS, self._check_alone)
        since = self._link.alone_since
        if since is None:
            return
        if time.monotonic() - since > self._node.config.lost_after_seconds:
            self._supervisor.resume_all()  # nobody else could; a new manager suspends them again
        if self._spool_has_left():
            self._leave("its state directory is gone")
        elif self._supervisor.idle and time.monotonic() - since > _ALONE_SECONDS:
            self._leave("no manager came")

    def _spool_has_left(self) -> bool:
        return has_left(self._node.spool_dir, self._spool_fd)

    def _leave(self, reason: str, with_allocation: bool = False) -> None:
        if self._leaving:
            if self._link.dismissed:  # its jobs may run elsewhere by now, so their grace is over
                self._supervisor.stop_all(reason)
            return
        self._leaving = True
        log.info("leaving: %s", reason)
        self._link.send(Farewell())
        self._reactor.after(_FAREWELL_SECONDS, lambda: setattr(self, "_farewell_timed_out", True))
        self._supervisor.stop_all(reason, with_allocation)
