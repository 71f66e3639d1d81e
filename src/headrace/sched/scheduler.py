"""The scheduler's commands and queries. Its plan, pool, loans and inventory are private.

It is passive. It knows requests and grants, never job states, and it only proposes: the manager
records a grant before anything runs. A command only marks it dirty. Then `schedule`, in this order:

1. denies or defers the requests that cannot run on the nodes that are up,
2. grants those that were waiting for loans which have now been repaid,
3. starts or reserves those that have a time to start at, and
4. gives the policy a cycle for each queue. A policy that raises stops new grants, and nothing else.
"""

import json
import math
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from headrace.formats.tree import Tree
from headrace.model.resources.amount import (
    MEMORY,
    UNITS,
    Claim,
    Place,
    SharedGpu,
    is_overdrawn,
)
from headrace.model.resources.rset import NodeShare, ResourceSet, expiration_of
from headrace.model.resources.shape import Shape
from headrace.sched.fitting import Fit
from headrace.sched.free import FreeResources, ranks_in
from headrace.sched.interface import (
    Answer,
    Deferral,
    Denial,
    Grant,
    NodeSpec,
    NodeState,
    Promise,
    ResourceRequest,
)
from headrace.sched.inventory import Inventory
from headrace.sched.learned import Learned
from headrace.sched.pauses import Pauses
from headrace.sched.plan import Plan
from headrace.sched.policies import Conservative, Easy, Fcfs, SchedulingPolicy
from headrace.sched.pool import Pool, PoolNode
from headrace.sched.prospects import Prospects, for_each_request
from headrace.sched.timeline import SOMEDAY, Hold
from headrace.sched.what_if import WhatIf

_MOST_ESTIMATED = 100  # requests of each queue
_ORDER = attrgetter("order")


class _Start(NamedTuple):
    request: ResourceRequest
    shape: int
    found: Fit
    scheduling: Tree | None


class Scheduler:
    def __init__(self, pools: Mapping[str, int]) -> None:
        self.pools = pools  # the units of each counted pool
        self._inventory = inventory = Inventory(pools)
        prospects = Prospects(inventory)
        self._topology = inventory.topology
        self._pool = Pool()
        self._plan = Plan(self._inventory, self._pool)
        self._loans = self._plan.loans
        self.pauses = Pauses(self._pool, self._plan, self.mark_dirty)
        self._awaited: dict[int, _Start] = {}  # started in the plan, and waiting for what is lent
        self._kept: dict[int, Claim] = {}  # by grant: set aside until it ends, for its next start
        self._timed: list[ResourceRequest] = []  # with a time to start at, or that overlap others
        self._policy: SchedulingPolicy | None = None
        self.backfills = self.reorders = False  # what the policy may do
        # With many users most new requests overtake others, and `conservative` would plan them all
        # anew each time. So if `unreserve_overtaken` is called now and then, that waits for it.
        self.is_ranked, self._overtaken = False, set[int]()
        self._one_at_a_time = False  # whether `schedule` stops at its first answer
        self._limits_allow: Callable[[int, Claim], bool] = lambda request_id, claim: True
        self.fault: str | None = "no policy is loaded"  # why scheduling is suspended
        self._requests: dict[int, ResourceRequest] = {}
        self._queues: dict[str, list[ResourceRequest]] = {}
        self._unchecked: list[ResourceRequest] = []  # not yet known to fit on the nodes up
        self._recheck_all = self.dirty = False
        self._estimates: dict[int, float] | None = None
        for name, units in pools.items():
            self._plan.free.resize(name, UNITS.of(units))
        # Commands and queries that one part serves alone.
        self.expect, self.set_offers = prospects.expect, prospects.set_offers
        self.declare_levels = prospects.declare_levels
        self.lack_of_levels = prospects.lack_of_levels
        self.why_never, self.could_fit = prospects.why_never, inventory.could_fit
        self.nodes_lasting, self.nodes_usable = inventory.lasting, inventory.usable
        self.node_sizes, self.down_for = prospects.node_sizes, inventory.down_for
        self.largest_gpu, self.smallest_gpu = inventory.largest_gpu, inventory.smallest_gpu
        self.lack_of_pools = inventory.lack_of_pools
        self.end_of, self.last_end = inventory.end_of, inventory.last_end
        self.properties_of, self.spare = self._pool.properties_of, self._loans.spare
        what_if = WhatIf(inventory, self._pool, self._plan)
        self.shortage, self.fullest_fit = what_if.shortage, what_if.fullest_fit
        self.room_to_move, self.frees_needed = what_if.room_to_move, what_if.frees_needed
        self.fits_now, self.free_units = what_if.fits_now, what_if.free_units
        self.fit_at, self.expected_end = what_if.fit_at, what_if.expected_end
        self.reserved_start = what_if.reserved_start
        self.fit_in, self.order_calls_by = what_if.fit_in, self._loans.order_calls_by

    # Commands

    def mark_dirty(self) -> None:
        """Something has changed, if only the time, so the next `schedule` looks again."""
        self.dirty, self._estimates = True, None

    def heed_limits(self, allow: Callable[[int, Claim], bool]) -> None:
        """`allow` tells whether a request may hold a claim before more loans are repaid.

        Any start may bring its user to a limit, so from now on each is answered by itself.
        """
        self._limits_allow, self._one_at_a_time = allow, True

    def suspend(self, fault: str) -> None:
        """Grants nothing until a policy is loaded."""
        self.fault = fault

    def load(self, policy: SchedulingPolicy) -> None:
        self._policy, self.fault = policy, None
        self.backfills = type(policy) is not Fcfs
        self.reorders = type(policy) not in (Fcfs, Easy, Conservative)
        for request_id in self._requests:
            self._plan.unreserve(request_id)
        self.mark_dirty()

    def hello(self, nodes: Iterable[NodeSpec], held: Iterable[Grant]) -> None:
        """Comes first: the nodes, all down as yet, and what is held on them."""
        for spec in nodes:
            self._define(spec)
        for grant in sorted(held, key=lambda grant: grant.resources.starttime):
            self.assume(grant)

    def node_known(self, spec: NodeSpec) -> None:
        """Its cores and GPUs may have changed only if nothing is held on it."""
        if self._inventory.specs.get(spec.whole.rank) != spec:
            self._define(spec)

    def set_up(self, rank: int, up: bool) -> None:
        """A node that is down gets no grants. What is held on it is freed in the usual way."""
        self._inventory.set_up(rank, up)
        self.pauses.let_go_of(rank)
        for start in [start for start in self._awaited.values() if rank in start.found.claim]:
            self.cancel(start.request.id)
            self.alloc(start.request)
        for grant_id in [key for key, claim in self._kept.items() if rank in claim]:
            self._stop_keeping(grant_id)
        self._plan.void()
        self._recheck_all = True
        self.mark_dirty()

    def node_gone(self, rank: int) -> None:
        self.set_up(rank, False)
        del self._pool.nodes[rank]
        self._plan.free.resize(rank, self._inventory.define(rank, None))
        self._plan.free.define_gpus(rank, ())

    def alloc(self, request: ResourceRequest) -> None:
        """Queues a request, to be answered by a later `schedule`."""
        patient = self.is_ranked and type(self._policy) is Conservative
        for other in list(self._plan.timeline.reserved):
            if (behind := self._requests[other]).order < request.order:
                continue
            if patient and behind.priority >= request.priority and not request.start_at:
                self._overtaken.add(other)
            else:
                self._plan.unreserve(other)
        insort(self._queue_of(request), request, key=_ORDER)
        self._requests[request.id] = request
        self._unchecked.append(request)
        self.mark_dirty()

    def cancel(self, request_id: int) -> None:
        if start := self._awaited.pop(request_id, None):
            self._plan.release(request_id, dict(start.found.claim), final=True)
        else:
            self._plan.unreserve(request_id)
            self._remove(self._requests[request_id])
        self.mark_dirty()

    def reorder(self, orders: Mapping[int, int]) -> None:
        """Gives each request a new order. One that is overtaken loses its reservation."""
        least_behind = math.inf
        for request in sorted(self._requests.values(), key=_ORDER, reverse=True):
            if (order := orders[request.id]) > least_behind:
                self._plan.unreserve(request.id)
            least_behind = min(least_behind, order)
            object.__setattr__(request, "order", order)  # it is frozen only for policies
            self._plan.reorder(request)
        for queue in (self._timed, *self._queues.values()):
            queue.sort(key=_ORDER)
        self.mark_dirty()

    def unreserve_overtaken(self) -> None:
        while self._overtaken:
            self._plan.unreserve(self._overtaken.pop())
            self.mark_dirty()

    def assume(self, grant: Grant) -> None:
        """These resources are held, though no request was made for them."""
        self._pool.take(grant.resources.nodes)
        self._plan.grant(grant.id, grant.resources.claim, grant.resources.expiration)
        self._plan.void()
        self.mark_dirty()

    def free(self, grant_id: int, part: ResourceSet, final: bool) -> None:
        """Takes back any part of a grant."""
        self._pool.give_back(part.nodes)
        if final and self._kept:
            self._stop_keeping(grant_id)
        self._plan.release(grant_id, self._loans.repay(grant_id, part.claim), final)
        self.mark_dirty()

    def merge(self, grant_id: int, more: Grant) -> None:
        """Makes a later grant part of an earlier one."""
        claim = more.resources.claim
        self._plan.release(more.id, claim, final=True)
        self._plan.adjust(grant_id, claim, 1)

    def lend(
        self, grant_id: int, shape: Shape, spare: FreeResources, nodes: int
    ) -> ResourceSet | None:
        """Adds a loan to a grant, out of `spare` on these nodes."""
        shape = replace(shape, pools=())
        if not (found := self._topology.fit(spare, shape, nodes, self._pool.free_sockets)):
            return None
        self._loans.lend(grant_id, found.claim)
        return self._pool.pick(shape, found)

    def set_minimum(self, grant_id: int, minimum: Claim) -> None:
        """Whatever else the grant has on nodes becomes a loan."""
        self._stop_keeping(grant_id)
        self._plan.set_minimum(grant_id, minimum)
        self.mark_dirty()

    def keep(self, grant_id: int, claim: Claim) -> None:
        """Lets nothing start on these spare resources until the grant has ended."""
        self._kept[grant_id] = claim
        self._plan.adjust(grant_id, claim, 1)
        self._plan.void()
        self.mark_dirty()

    def set_expiration(self, grant_id: int, expiration: float) -> None:
        """A grant now ends at this time, or never if it is 0."""
        self._plan.set_end(grant_id, expiration)
        self.mark_dirty()

    def pin_reservations(self, ahead: float, now: float) -> None:
        """Stops moving those that start within so many seconds, as loans are called in for them."""
        for hold in self.timed_reservations():
            if hold.start - ahead <= now:
                self._plan.begin(now)
                self._plan.pin(self._requests[hold.id])

    def start_now(self, request_id: int, now: float) -> list[Answer]:
        """Its grant, if it fits without delaying a time to start at. No policy has a say."""
        answers: list[Answer] = []
        self._plan.begin(now)
        for request in self._timed:
            self._plan.reserve(request)
        if not self.fault:
            self._start(self._requests[request_id], now, None, answers)
        return answers

    def schedule(self, now: float) -> list[Answer]:
        """The answers that can be given now."""
        if not self.dirty or self.fault or self._policy is None:
            return []
        self.dirty = False
        answers = self._turn_away(now)
        self._plan.begin(now)
        for start in list(self._awaited.values()):
            if not self._is_clear(start) or (self._one_at_a_time and answers):
                continue
            if self._pool.has_gpus_for(start.found):
                answers.append(self._grant(self._awaited.pop(start.request.id), now, waited=True))
            else:  # another GPU came back than the one that was planned
                self.cancel(start.request.id)
                self.alloc(start.request)
        for request in tuple(self._timed):
            if not request.is_due(now) or not self._start(request, now, None, answers):
                self._plan.reserve(request)
        for queue in sorted(filter(None, self._queues.values()), key=lambda q: q[0].order):
            cycle = _Cycle(self, now, tuple(queue), answers)
            try:
                self._policy.schedule(cycle)
            except (Exception, SystemExit) as error:
                self.fault = f"its policy raised {type(error).__name__}: {error}"
                break
            finally:
                cycle.queue = ()
        self.dirty |= self._one_at_a_time and bool(answers)
        return answers

    # Queries. A set of nodes is an integer with a bit for each rank.

    def estimate(self, request_id: int, now: float) -> float | None:
        """When a request will start if every job runs to its limit. Worked out only on demand."""
        if self._estimates is None:
            self._plan.begin(now)
            self._estimates, in_order = {}, isinstance(self._policy, Fcfs)
            for queue in (self._timed, *self._queues.values()):
                first = queue[:_MOST_ESTIMATED]
                if isinstance(self._policy, Learned) and queue is not self._timed:
                    first = self._policy.in_turn(first, now)
                self._estimates |= self._plan.estimates(first, in_order)
        return self._estimates.get(request_id)

    def start_test(self, now: float) -> Callable[[ResourceRequest], bool]:
        """Tells whether a request that has not been made would fit, and delay no reservation."""
        if not self._plan.has_begun(now):  # or else what the last cycle found out still holds
            self._plan.begin(now)
        return lambda request: any(self._plan.fit_now(request, shape) for shape in request.shapes)

    def would_fit(self, request_id: int, freed: Iterable[Claim], now: float) -> bool:
        free, request = self._plan.free.copy(), self._requests[request_id]
        for claim in freed:
            free.add(claim)
        usable, sockets = self._inventory.usable, self._inventory.sockets_if_idle
        fits = self._topology.fits
        return any(fits(free, s, usable(s, now, limit), sockets) for s, limit in request.choices)

    def heads(self, now: float) -> list[int]:
        """The first request of each queue, and those whose time to start has come."""
        due = (request for request in self._timed if request.is_due(now))
        return [request.id for request in (*due, *(q[0] for q in self._queues.values() if q))]

    def timed_reservations(self) -> list[Hold]:
        """Those of the requests that have a time to start at, the earliest first, if known."""
        timed = (request for request in self._timed if request.start_at)
        holds = filter(None, (self._plan.timeline.reserved.get(r.id) for r in timed))
        return sorted((hold for hold in holds if hold.start < SOMEDAY), key=attrgetter("start"))

    def is_awaiting_loans(self, request_id: int) -> bool:
        return request_id in self._awaited

    def awaited_claims(self) -> dict[int, Claim]:
        return {key: start.found.claim for key, start in self._awaited.items()}

    def awaited_places(self) -> list[Place]:
        """Where started requests wait for loans to be repaid."""
        return list({place: None for claim in self.awaited_claims().values() for place in claim})

    def loan_of(self, grant_id: int) -> Claim:
        return self._loans.by_grant.get(grant_id, {})

    def minimum_of(self, grant_id: int) -> Claim:
        """What a grant holds apart from its loan."""
        return hold.claim if (hold := self._plan.grants.get(grant_id)) else {}

    def free_cores(self) -> int:
        return self._plan.free.cores

    def reserved_before(self, time: float, places: Collection[Place]) -> list[int]:
        """The requests that are to start by then in any of these places."""
        holds = self._plan.timeline.reserved.values()
        return [h.id for h in holds if h.start < time and not h.claim.keys().isdisjoint(places)]

    def node_state(self, rank: int) -> NodeState:
        node, memory = self._pool.nodes[rank], MEMORY.count(self._plan.free[rank])
        return NodeState(node.spec, node.free_ids()._replace(memory=max(0, memory)))

    def nodes_up(self) -> int:
        return self._inventory.up

    def nodes_idle(self) -> int:
        return self._plan.free.idle & self._inventory.up

    def check(self, held: Iterable[ResourceSet], usable: Collection[int]) -> None:
        """Asserts that free and held make up the whole, both by id and by amount."""
        unheld, shares = self.spare(), list[NodeShare]()
        for claim in (*self._kept.values(), *(s.found.claim for s in self._awaited.values())):
            unheld.add(claim)
        for resources in (*held, self.pauses.resources_aside):
            unheld.add(resources.claim)
            shares += resources.nodes
        self._pool.check(shares)
        assert set(ranks_in(self.nodes_up())) == set(usable), "the scheduler is wrong about a node"
        places: list[Place] = [*self._pool.nodes, *self.pools]
        places += (
            SharedGpu(r, n) for r, gpus in unheld.gpus.of_node.items() for n in range(len(gpus))
        )
        for place in places:
            assert unheld[place] == unheld.size(place), f"the amounts of {place} do not add up"
            assert not is_overdrawn(self._plan.free[place]), f"{place} is overcommitted"

    def _turn_away(self, now: float) -> list[Answer]:
        """A request that cannot run on the nodes that are up must not hold up the others."""
        inventory = self._inventory
        requests = (
            list(self._requests.values())
            if self._recheck_all or inventory.ending
            else self._unchecked
        )
        self._unchecked, self._recheck_all = [], False
        answers: list[Answer] = []
        for request in requests:
            if request.id in self._requests and not any(
                inventory.could_fit(shape, inventory.up & inventory.lasting(now, limit))
                for shape, limit in request.choices
            ):
                reasons = [
                    self.why_never(s, limit, now, queued=True) for s, limit in request.choices
                ]
                reason = for_each_request(reasons) if all(reasons) else None
                answers.append(Denial(request.id, reason) if reason else Deferral(request.id))
                self._plan.unreserve(request.id)
                self._remove(request)
        return answers

    def _start(
        self, request: ResourceRequest, now: float, scheduling: Tree | None, answers: list[Answer]
    ) -> bool:
        """The grant goes to `answers`, unless it has to wait for loans to be repaid."""
        if request.id not in self._requests or (self._one_at_a_time and answers):
            return False
        for index, (shape, limit) in enumerate(request.choices):
            if found := self._plan.fit_now(request, shape):
                self._remove(request)
                self._plan.grant(request.id, dict(found.claim), expiration_of(now, limit))
                self._estimates, start = None, _Start(request, index, found, scheduling)
                if not self._loans.by_grant or self._is_clear(start):
                    answers.append(self._grant(start, now))
                else:
                    self._awaited[request.id] = start
                    if self._one_at_a_time:
                        answers.append(Promise(request.id, found.claim))
                return True
        return False

    def _is_clear(self, start: _Start) -> bool:
        claim = start.found.claim
        return self._loans.is_clear(claim) and self._limits_allow(start.request.id, claim)

    def _grant(self, start: _Start, now: float, waited: bool = False) -> Grant:
        request, index, found, scheduling = start
        shape, limit = request.choices[index]
        expiration = expiration_of(now, limit)
        if waited and expiration:
            self._plan.set_end(request.id, expiration)
        # The plan goes on treating it as unlimited, since it may end at any time before that.
        expiration = expiration or self._inventory.end_of(piece.rank for piece in found.pieces)
        resources = self._pool.pick(shape, found, now, expiration, scheduling)
        return Grant(request.id, resources, index)

    def _stop_keeping(self, grant_id: int) -> None:
        if claim := self._kept.pop(grant_id, None):
            self._plan.adjust(grant_id, claim, -1)

    def _queue_of(self, request: ResourceRequest) -> list[ResourceRequest]:
        by_itself = request.start_at or not request.shape.least.cores  # no policy has a say
        return self._timed if by_itself else self._queues.setdefault(request.queue, [])

    def _remove(self, request: ResourceRequest) -> None:
        queue = self._queue_of(request)
        del queue[bisect_left(queue, request.order, key=_ORDER)], self._requests[request.id]

    def _define(self, spec: NodeSpec) -> None:
        whole, rank = spec.whole, spec.whole.rank
        known = self._pool.nodes.get(rank)
        if known and known.spec.whole._replace(host=whole.host, memory=whole.memory) == whole:
            known.spec = spec
        else:
            self._pool.nodes[rank] = PoolNode(spec)
        self._plan.void()
        self._plan.free.resize(rank, self._inventory.define(rank, spec))
        self._plan.free.define_gpus(rank, spec.gpus)
        self._recheck_all = True
        self.mark_dirty()


class _Cycle:
    """The `SchedulingCycle` that a policy is given. An empty `queue` marks it as over."""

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
        self._plan = scheduler._plan
        self._answers = answers

    @property
    def free_cores(self) -> int:
        return self._plan.free.cores

    def start(self, request: ResourceRequest, scheduling: Mapping[str, Any] | None = None) -> bool:
        if not self.queue or (
            request.shape.least.cores > self._plan.free.cores and not request.others
        ):
            return False
        # A copy through JSON, so that R can be stored and the policy cannot change it later.
        stored = None if scheduling is None else json.loads(json.dumps(scheduling, allow_nan=False))
        return self._scheduler._start(request, self.now, stored, self._answers)

    def reserve(self, request: ResourceRequest) -> float:
        waiting = self.queue and request.id in self._scheduler._requests
        start = self._plan.reserve(request) if waiting else None
        return math.inf if start is None or start >= SOMEDAY else start

    def unreserve(self, request: ResourceRequest) -> None:
        self._plan.unreserve(request.id)
