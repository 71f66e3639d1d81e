"""The scheduler as the manager sees it.

It is passive. It knows requests and grants, never job states, and it only proposes: the manager
records a grant before anything runs. A policy that raises stops new grants and nothing else.
"""

import json
import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from headrace.formats.tree import Tree
from headrace.model.resources.rset import ResourceSet, expiration_of
from headrace.model.resources.shape import Shape
from headrace.sched.fitting import Fit, fit
from headrace.sched.free import NOTHING, Claim, FreeResources, Place
from headrace.sched.interface import Answer, Deferral, Denial, Grant, NodeSpec, ResourceRequest
from headrace.sched.inventory import Inventory
from headrace.sched.plan import Plan
from headrace.sched.policies import Fcfs, SchedulingPolicy
from headrace.sched.pool import Pool, PoolNode, claim_of
from headrace.sched.prospects import Prospects
from headrace.sched.timeline import SOMEDAY, Hold

_MOST_ESTIMATED = 100  # requests of each queue
_ORDER = attrgetter("order")


class _Start(NamedTuple):
    request: ResourceRequest
    shape: int
    found: Fit
    scheduling: Tree | None


class Scheduler:
    def __init__(self, pools: Mapping[str, int]) -> None:
        self.inventory = Inventory(pools)
        self.prospects = Prospects()
        self.pool = Pool()
        self.plan = Plan(self.inventory, self.pool.free_sockets)
        self.loans = self.plan.loans
        self.awaited: dict[int, _Start] = {}  # started in the plan, and waiting for what is lent
        self._bookings: list[ResourceRequest] = []
        self.policy: SchedulingPolicy | None = None
        self.fault: str | None = "no policy is loaded"  # why scheduling is suspended
        self._requests: dict[int, ResourceRequest] = {}
        self._queues: dict[str, list[ResourceRequest]] = {}
        self._unchecked: list[ResourceRequest] = []  # not yet known to fit on the nodes up
        self._recheck_all = self.stirred = False
        self._estimates: dict[int, float] | None = None
        for name, units in pools.items():
            self.plan.room.resize(name, (units, 0, 0))

    def load(self, policy: SchedulingPolicy) -> None:
        self.policy, self.fault = policy, None
        for request_id in self._requests:
            self.plan.unreserve(request_id)
        self.stir()

    def hello(self, nodes: Iterable[NodeSpec], held: Iterable[Grant]) -> None:
        """Comes first: the nodes, all down as yet, and what is held on them."""
        for spec in nodes:
            self._define(spec)
        for grant in sorted(held, key=lambda grant: grant.resources.starttime):
            self.assume(grant)

    def node_known(self, spec: NodeSpec) -> None:
        """Its cores and GPUs may have changed only if nothing is held on it."""
        if self.inventory.specs.get(spec.whole.rank) != spec:
            self._define(spec)

    def set_up(self, rank: int, up: bool) -> None:
        """A node that is down gets no grants. What is held on it is freed in the usual way."""
        self.inventory.set_up(rank, up)
        for start in [start for start in self.awaited.values() if rank in start.found.claim]:
            self.cancel(start.request.id)
            self.alloc(start.request)
        self.plan.void()
        self._recheck_all = True
        self.stir()

    def node_gone(self, rank: int) -> None:
        self.set_up(rank, False)
        del self.pool.nodes[rank]
        self.plan.room.resize(rank, self.inventory.define(rank, None))

    def alloc(self, request: ResourceRequest) -> None:
        """Queues a request, to be answered by a later `schedule`."""
        for other in list(self.plan.timeline.reserved):
            if self._requests[other].order > request.order:
                self.plan.unreserve(other)
        insort(self._queue_of(request), request, key=_ORDER)
        self._requests[request.id] = request
        self._unchecked.append(request)
        self.stir()

    def cancel(self, request_id: int) -> None:
        if start := self.awaited.pop(request_id, None):
            self.plan.free(request_id, dict(start.found.claim), final=True)
        else:
            self.plan.unreserve(request_id)
            self._remove(self._requests[request_id])
        self.stir()

    def assume(self, grant: Grant) -> None:
        """These resources are held, though no request was made for them."""
        self.pool.take(grant.resources.nodes)
        self.plan.grant(grant.id, claim_of(grant.resources), grant.resources.expiration)
        self.plan.void()
        self.stir()

    def free(self, grant_id: int, part: ResourceSet, final: bool) -> None:
        """Takes back any part of a grant."""
        self.pool.give_back(part.nodes)
        self.plan.free(grant_id, self.loans.repay(grant_id, claim_of(part)), final)
        self.stir()

    def merge(self, grant_id: int, more: Grant) -> None:
        """Makes a later grant part of an earlier one."""
        claim = claim_of(more.resources)
        self.plan.free(more.id, claim, final=True)
        self.plan.adjust(grant_id, claim, 1)

    def lend(
        self, grant_id: int, shape: Shape, spare: FreeResources, nodes: int
    ) -> ResourceSet | None:
        """Adds to a grant out of `spare`, which is kept up to date, what the plan may take back."""
        shape = replace(shape, pools=())
        if not (found := fit(spare, shape, nodes, self.pool.free_sockets)):
            return None
        spare.add(found.claim, -1)
        self.loans.lend(grant_id, found.claim)
        return self.pool.pick(shape, found)

    def set_core(self, grant_id: int, core: Claim) -> None:
        """Whatever else the grant has is lent."""
        if loan := self.loans.by_grant.pop(grant_id, None):
            self.plan.adjust(grant_id, loan, 1)
        beyond = {}
        for place, (cores, gpus, memory) in self.plan.grants[grant_id].claim.items():
            kept = core.get(place, NOTHING) if isinstance(place, int) else (cores, 0, 0)
            left = self.plan.room[place]  # below zero by what is already promised to others
            beyond[place] = (
                max(cores - kept[0], -left[0], 0),
                max(gpus - kept[1], -left[1], 0),
                max(memory - kept[2], -left[2], 0),
            )
        self.plan.adjust(grant_id, beyond, -1)
        self.loans.lend(grant_id, beyond)
        self.plan.void()
        self.stir()

    def booked(self) -> list[Hold]:
        """The reservations of the requests that have a time to start at."""
        reserved = self.plan.timeline.reserved
        return [reserved[request.id] for request in self._bookings if request.id in reserved]

    def awaited_places(self) -> list[Place]:
        return list({place: None for start in self.awaited.values() for place in start.found.claim})

    def would_fit(self, request_id: int, freed: Iterable[Claim], now: float) -> bool:
        room, request = self.plan.room.copy(), self._requests[request_id]
        for claim in freed:
            room.add(claim)
        usable, sockets = self.inventory.usable, self.inventory.sockets_if_idle
        return any(
            fit(room, s.smallest, usable(s, now, request.duration), sockets) for s in request.shapes
        )

    def heads(self, now: float) -> list[int]:
        """The first request of each queue, and the bookings that are due."""
        due = (request for request in self._bookings if request.start_at <= now)
        return [request.id for request in (*due, *(q[0] for q in self._queues.values() if q))]

    def expiration(self, grant_id: int, expiration: float) -> None:
        """A grant now ends at this time, or never if it is 0."""
        self.plan.set_end(grant_id, expiration)
        self.stir()

    def schedule(self, now: float) -> list[Answer]:
        """The answers that can be given now."""
        if not self.stirred or self.fault or self.policy is None:
            return []
        self.stirred = False
        answers = self._turn_away(now)
        self.plan.begin(now)
        for start in list(self.awaited.values()):
            if self.loans.is_clear(start.found.claim):
                answers.append(self._grant(self.awaited.pop(start.request.id), now, waited=True))
        for request in tuple(self._bookings):
            if request.start_at > now or not self.start(request, now, None, answers):
                self.plan.reserve(request)
        for queue in sorted(filter(None, self._queues.values()), key=lambda q: q[0].order):
            cycle = _Cycle(self, now, tuple(queue), answers)
            try:
                self.policy.schedule(cycle)
            except (Exception, SystemExit) as error:
                self.fault = f"its policy raised {type(error).__name__}: {error}"
                break
            finally:
                cycle.queue = ()
        return answers

    def estimate(self, request_id: int, now: float) -> float | None:
        """When a request will start if every job runs to its limit. Worked out only on demand."""
        if self._estimates is None:
            self.plan.begin(now)
            self._estimates, in_order = {}, isinstance(self.policy, Fcfs)
            for queue in (self._bookings, *self._queues.values()):
                self._estimates |= self.plan.estimates(queue[:_MOST_ESTIMATED], in_order)
        return self._estimates.get(request_id)

    def shortage(self, shape: Shape) -> str | None:
        """Which kind of resource keeps it from fitting now, or None if it fits."""
        room, nodes = self.plan.room, self.inventory.usable(shape)

        def fits(**without: int) -> bool:
            parts = tuple(
                part._replace(slots=tuple(slot._replace(**without) for slot in part.slots))  # type: ignore[arg-type]
                for part in shape.parts
            )
            return bool(fit(room, replace(shape, parts=parts), nodes, self.pool.free_sockets))

        for name, units in shape.pools:
            if units > room[name][0]:
                return name
        if fits():
            return None
        if fits(memory=0):
            return "memory"
        return "gpus" if fits(memory=0, gpus=0) else "nodes" if shape.exclusive else "cores"

    def _turn_away(self, now: float) -> list[Answer]:
        """A request that cannot run on the nodes that are up must not hold up the others."""
        inventory = self.inventory
        requests = (
            list(self._requests.values())
            if self._recheck_all or inventory.ending
            else self._unchecked
        )
        self._unchecked, self._recheck_all = [], False
        answers: list[Answer] = []
        for request in requests:
            shapes, seconds = request.shapes, request.duration
            nodes = inventory.up & inventory.lasting(now, seconds)
            if request.id in self._requests and not any(
                inventory.could_fit(s, nodes) for s in shapes
            ):
                reasons = [
                    self.prospects.why_never(inventory, s, seconds, now, True) for s in shapes
                ]
                reason = reasons[0] if all(reasons) else None
                answers.append(Denial(request.id, reason) if reason else Deferral(request.id))
                self.plan.unreserve(request.id)
                self._remove(request)
        return answers

    def start(
        self, request: ResourceRequest, now: float, scheduling: Tree | None, answers: list[Answer]
    ) -> bool:
        """For the cycle. The grant goes to `answers`, now or once what is lent has come back."""
        for index, shape in enumerate(request.shapes if request.id in self._requests else ()):
            if found := self.plan.fit_now(request, shape):
                self._remove(request)
                self.plan.grant(request.id, dict(found.claim), expiration_of(now, request.duration))
                self._estimates, start = None, _Start(request, index, found, scheduling)
                if not self.loans.by_grant or self.loans.is_clear(found.claim):
                    answers.append(self._grant(start, now))
                else:
                    self.awaited[request.id] = start
                return True
        return False

    def _grant(self, start: _Start, now: float, waited: bool = False) -> Grant:
        request, index, found, scheduling = start
        expiration = expiration_of(now, request.duration)
        if waited and expiration:
            self.plan.set_end(request.id, expiration)
        # The plan goes on treating it as unlimited, since it may end at any time before that.
        expiration = expiration or self.inventory.end_of(piece.rank for piece in found.pieces)
        resources = self.pool.pick(request.shapes[index], found)
        resources = resources._replace(starttime=now, expiration=expiration, scheduling=scheduling)
        return Grant(request.id, resources, index)

    def _queue_of(self, request: ResourceRequest) -> list[ResourceRequest]:
        return self._bookings if request.start_at else self._queues.setdefault(request.queue, [])

    def _remove(self, request: ResourceRequest) -> None:
        queue = self._queue_of(request)
        del queue[bisect_left(queue, request.order, key=_ORDER)], self._requests[request.id]

    def _define(self, spec: NodeSpec) -> None:
        rank = spec.whole.rank
        known = self.pool.nodes.get(rank)
        if known and known.spec.whole[2:4] == spec.whole[2:4]:
            known.spec = spec
        else:
            self.pool.nodes[rank] = PoolNode(spec)
        self.plan.void()
        self.plan.room.resize(rank, self.inventory.define(rank, spec))
        self._recheck_all = True
        self.stir()

    def stir(self) -> None:
        """Something has changed, if only the time, so the next `schedule` looks again."""
        self.stirred, self._estimates = True, None


class _Cycle:
    def __init__(
        self,
        scheduler: Scheduler,
        now: float,
        queue: Sequence[ResourceRequest],
        answers: list[Answer],
    ) -> None:
        self.now = now
        self.queue = queue
        self._scheduler = scheduler
        self._plan = scheduler.plan
        self._answers = answers

    @property
    def free_cores(self) -> int:
        return self._plan.room.cores

    def start(self, request: ResourceRequest, scheduling: Mapping[str, Any] | None = None) -> bool:
        if not self.queue or (
            request.shape.least.cores > self._plan.room.cores and not request.others
        ):
            return False
        # A copy through JSON, so that R can be stored and the policy cannot change it later.
        kept = None if scheduling is None else json.loads(json.dumps(scheduling, allow_nan=False))
        return self._scheduler.start(request, self.now, kept, self._answers)

    def reserve(self, request: ResourceRequest) -> float:
        waiting = self.queue and request.id in self._scheduler._requests
        start = self._plan.reserve(request) if waiting else None
        return math.inf if start is None or start >= SOMEDAY else start

    def unreserve(self, request: ResourceRequest) -> None:
        self._plan.unreserve(request.id)
