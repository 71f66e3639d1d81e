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
from typing import Any

from headrace.formats.rset import ResourceSet, expiration_of
from headrace.formats.shape import Shape
from headrace.sched.fitting import fit
from headrace.sched.interface import Answer, Deferral, Denial, Grant, NodeSpec, ResourceRequest
from headrace.sched.inventory import Inventory
from headrace.sched.plan import Plan
from headrace.sched.policies import Fcfs, SchedulingPolicy
from headrace.sched.pool import Pool, PoolNode, claim_of
from headrace.sched.prospects import Prospects
from headrace.sched.timeline import SOMEDAY

_MOST_ESTIMATED = 100  # requests of each queue
_ORDER = attrgetter("order")


class Scheduler:
    def __init__(self, pools: Mapping[str, int]) -> None:
        self.inventory = Inventory(pools)
        self.prospects = Prospects()
        self.pool = Pool()
        self.plan = Plan(self.inventory, self.pool.free_sockets)
        self.policy: SchedulingPolicy | None = None
        self.fault: str | None = "no policy is loaded"  # why scheduling is suspended
        self._requests: dict[int, ResourceRequest] = {}
        self._queues: dict[str, list[ResourceRequest]] = {}
        self._unchecked: list[ResourceRequest] = []  # not yet known to fit on the nodes up
        self._recheck_all = self._stirred = False
        self._estimates: dict[int, float] | None = None
        for name, units in pools.items():
            self.plan.room.resize(name, (units, 0, 0))

    def load(self, policy: SchedulingPolicy) -> None:
        self.policy, self.fault = policy, None
        for request_id in self._requests:
            self.plan.unreserve(request_id)
        self._stir()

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
        self.plan.void()
        self._recheck_all = True
        self._stir()

    def node_gone(self, rank: int) -> None:
        self.set_up(rank, False)
        del self.pool.nodes[rank]
        self.plan.room.resize(rank, self.inventory.define(rank, None))

    def alloc(self, request: ResourceRequest) -> None:
        """Queues a request, to be answered by a later `schedule`."""
        for other in list(self.plan.timeline.reserved):
            if self._requests[other].order > request.order:
                self.plan.unreserve(other)
        insort(self._queues.setdefault(request.queue, []), request, key=_ORDER)
        self._requests[request.id] = request
        self._unchecked.append(request)
        self._stir()

    def cancel(self, request_id: int) -> None:
        self.plan.unreserve(request_id)
        self._remove(self._requests[request_id])
        self._stir()

    def assume(self, grant: Grant) -> None:
        """These resources are held, though no request was made for them."""
        self.pool.take(grant.resources.nodes)
        self.plan.grant(grant.id, claim_of(grant.resources), grant.resources.expiration)
        self.plan.void()
        self._stir()

    def free(self, grant_id: int, part: ResourceSet) -> None:
        """Takes back any part of a grant."""
        self.pool.give_back(part.nodes)
        self.plan.free(grant_id, claim_of(part))
        self._stir()

    def expiration(self, grant_id: int, expiration: float) -> None:
        """A grant now ends at this time, or never if it is 0."""
        self.plan.set_end(grant_id, expiration)
        self._stir()

    def schedule(self, now: float) -> list[Answer]:
        """The answers that can be given now."""
        if not self._stirred or self.fault or self.policy is None:
            return []
        self._stirred = False
        answers = self._turn_away(now)
        self.plan.begin(now)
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
            for queue in self._queues.values():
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
            shape, seconds = request.shape, request.duration
            nodes = inventory.up & inventory.lasting(now, seconds)
            if request.id in self._requests and not inventory.could_fit(shape, nodes):
                reason = self.prospects.why_never(inventory, shape, seconds, now, queued=True)
                answers.append(Denial(request.id, reason) if reason else Deferral(request.id))
                self.plan.unreserve(request.id)
                self._remove(request)
        return answers

    def _start(self, request: ResourceRequest, now: float) -> ResourceSet | None:
        if request.id not in self._requests or not (found := self.plan.fit_now(request)):
            return None
        self._remove(request)
        expiration = expiration_of(now, request.duration)
        self.plan.grant(request.id, found.claim, expiration)
        self._estimates = None
        # The plan goes on treating it as unlimited, since it may end at any time before that.
        expiration = expiration or self.inventory.end_of(piece.rank for piece in found.pieces)
        return self.pool.pick(request.shape, found)._replace(starttime=now, expiration=expiration)

    def _remove(self, request: ResourceRequest) -> None:
        queue = self._queues[request.queue]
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
        self._stir()

    def _stir(self) -> None:
        self._stirred, self._estimates = True, None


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
        if not self.queue or request.shape.least.cores > self._plan.room.cores:
            return False
        # A copy through JSON, so that R can be stored and the policy cannot change it later.
        kept = None if scheduling is None else json.loads(json.dumps(scheduling, allow_nan=False))
        if resources := self._scheduler._start(request, self.now):
            self._answers.append(Grant(request.id, resources._replace(scheduling=kept)))
        return resources is not None

    def reserve(self, request: ResourceRequest) -> float:
        waiting = self.queue and request.id in self._scheduler._requests
        start = self._plan.reserve(request) if waiting else None
        return math.inf if start is None or start >= SOMEDAY else start

    def unreserve(self, request: ResourceRequest) -> None:
        self._plan.unreserve(request.id)
