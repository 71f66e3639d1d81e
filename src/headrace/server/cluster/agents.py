"""The manager's links to its agents.

Each turn, `receive` feeds greetings and reports to the core. After the commit, `send_orders`
acknowledges those reports and sends the step's orders. An agent keeps a report until it is
acknowledged, so none is lost. `check_silence` gives up on agents that have stopped talking.
"""

import logging
import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain, count

import msgspec
import zmq

from headrace.config.settings import Settings
from headrace.core.ledger import Node, Step
from headrace.core.nodes.agents import reading_ahead
from headrace.formats import duration, fastjson
from headrace.formats.allocation_id import JOINED, provider_of
from headrace.model.jobspec.parts import join_jobspec
from headrace.model.orders import Launch, Order, Output, Returned
from headrace.model.resources.rset import whole_node
from headrace.protocol.agent_messages import (
    AGENT_PROTOCOL,
    UNREADABLE,
    AtBarrier,
    Dismiss,
    Farewell,
    FilePiece,
    ForgetTemplates,
    FromAgent,
    FromManager,
    Greet,
    Hello,
    InputTaken,
    Instruction,
    Orders,
    PastBarrier,
    Relayed,
    Reports,
    Run,
    Welcome,
)
from headrace.protocol.channel import Channel
from headrace.server.cluster.exchange import Exchange
from headrace.server.cluster.faulty_reports import FaultyReports, UnusableAgentError
from headrace.server.cluster.slurm_variables import variables_for
from headrace.server.engine import Engine
from headrace.server.rpc.clients import Listener
from headrace.store.checksums import DAMAGE, DamageError
from headrace.system.reactor import Reactor, Timer

_HEARTBEATS_BEFORE_LOST = 6
_REPORTS_PER_STEP = 500  # a longer step keeps clients waiting, and outgrows the CPU's caches
_COUNTED = frozenset((Output, Returned))
_STRANGER_SECONDS = 30.0
_TEMPLATES_PER_AGENT = 256

log = logging.getLogger(__name__)


class AgentLink:
    def __init__(
        self, peer: bytes, hello: Hello, rank: int, incarnation: str, received: int
    ) -> None:
        self.peer = peer
        self.rank = rank
        self.leaving = False
        self.hello = hello
        self.incarnation = incarnation  # its own, or a dead agent's whose spool it replays
        self.received = received
        self.acknowledged: int | None = None  # None until it has been welcomed
        self.templates: set[int] = set()
        self.input_taken: dict[str, int] = {}  # by sender, for those that are waiting

    @property
    def takes_orders(self) -> bool:
        return self.incarnation == self.hello.incarnation


class Agents:
    def __init__(
        self,
        reactor: Reactor,
        engine: Engine,
        settings: Settings,
        endpoint: str,
        listener: Listener,
        on_disconnect: Callable[[], None],
        on_stranger: Callable[[], None],
    ) -> None:
        """A stranger is an agent from an allocation that no provider has reported yet."""
        self._reactor = reactor
        self._engine = engine
        self._settings = settings
        self._listener = listener
        self._exchange = Exchange(self._pass_barrier)
        self._faulty = FaultyReports()
        self.groups: set[str] | None = None  # the provider's allocations, if there is a provider
        self.retired: set[str] = set()  # members that are not to come back
        self._on_stranger = on_stranger
        self._strangers: dict[bytes, tuple[Hello, float]] = {}  # from allocations not yet known
        self._config = settings.config.node
        self._lost_after = settings.config.node.lost_after_seconds
        self.heartbeat_seconds = self._lost_after / _HEARTBEATS_BEFORE_LOST
        self.links: dict[int, AgentLink] = {}  # by rank
        self._by_peer: dict[bytes, AgentLink] = {}
        self._silent_checks: dict[int, int] = {}
        self._reports_left = 0
        self._to_answer: dict[int, AgentLink] = {}
        self._to_greet: set[bytes] = set()  # peers that are ignored until the back-off is over
        self._greeting: Timer | None = None
        self.dirty: set[int] = set()  # jobs whose waiters must be woken, though no event came
        self.outdated: set[int] = set()  # ranks whose local agents are of another version
        self.printed: set[int] = set()
        self.file_pieces: dict[str, FilePiece | None] = {}  # by token, for those that are waiting
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(FromAgent).decode
        self.channel = Channel(reactor, zmq.ROUTER, lambda up: None if up else on_disconnect())
        self.socket_path = endpoint.removeprefix("ipc://")
        self.bind()

    def bind(self) -> None:
        """Call it again if the socket was removed. Links that exist stay."""
        self.channel.socket.bind("ipc://" + self.socket_path)
        os.chmod(self.socket_path, 0o600)

    def receive(self) -> None:
        self._reports_left = _REPORTS_PER_STEP
        for peer, data in self.channel.receive(256):
            if self._greeting:
                self._to_greet.add(peer)
                continue
            try:
                message = self._decode(data)
            except UNREADABLE as error:
                self._send(
                    Dismiss(f"the manager cannot read its messages ({error})", "refused"), peer
                )
                continue
            if isinstance(message, Hello):
                self._greeted(peer, message)
            elif isinstance(message, Relayed):
                self._listener.relayed(peer, message, partial(self._send, peer=peer))
            elif link := self._by_peer.get(peer):
                self._heard(link, message)
            else:
                self._send(Greet(), peer)
            if self._reports_left <= 0:
                break
        self._exchange.tidy(self._engine.core)

    @property
    def strangers_groups(self) -> set[str]:
        return {hello.group for hello, _ in self._strangers.values()}

    def greet_strangers(self) -> None:
        """Admits or dismisses the strangers. Call it when `groups` is up to date."""
        strangers, self._strangers = self._strangers, {}
        for peer, (hello, since) in strangers.items():
            if hello.group in (self.groups or ()):
                self._greeted(peer, hello)
            elif time.monotonic() - since > _STRANGER_SECONDS:
                self._send(Dismiss("its allocation is not one of the instance's", "refused"), peer)
            else:
                self._strangers[peer] = hello, since

    def send_orders(self, step: Step) -> None:
        """Call only once the step is committed."""
        by_rank: dict[int, list[Order]] = {rank: [] for rank in self._to_answer}
        self._to_answer.clear()
        for rank, order in step.orders:
            by_rank.setdefault(rank, []).append(order)
        for rank, orders in by_rank.items():
            if link := self.links.get(rank):
                self._answer(link, orders if link.takes_orders else [])

    def instruct(self, link: AgentLink, instruction: Instruction) -> None:
        self._send(Orders(link.acknowledged or 0, [instruction]), link.peer)

    def wake_after(self, seconds: float, job_id: int) -> Timer:
        """For a request that waits on an agent, and must not wait for ever."""
        return self._reactor.after(seconds, lambda: self.dirty.add(job_id))

    def check_silence(self) -> None:
        """Call once a heartbeat. It counts calls, so that a stall of ours loses no agent."""
        for rank in list(self._engine.core.nodes.known):
            self._silent_checks[rank] = checks = self._silent_checks.get(rank, 0) + 1
            if checks > _HEARTBEATS_BEFORE_LOST:
                self.drop(rank)
                silence = duration.encode(self._lost_after)
                self._engine.core.nodes.lost(rank, f"its agent was silent for {silence}")

    def drop(self, rank: int) -> None:
        if link := self.links.pop(rank, None):
            del self._by_peer[link.peer]
            self._listener.relay_gone(link.peer)
        self._engine.core.nodes.disconnected(rank)

    def dismiss(self, rank: int, reason: str) -> None:
        if link := self.links.get(rank):
            self._send(Dismiss(reason), link.peer)
        self.drop(rank)

    def dismiss_all(self, reason: str) -> None:
        for link in self.links.values():
            self._send(Dismiss(reason), link.peer)
        for peer in self._strangers:
            self._send(Dismiss(reason), peer)

    def start_over(self) -> None:
        """After a failed commit, every agent must say hello again and repeat its reports."""
        self._to_greet.update(self._by_peer)
        for collection in (self.links, self._by_peer, self._to_answer, self._silent_checks):
            collection.clear()
        if self._greeting:
            self._greeting.cancel()
        self._greeting = self._reactor.after(self._engine.backoff_seconds, self._greet_again)

    def _greet_again(self) -> None:
        self._greeting = None
        while self._to_greet:
            self._send(Greet(), self._to_greet.pop())

    def _send(self, message: FromManager, peer: bytes) -> None:
        self.channel.send(self._encode(message), peer)

    def _heard(self, link: AgentLink, message: FromAgent) -> None:
        if isinstance(message, Reports):
            self._reported(link, message)
        elif isinstance(message, AtBarrier):
            self._exchange.arrived(self._engine.core, link.rank, message)
        elif isinstance(message, Farewell):
            link.leaving, self._to_answer[link.rank] = True, link
            self._engine.core.nodes.disconnected(link.rank)
        elif isinstance(message, InputTaken) and message.sender in link.input_taken:
            link.input_taken[message.sender] = message.number
            self.dirty.add(message.job)
        elif isinstance(message, FilePiece) and message.token in self.file_pieces:
            self.file_pieces[message.token] = message
            self.dirty.add(message.job)

    def _pass_barrier(self, rank: int, message: PastBarrier) -> None:
        if link := self.links.get(rank):
            self.instruct(link, message)

    def _greeted(self, peer: bytes, hello: Hello) -> None:
        core = self._engine.core
        if hello.protocol != AGENT_PROTOCOL and not hello.member:
            self.outdated.add(hello.rank)  # a dismissal would make it discard its spool
            return
        if (
            hello.member
            and hello.group
            and self.groups is not None
            and hello.group not in self.groups
            and provider_of(hello.group) != JOINED
        ):
            _, since = self._strangers.get(peer, (hello, time.monotonic()))
            self._strangers[peer] = hello, since
            self._on_stranger()
            return
        rank = _rank_for(hello, core.nodes.known, self._settings.local_agents)
        known = core.nodes.known.get(rank)
        on_record = known.incarnation if known else ""
        if refusal := self._refusal(hello, on_record):
            log.warning("dismissing the agent on %s: %s", hello.host, refusal.reason)
            self._send(refusal, peer)
            return
        self.drop(rank)
        incarnation = on_record if hello.predecessor == on_record else hello.incarnation
        received = self._engine.store.reports_committed(rank, incarnation)
        link = AgentLink(peer, hello, rank, incarnation, received)
        self.links[rank] = self._by_peer[peer] = self._to_answer[rank] = link
        self._silent_checks[rank] = 0
        if link.takes_orders:
            whole = whole_node(rank, hello.host, hello.ncores, hello.ngpus, hello.memory)
            origin = hello.member, hello.group, hello.address
            hardware = hello.numa, hello.gpus
            core.nodes.connected(Node(whole, incarnation, hello.sockets, *origin, *hardware))
            self.dirty.update(job.id for job in core.nodes.jobs_on(rank))

    def _refusal(self, hello: Hello, on_record: str) -> Dismiss | None:
        if hello.protocol != AGENT_PROTOCOL:
            reason = f"it speaks protocol {hello.protocol}, and the manager {AGENT_PROTOCOL}"
            return Dismiss(reason, "refused")
        if not (hello.member or 0 <= hello.rank < self._settings.local_agents):
            return Dismiss("its node is no longer part of the instance")
        if hello.member in self.retired:
            return Dismiss("the instance has shrunk")
        if hello.welcomed and hello.incarnation != on_record:
            return Dismiss("its node was given up for lost", "rejoin")
        return None

    def _reported(self, link: AgentLink, message: Reports) -> None:
        rank, engine = link.rank, self._engine
        self._silent_checks[rank] = 0
        fresh = message.reports[max(0, link.received + 1 - message.first) :]
        if not fresh:
            return
        self._reports_left -= len(fresh)
        first = message.first + len(message.reports) - len(fresh)
        for index, exits in reading_ahead(fresh):
            key, report = (link.incarnation, first + index), fresh[index]
            try:
                is_live = self._faulty.feed(engine.core, rank, key, report, exits)
            except UnusableAgentError as error:
                self._send(Dismiss(str(error), "rejoin"), link.peer)
                self.drop(rank)
                engine.core.nodes.lost(rank, str(error))
                return
            if is_live and isinstance(report, Output):
                engine.output.add(report)
                self.printed.add(report.job)
        link.received = message.first + len(message.reports) - 1
        # Store the count only for reports that do harm if repeated after a restart: output would
        # be doubled, and an old `Returned` would take back jobs that were prefetched later.
        if not _COUNTED.isdisjoint(map(type, fresh)):
            engine.store.set_reports_committed(rank, link.incarnation, link.received)
        self._to_answer[rank] = link

    def _answer(self, link: AgentLink, orders: list[Order]) -> None:
        if link.acknowledged is None:
            welcome = Welcome(
                link.incarnation,
                link.received,
                self.heartbeat_seconds,
                self._config,
                link.rank,
                os.geteuid(),
                self._settings.multi_user,
                link.hello.number,
            )
            self._send(welcome, link.peer)
        link.acknowledged = link.received
        instructions: list[Instruction] = []
        if len(link.templates) > _TEMPLATES_PER_AGENT:
            link.templates.clear()
            instructions.append(ForgetTemplates())
        launched = [order.job for order in orders if isinstance(order, Launch)]
        commands = self._engine.store.jobspecs.commands(launched) if len(launched) > 2 else {}
        for order in orders:
            if not isinstance(order, Launch):
                instructions.append(order)
                continue
            try:
                instructions.append(self._run(link, order, commands.get(order.job)))
            except DamageError as error:
                self._reactor.after(0, partial(self._fail_damaged, order.job, str(error)))
        if link.leaving:
            link.leaving = False
            instructions.append(Farewell())
        self._send(Orders(link.received, instructions), link.peer)

    def _run(
        self, link: AgentLink, launch: Launch, command: tuple[bytes, int | None] | None
    ) -> Run:
        jobspecs, jobspec = self._engine.store.jobspecs, None
        if launch.template not in link.templates:
            shared = jobspecs.parts(launch.job)._replace(copy=None, params=None)
            jobspec = fastjson.dumps(join_jobspec(shared))
        run = Run(launch, *(command or jobspecs.command(launch.job)), jobspec)
        job = self._engine.core.jobs.get(launch.job)
        if job and job.template.slurm:
            run.slurm = variables_for(self._engine, launch, link.rank, job)
        link.templates.add(launch.template)
        return run

    def _fail_damaged(self, job_id: int, cause: str) -> None:
        """Its launch was not sent. A prefetched job comes back, to fail when its turn comes."""
        core = self._engine.core
        core.recall([job_id])
        if (job := core.jobs.get(job_id)) and job.running and not job.fatal:
            log.error("job %d is damaged: %s", job.id, cause)
            note = f"{cause}; submit the job again"
            core.controls.raise_exception(job, DAMAGE, 0, note, os.geteuid())


def _rank_for(hello: Hello, known: Mapping[int, Node], local_agents: int) -> int:
    """The rank that it has had, else the one that it asks for, else the lowest that is free."""
    if not hello.member:
        return hello.rank
    had = (rank for rank, node in known.items() if node.member == hello.member)
    free = (r for r in chain([hello.rank], count()) if r >= local_agents and r not in known)
    return next(chain(had, free))
