"""Why a queued job has not started. Nothing is stored: it is worked out when somebody asks."""

import shlex
from typing import NamedTuple

from headrace.core.core import Core
from headrace.core.job import Job
from headrace.core.queue.pending import PendingQueue
from headrace.core.queue.queues import called
from headrace.core.users.fair_share import FairShare
from headrace.core.why.reserved import Reserved
from headrace.formats import duration, hostlist
from headrace.formats.jobid import JobID
from headrace.formats.text import plural
from headrace.model.resources.amount import CORES, GPUS, KINDS
from headrace.model.resources.requirement import describe_requirement
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import Shape

_SHORTAGES = (*(kind.name for kind in KINDS), "nodes", "groups")  # any other is the name of a pool
_MOST_NAMED = 3  # equivalent requests, in a sentence


class Reason(NamedTuple):
    kind: str  # one word
    text: str  # follows the job's name
    estimate: float | None = None  # of its start
    in_turn: bool = False  # whether it only has to wait for other jobs


class Reasons:
    """Caches what it finds for each shape, so make a new one for each request."""

    def __init__(self, core: Core, now: float, instance_runs: bool = True) -> None:
        self._instance_runs = instance_runs
        self._core = core
        self._now = now
        self._reserved = Reserved(core, now)
        self._by_shape: dict[tuple[Shape, int], Reason] = {}
        self._heads: dict[PendingQueue, Job | None] = {}

    def of(self, job: Job) -> Reason:
        """For a job in SCHED."""
        core = self._core
        if job.attempt and (delay := job.attempt.outcome.not_before - self._now) > 0:
            text = f"waits out its retry delay for another {duration.encode(delay)}"
            return Reason("retry-delay", text, job.attempt.outcome.not_before)
        if not job.priority and job.urgency and job.binding("throttle"):
            limit = core.workflows.throttles.limit_of(job)
            return Reason("throttle", f"waits for another turn under --throttle={limit}")
        if not job.priority:
            cure = f"headrace job urgency {JobID(job.id)} default"
            return Reason("held", f"is held; `{cure}` releases it")
        if (awaited := core.registry.awaited_allocation) and not core.registry.up:
            return Reason("instance-stopped", f"waits for {awaited}")
        if not self._instance_runs:
            cure = "headrace start --detach"
            return Reason("instance-stopped", f"waits for the instance to be started with `{cure}`")
        if core.queues.disk_full:
            cure = "free some space there, perhaps with `headrace job purge`"
            return Reason("disk-full", f"waits because the state's disk is full; {cure}")
        if (queue := core.queues.stopper_of(core.queues.of(job))) is not None:
            note = core.queues.stopped[queue]
            cure = f"`headrace queue start{queue and f' {shlex.quote(queue)}'}` starts it"
            text = f"waits because {called(queue)} is stopped{note and f' ({note})'}; {cure}"
            return Reason("queue-stopped", text)
        if fault := core.scheduler.fault:
            cure = "`headrace sched load NAME` resumes it"
            return Reason("no-scheduler", f"waits because scheduling stopped: {fault}; {cure}")
        return self._in_started_queue(job)

    def _in_started_queue(self, job: Job) -> Reason:
        core = self._core
        if not job.attempt and (start_at := job.template.timing.start_at) > self._now:
            text = f"waits for its --start-at, in {duration.encode(start_at - self._now)}"
            if risk := self._reserved.risk(job):
                text += f", but is at risk, since {risk}"
            return Reason("start-at", text, core.allocation.estimate(job, self._now))
        if (limits := core.users.limits) and (excess := limits.excess(job)):
            return Reason("user-limit", limits.describe(job, excess))
        if core.allocation.is_awaited(job):
            return Reason("reclaiming", "waits for malleable jobs to give back what is kept for it")
        reason = self._for_requests(job)
        reason = reason._replace(estimate=core.allocation.estimate(job, self._now))
        other = self._reserved.holding_up(job) if reason.kind == "priority" else None
        if reason.in_turn and (other := other or self._reserved.ending_at(reason.estimate)):
            text = f"{reason.text} after the reservation of {JobID(other.id)} ({other.name})"
            reason = reason._replace(text=text)
        if reason.in_turn and core.users.shares:
            reason = self._with_share(core.users.shares, job, reason)
        return reason

    def _for_requests(self, job: Job) -> Reason:
        """Of equivalent requests, the first that only has to wait for other jobs gives the kind."""
        reasons, lasting = [], self._core.scheduler.nodes_lasting
        for shape in self._core.queues.shapes_of(job):
            key = shape, lasting(self._now, shape.limit_or(job.duration))
            if key not in self._by_shape:
                self._by_shape[key] = self._for_shape(*key)
            reasons.append(self._by_shape[key])
        if not reasons[1:]:
            return reasons[0]
        others = (each.text.removeprefix("waits ") for each in reasons[1:_MOST_NAMED])
        text = ", or ".join((reasons[0].text, *others))
        if more := len(reasons[_MOST_NAMED:]):
            text += f", or for {more} more"
        return next((each for each in reasons if each.in_turn), reasons[0])._replace(text=text)

    def _with_share(self, shares: FairShare, job: Job, reason: Reason) -> Reason:
        allocation = self._core.allocation
        if (pending := allocation.pending_of(job)) not in self._heads:
            self._heads[pending] = pending.head()
        if not ((head := self._heads[pending]) and allocation.order.precedes_by_share(head, job)):
            return reason
        own, other = shares.account_of(job), shares.account_of(head)
        factors = f"{own.name} has the factor {own.factor:.3g}, "
        factors += f"and {other.name} has {other.factor:.3g}"
        return reason._replace(
            kind="fair-share", text=f"{reason.text}, with a lower fair share ({factors})"
        )

    def _for_shape(self, shape: Shape, lasting: int) -> Reason:
        scheduler, needs = self._core.scheduler, describe_needs(shape)
        if not scheduler.could_fit(shape):
            text = f"waits for {needs}, on nodes that the instance does not have now"
            return Reason("no-nodes", text)
        if not scheduler.could_fit(shape, lasting):
            text = f"waits for {needs}, in an allocation that has time left for it"
            return Reason("allocation-ends", text)
        if not scheduler.could_fit(shape, scheduler.nodes_up() & lasting):
            down = scheduler.down_for(shape)
            drained = any(rank in self._core.registry.drains for rank in down)
            text = f"waits for {needs}, and {self._describe_down(down)}"
            return Reason("node-drained" if drained else "node-down", text)
        shortage = scheduler.shortage(shape)
        kind = "priority" if shortage is None else shortage if shortage in _SHORTAGES else "pool"
        text = f"waits for {needs}" if shortage else f"waits its turn for {needs}"
        if shortage and (fullest := scheduler.fullest_fit(shape)):
            text += f" ({fullest.describe()})"
        if down := scheduler.down_for(shape):
            text += f", while {self._describe_down(down)}"
        return Reason(kind, text, in_turn=True)

    def _describe_down(self, ranks: list[int]) -> str:
        registry, states = self._core.registry, dict[str, list[str]]()
        for rank in ranks:
            drain = registry.drains.get(rank)
            state = "drained" + (drain.reason and f" ({drain.reason})") if drain else "down"
            states.setdefault(state, []).append(registry.known[rank].whole.host)
        phrases = [
            f"{hostlist.encode(hosts)} {'are' if hosts[1:] else 'is'} {state}"
            for state, hosts in states.items()
        ]
        more = [f"{len(phrases) - 3} more are out for other reasons"] if phrases[3:] else []
        return " and ".join(phrases[:3] + more)


def describe_needs(shape: Shape) -> str:
    amount, cores, nodes = (shape.without(GPUS) if shape.share else shape).least
    whole = bool(nodes and shape.exclusive)  # and so with all their cores, however many
    needs = [] if whole and cores == nodes else ["at least " * whole + plural(cores, "core")]
    needs += [kind.describe(count) for kind in KINDS[1:] if (count := kind.count(amount))]
    if shape.share:
        slots = shape.parts[0].least_of(shape.slots[0])
        needs.append(f"{slots} times " * (slots > 1) + shape.share.describe())
    text = " and ".join([*needs, *(f"{units} of {name}" for name, units in shape.pools)])
    if nodes:
        text += " on " * bool(text) + plural(nodes, "whole node" if whole else "node")
    if where := shape.grouping.describe():
        text += f" {where}"
    return f"{text} with {describe_requirement(shape.requirement)}" if shape.requirement else text


def holders_of(core: Core, job: Job) -> list[Job]:
    """The running jobs that have what this one lacks now, for any of its equivalent requests."""
    shapes = filter(core.scheduler.could_fit, core.queues.shapes_of(job))
    return list({each: None for shape in shapes for each in _holders_for(core, shape)})


def _holders_for(core: Core, shape: Shape) -> list[Job]:
    lacking, nodes = core.scheduler.shortage(shape), core.scheduler.nodes_usable(shape)
    kind = next((kind for kind in KINDS if kind.name == lacking), CORES)

    def in_the_way(held: ResourceSet) -> bool:
        if lacking in core.scheduler.pools:
            return lacking in dict(held.pools)
        there = (share for share in held.nodes if nodes >> share.rank & 1)
        return any(share.gpus if kind is GPUS else kind.part(share.amount) for share in there)

    return [job for job in core.running_jobs() if in_the_way(job.current.holding)]
