"""Which jobs to prefetch and where, and which to take back unasked.

`run` follows the scheduler in each step. In this order, it:

1. makes holders of the short jobs that the scheduler has just started,
2. recalls jobs that have no holder left, are outranked, or could start at once elsewhere,
3. sends the heads of the queues, then a throttle's next jobs, then the links of chains.

Only the head of a queue is ever sent. So when a job that needs the scheduler comes to the head,
the streams run dry and their resources come free for it.
"""

import math
from itertools import count
from operator import attrgetter

from msgspec.structs import replace

from headrace.core.execution.dispatch import Dispatch, adapted, launches
from headrace.core.execution.prefetch import Prefetch
from headrace.core.execution.streams import SHORT_SECONDS, Flow, Stream, kind_of
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.nodes.registry import NodeRegistry
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.queues import Queues
from headrace.core.workflow.workflows import Workflows
from headrace.model.job.states import SCHED
from headrace.model.orders import ANY_SUCCESS, PREFETCH_KEEPS_SECONDS, PassOn, PrefetchedLaunch
from headrace.model.resources.amount import Place
from headrace.model.resources.rset import expiration_of

_AHEAD_SECONDS = 0.1  # of work for each holder
_TURN_SECONDS = 0.04  # of work that one stream may take from the queue before the next does
_MOST_ON_A_NODE = 64  # or two for each holder; should the node be lost, these count as started
_LEASE_SECONDS = 5.0  # how often the plan is told that a stream goes on
_ALL_NODES = -1
# All of a queued job that its kind and its launch follow from, but for its id.
_traits = attrgetter(
    "template.key", "program", "userid", "priority", "updates", "bindings", "attempt"
)


class Refill:
    def __init__(
        self,
        ledger: Ledger,
        prefetch: Prefetch,
        allocation: Allocation,
        queues: Queues,
        registry: NodeRegistry,
        dispatch: Dispatch,
        workflows: Workflows,
    ) -> None:
        self._ledger = ledger
        self._prefetch = prefetch
        self._allocation = allocation
        self._scheduler = allocation.scheduler
        self._queues = queues
        self._registry = registry
        self._dispatch = dispatch
        self._workflows = workflows
        self.pauses = 0  # how many requests wait for jobs to come back
        self._stream_ids = count(1)
        self._room: dict[Stream, int] = {}  # of those that have been looked at in this step
        self._overdue: dict[int, None] = {}  # jobs that only the scheduler may start now
        self._heads_seen: tuple[object, ...] = ()
        self._horizon = math.inf  # the earliest --start-at
        self._watching = False

    def run(self, allowed: bool) -> bool:
        """Returns whether the scheduler has another kind of job to look at."""
        prefetch = self._prefetch
        if not (prefetch.holding or prefetch.launched or prefetch.jobs or prefetch.changed):
            return False
        launched, prefetch.launched = prefetch.launched, []
        if not allowed:
            prefetch.recall(prefetch.jobs)
            self._tidy()
            return False
        self._horizon = self._allocation.next_start_at()
        heads = self._allocation.queue_heads()
        for job, flow in launched:
            if job.running and job.current.holds_resources:
                self._add_holder(job, flow, heads)
        before = self._summary(heads)
        if prefetch.jobs:
            self._take_back(heads, before != self._heads_seen)
        self._heads_seen = before if self.pauses else self._summary(self._send(heads))
        self._tidy()
        if prefetch.jobs and not self._watching:
            self._watching = True
            self._ledger.timers.span_until(self._ledger.now + SHORT_SECONDS, self._recall_overdue)
        return self._heads_seen != before

    def least_priority(self) -> int:
        """No job below this may be scheduled now: it could take what a prefetched job can use.

        Equals may pass only where several nodes run the kind, since there they do so anyway.
        """
        least = 0
        for flow in self._prefetch.flows.values() if self._prefetch.jobs else ():
            if (priority := max(flow.waiting or [0])) and self._fits_now(flow):
                least = max(least, priority + (len(flow.streams) == 1))
        return least

    def forget(self, job: Job) -> None:
        """Call when a job has started or ended."""
        self._overdue.pop(job.id, None)

    def _add_holder(self, job: Job, flow: Flow, heads: list[Job]) -> None:
        rank = job.current.first.nodes[0].rank
        self._prefetch.drop_holder(job)
        if not self._wanted(heads, flow) >> rank & 1 and self._next_link(flow, {job.id: job}, job):
            stream = Stream(rank, flow, is_chain=True)
        elif rank in flow.streams:
            stream = flow.streams[rank]
        else:
            stream = flow.streams[rank] = Stream(rank, flow)
            # Those that began before the kind was known to be short would let later jobs pass.
            for other in self._registry.holders[rank].values():
                if other.id not in self._prefetch.holding and kind_of(other) == flow.kind:
                    self._prefetch.add_holder(stream, other)
        self._prefetch.add_holder(stream, job)

    def _tidy(self) -> None:
        prefetch = self._prefetch
        for stream in list(prefetch.changed):
            flow = stream.flow
            if stream.jobs:
                if not stream.holders and flow:
                    prefetch.recall(stream.jobs)
                continue
            self._end_lease(stream)
            if stream.is_chain:
                for job in list(stream.holders.values()):
                    prefetch.drop_holder(job)
            elif flow and not stream.holders and flow.streams.get(stream.rank) is stream:
                del flow.streams[stream.rank]
                if stream.is_hungry:
                    flow.hungry.remove(stream)
        prefetch.changed.clear()
        self._room.clear()

    # Taking back

    def _summary(self, heads: list[Job]) -> tuple[object, ...]:
        standing_of = self._allocation.order.standing_of
        return self._horizon, *(
            (job.priority, job.template.shapes, job.queue, job.userid, standing_of(job).offset)
            for job in heads
        )

    def _take_back(self, heads: list[Job], heads_are_new: bool) -> None:
        prefetch = self._prefetch
        if heads_are_new:  # nothing was sent past those that were there before
            self._recall_outranked(heads)
        for flow in prefetch.flows.values():
            if flow.waiting:
                self._recall_for_idle(flow)

    def _recall_outranked(self, heads: list[Job]) -> None:
        prefetch, order, ids = self._prefetch, self._allocation.order, []
        for head in heads:
            by_share = (
                job.id for job in prefetch.jobs.values() if order.precedes_by_share(head, job)
            )
            for job_id in (*prefetch.outranked_by(head.priority or 0), *by_share):
                entry = prefetch.entry_of(job_id)
                flow = entry.stream.flow if entry else None
                if entry and flow and self._wanted([head], flow) >> entry.stream.rank & 1:
                    ids.append(job_id)
        if self._horizon < math.inf:
            ids += (
                job.id for job in prefetch.jobs.values() if self._latest_end(job) > self._horizon
            )
        prefetch.recall(ids)

    def _recall_for_idle(self, flow: Flow) -> None:
        """Takes back about as many jobs as could start now, from the streams with the oldest."""
        kind, fits = flow.kind, max(flow.waiting) and self._fits_now(flow)
        turns = self._workflows.throttles.free_turns(kind.throttle) if kind.throttle else 0
        if not (fits or turns):
            return
        wanted = self._scheduler.free_cores() // kind.shape.least.cores if fits else 0
        for stream in sorted(flow.streams.values(), key=lambda stream: next(iter(stream.jobs), 0)):
            if wanted <= 0 and turns <= 0:
                return
            queued = sum(job.state is SCHED for job in stream.jobs.values())
            if (queued and wanted > 0) or (queued < len(stream.jobs) and turns > 0):
                self._prefetch.recall(stream.jobs)
                wanted, turns = wanted - queued, turns - (len(stream.jobs) - queued)

    def _recall_overdue(self) -> None:
        """Jobs that wait behind long ones are being passed, and would be lost with the node."""
        self._watching, prefetch = False, self._prefetch
        late = prefetch.newly_overdue()
        self._overdue.update({key: None for key in late if prefetch.jobs[key].state is SCHED})
        prefetch.recall(late)

    # Sending

    def _send(self, heads: list[Job]) -> list[Job]:
        """Returns the heads that are left."""
        prefetch, chains = self._prefetch, []
        for stream in prefetch.changed:
            if stream.is_chain:
                chains.append(stream)
            elif stream.flow and stream.holders and not stream.is_hungry:
                stream.is_hungry = True
                stream.flow.hungry.append(stream)
        for index in range(len(heads)):
            self._send_queued(heads, index)
        heads = [head for head in heads if head.id not in prefetch.jobs]
        for flow in prefetch.flows.values():
            if flow.hungry and flow.kind.throttle:
                self._send_throttled(flow, heads)
        for stream in chains:
            self._send_chain(stream, heads)
        return heads

    def _send_queued(self, heads: list[Job], index: int) -> None:
        """Sends from one queue, and leaves its new head in `heads`, unless it has none."""
        allocation, job, flow, latest = self._allocation, heads[index], None, None
        pending, others = allocation.pending_of(job), heads[:index] + heads[index + 1 :]
        others = [head for head in others if head.id not in self._prefetch.jobs]
        while not (job.running or job.id in self._overdue or allocation.is_awaited(job)):
            if (kind := kind_of(job)) != latest:
                latest, flow = kind, self._prefetch.flows.get(kind) if kind else None
                if flow and flow.hungry and self._fits_now(flow):
                    return  # the scheduler has a reason to hold it back
            # In another stream, it could start before a more urgent job.
            if not flow or (
                len(flow.streams) > 1 and max(flow.waiting or [0]) > (job.priority or 0)
            ):
                return
            rivals = others and [head for head in others if allocation.precedes(head, job)]
            if not (stream := self._next_stream(flow, self._wanted(rivals, flow) if rivals else 0)):
                return
            allocation.withdraw(job)
            run, turn = [job], 1 if others else self._turn(stream, flow, len(pending.behind))
            following, traits = pending.head(), _traits(job)
            while following and len(run) < turn and _traits(following) == traits:
                if following.id in pending.asked or following.id in self._overdue:
                    break
                pending.discard(following)
                run.append(following)
                following = pending.head()
            self._send_alike(stream, run)
            if following is None:
                return
            heads[index] = job = following

    def _turn(self, stream: Stream, flow: Flow, queued: int) -> int:
        """How many jobs in a row it may take. Neighbours that end together cost the store less."""
        most = min(self._room[stream], queued // len(flow.hungry))
        return min(most, int(_TURN_SECONDS / flow.typical_seconds))

    def _send_throttled(self, flow: Flow, heads: list[Job]) -> None:
        """Each takes over the turn of the job that it follows, as well as its resources."""
        throttles, name = self._workflows.throttles, flow.kind.throttle
        if not name or throttles.free_turns(name):
            return
        wanted = self._wanted(heads, flow)
        while (job := throttles.next_waiting(name)) and self._may_go_early(job, flow):
            if not (stream := self._next_stream(flow, wanted)):
                return
            if self._may_be_repeated(job, stream):
                return
            throttles.step_aside(job)
            self._send_alike(stream, [job])

    def _send_chain(self, stream: Stream, heads: list[Job]) -> None:
        flow, chain = stream.flow, stream.holders | stream.jobs
        if not (flow and stream.holders) or self._wanted(heads, flow) >> stream.rank & 1:
            return
        last = next(reversed(chain.values()))
        while (job := self._next_link(flow, chain, last)) and self._has_room(stream):
            if self._may_be_repeated(job, stream):
                return
            self._workflows.throttles.step_aside(job)
            self._send_alike(stream, [job], after=last.id)
            chain[job.id] = last = job

    def _next_link(self, flow: Flow, chain: dict[int, Job], last: Job) -> Job | None:
        template = last.template
        if template.output_rules or template.exit_timeout is not None or last.stop_reason:
            return None  # the agent could not tell whether it has succeeded
        job = self._workflows.sole_dependent(last, chain)
        return job if job and not flow.kind.throttle and self._may_go_early(job, flow) else None

    def _may_go_early(self, job: Job, flow: Flow) -> bool:
        """For a job that still waits for others."""
        if not job.urgency or job.id in self._prefetch.jobs or kind_of(job) != flow.kind:
            return False
        return self._queues.stopper_of(self._queues.of(job)) is None

    def _may_be_repeated(self, job: Job, stream: Stream) -> bool:
        """If its node were lost it could not go back to waiting, and so would lose its repeat."""
        lent = self._registry.known[stream.rank].is_lent
        return job.template.retry.times > 0 or (lent and job.template.requeues)

    def _next_stream(self, flow: Flow, wanted: int) -> Stream | None:
        """The streams take turns. `wanted` are the nodes that a better job is waiting for."""
        while flow.hungry:
            stream = flow.hungry.popleft()
            if not wanted >> stream.rank & 1 and self._has_room(stream):
                flow.hungry.append(stream)
                return stream
            stream.is_hungry = False
        return None

    def _send_alike(self, stream: Stream, jobs: list[Job], after: int = 0) -> None:
        """They have the same `_traits`, and no longer wait in a queue or for a throttle."""
        job, rank, holder = jobs[0], stream.rank, next(iter(stream.holders.values()))
        if not (stream.model and stream.model[0] is job.template):
            ((_, first),) = launches(job, holder.current.first, 0, 0, ("", 0), PrefetchedLaunch)
            self._dispatch.locate([(rank, first)], [rank])
            stream.model = job.template, first
        limit = job.duration
        if not limit and self._registry.ends and (end := self._scheduler.end_of([rank])):
            limit = end - self._ledger.now
        launch = adapted(stream.model[1], job, limit)
        if not after and self._workflows.failure_limits.covers(job):
            after = ANY_SUCCESS
        launch.stream, launch.after = stream.id, after
        self._prefetch.add(stream, jobs)
        self._ledger.order(rank, launch)
        for other in jobs[1:]:
            self._ledger.order(rank, replace(launch, job=other.id))
        self._room[stream] -= len(jobs)

    def _has_room(self, stream: Stream) -> bool:
        if stream not in self._room:
            self._room[stream] = self._open(stream)
            self._prefetch.changed[stream] = None
        return self._room[stream] > 0

    def _open(self, stream: Stream) -> int:
        """Tells the plan and the agent of its holders, and returns how many jobs it may take."""
        flow, rank, now = stream.flow, stream.rank, self._ledger.now
        if not stream.jobs:
            self._end_lease(stream)
            stream.id, stream.model = next(self._stream_ids), None
        for job in [job for job in stream.holders.values() if job.id not in stream.told]:
            if not flow or kind_of(job) != flow.kind or job.stop_reason or not job.running:
                self._prefetch.drop_holder(job)
        young = sum(now - (job.t_run or 0) < SHORT_SECONDS for job in stream.holders.values())
        if not (flow and flow.streak and young) or stream.recalled:
            return 0
        each = min(1 + int(_AHEAD_SECONDS / flow.typical_seconds), flow.streak)
        wanted = young * each - len(stream.jobs)
        on_node = len(self._prefetch.by_rank.get(rank, ()))
        wanted = min(wanted, max(_MOST_ON_A_NODE, 2 * young) - on_node)
        if wanted <= 0 or not (self._node_stays(stream) and self._extend_lease(stream)):
            return 0
        for job in stream.holders.values():
            if job.id not in stream.told:
                stream.told.add(job.id)
                self._ledger.order(rank, PassOn(job.id, job.current.number, stream.id))
        return wanted

    def _node_stays(self, stream: Stream) -> bool:
        """Whether a job that is sent now could run to its limit there."""
        registry, rank, holder = self._registry, stream.rank, next(iter(stream.holders.values()))
        if rank not in registry.up or rank in registry.drains:
            return False
        if self._horizon < self._latest_end(holder):
            return False
        if registry.known[rank].group in registry.closing:
            return False
        end = self._scheduler.end_of([rank]) if registry.ends else 0.0
        needed = holder.duration or holder.template.elasticity.grace
        return not 0 < end < self._ledger.now + PREFETCH_KEEPS_SECONDS + _LEASE_SECONDS + needed

    def _latest_end(self, job: Job) -> float:
        latest_start = self._ledger.now + PREFETCH_KEEPS_SECONDS + _LEASE_SECONDS
        return expiration_of(latest_start, job.duration) or math.inf

    def _extend_lease(self, stream: Stream) -> bool:
        """Has the plan count on the resources until the last job could end, or refuses."""
        flow, holders = stream.flow, list(stream.holders.values())
        if not (flow and flow.kind.duration):
            return True
        until = self._latest_end(holders[0])
        if until - _LEASE_SECONDS <= stream.until:
            until, holders = stream.until, [job for job in holders if job.id not in stream.told]
        places: set[Place] = {stream.rank, *dict(flow.kind.shape.pools)}
        reserved = self._allocation.reserved_before(until, places) if holders else ()
        if any(kind_of(job) != flow.kind for job in reserved):
            return False
        stream.until = until
        for job in holders:
            self._allocation.expect_end(job, until)
        return True

    def _end_lease(self, stream: Stream) -> None:
        if stream.until:
            for job_id in stream.told:
                if (job := stream.holders[job_id]).running and job.current.holds_resources:
                    self._allocation.set_expiration(job, job.current.limit.expiration)
        stream.until = 0.0
        stream.told.clear()

    def _fits_now(self, flow: Flow) -> bool:
        kind, scheduler = flow.kind, self._scheduler
        if scheduler.free_cores() < kind.shape.least.cores:
            return False
        shape = self._queues.shape_in(kind.shape, self._queues.in_effect_for(kind.queue).name)
        return scheduler.fits_now(shape, self._ledger.now, kind.duration)

    def _wanted(self, rivals: list[Job], flow: Flow) -> int:
        """The nodes on which these queued jobs would be held up by jobs of the flow."""
        nodes, own = 0, self._queues.in_effect_for(flow.kind.queue)
        for job in rivals:
            rules = self._queues.of(job)
            same_queue = (rules.parent or rules.name) == (own.parent or own.name)
            for shape in job.template.shapes:
                if same_queue or dict(shape.pools).keys() & dict(flow.kind.shape.pools):
                    return _ALL_NODES
                nodes |= self._scheduler.nodes_usable(self._queues.shape_in(shape, rules.name))
        return nodes
