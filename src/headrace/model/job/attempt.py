"""One attempt of a job: its shards, and what its events say of it as a whole.

As a rule there is one shard for each node, whose id is its rank. Growth adds shards with negative
ids, and a job whose tasks come and go singly has one for each slot.

The methods named `on_...` are the attempt's part of the fold, and only `fold.py` calls them. Each
change of a shard's phase goes through `_advance`, which keeps `on_rank` and the counts in step.
"""

from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass

from headrace.formats import idset
from headrace.formats.tree import Tree
from headrace.model.job import events, exec_events
from headrace.model.job.outcome import JobException
from headrace.model.job.shard import (
    CLEANED,
    EPILOG,
    EXITED,
    RELEASED,
    RUNNING,
    Phase,
    Shard,
    ShardPlan,
)
from headrace.model.job.suspension import BY_USER, Suspension
from headrace.model.job.terms import Term, Terms, after_restart, without_pools, without_units
from headrace.model.job.usage import NodePeak, TimeLimit, Usage
from headrace.model.resources.rset import (
    NodeShare,
    ResourceSet,
    merge_shares,
    sorted_pools,
    split_share,
    without_cores,
)


@dataclass(init=False)
class Outcome:
    failure: JobException | None = None  # why it was cut short, if it may be repeated
    larger: Tree | None = None  # as in the `abort` event
    interrupted: bool = False  # a task was still there to be told to end
    fault: int = 0  # the status of the task that brought the others down
    first_exit: float | None = None
    waitstatus: int | None = None
    requeued: bool = False
    not_before: float = 0.0  # for the next attempt
    finished: bool = False
    freed: bool = False


@dataclass(init=False)
class Scripts:
    in_prolog: bool = False
    in_epilog: bool = False
    prolog_status: int = 0  # the worst of any node
    epilog_status: int = 0


@dataclass(slots=True)
class Resizes:
    count: int  # of requests, in all attempts so far
    changed_at: float
    grown_at: float  # the time of the latest grant
    # At most one of these is under way.
    growing: events.GrowRequest | None = None
    shrinking: events.ShrinkRequest | None = None
    postponed: events.GrowRequest | None = None  # until that shrink is over

    @property
    def wanted(self) -> events.GrowRequest | None:
        return self.growing or self.postponed

    @property
    def request(self) -> events.ResizeRequest | None:
        return self.growing or self.shrinking

    @property
    def activity(self) -> str | None:
        return "growing" if self.growing else "shrinking" if self.shrinking else None


class Attempt:
    """A pending job has none, and so stays small."""

    suspension: Suspension | None = None
    resumed_at = 0.0
    terms: Terms = {}  # noqa: RUF012 (it is replaced, and never changed)

    def __init__(self, alloc: events.Alloc, last: "Attempt | None" = None) -> None:
        first, granted = alloc.resources, alloc.resources.starttime
        self.first = self.resources = first  # as it was granted, and as it has been resized
        self.annotations, self.shape, self.minimum = alloc.annotations, alloc.shape, alloc.minimum
        self.limit = TimeLimit(granted, alloc.began or granted, first.expiration, {})
        self.resizing: Resizes = Resizes(last.resizing.count if last else 0, granted, granted)
        self.scripts, self.outcome = Scripts(), Outcome()
        self.running_since = granted  # and then the latest start of a shard's tasks
        self.pools = self.own_pools = first.pools  # as they are now, and without any growth
        if last and alloc.began:  # a restart for a resize
            self.own_pools, self.terms = last.own_pools, after_restart(last.terms)
        self.port = 0  # on its first node, for its tasks to meet at

        # These carry over from one attempt to the next.
        self.number: int = last.number + 1 if last else 1
        self.free_repeats: int = last.free_repeats if last else 0  # those that cost no retry
        # The allocations that ended under it, since it last used up a try.
        self.cut_off_in: tuple[str, ...] = last.cut_off_in if last else ()
        self.started: bool = last.started if last else False
        self.metrics: dict[str, float] = last.metrics if last else {}
        self.usage: Usage = last.usage if last else Usage()

        self.shards: dict[int, Shard] = {}
        self.on_rank: dict[int, set[int]] = {}  # the shards that hold resources
        self.held_count = self.live_count = self.started_count = 0
        # By rank, and also for the nodes that a shrink has taken.
        self._peak_mem: dict[int, int] = {}
        self._most_cores: dict[int, int] = {}  # empty until it is resized
        self.first_shard = first.nodes[0].rank if first.nodes else 0  # the place of task 0
        self.next_task, self._lowest_id = 0, 0
        self._add_shards(first, alloc.plan, granted, by_rank=True)

    @property
    def tries(self) -> int:
        """How many attempts so far count against the job's retries."""
        return self.number - self.free_repeats

    @property
    def holds_resources(self) -> bool:
        return self.held_count > 0

    @property
    def tasks_gone(self) -> bool:
        return not self.live_count

    @property
    def ranks_with_failed_prolog(self) -> set[int]:
        """Only a node's first shard has run the prolog, and its failure counts for them all."""
        return {shard.share.rank for shard in self.shards.values() if shard.prolog_failed}

    @property
    def some_exited(self) -> bool:
        return self.live_count < len(self.shards)

    @property
    def held(self) -> list[int]:
        return [key for key, shard in self.shards.items() if shard.holds_resources]

    @property
    def live(self) -> list[int]:
        return [key for key, shard in self.shards.items() if shard.is_live]

    @property
    def leaving(self) -> list[int]:
        return [key for key in self.held if self.shards[key].leaving]

    @property
    def without_prolog(self) -> list[int]:
        """Of the latest grant only, since a restart keeps its nodes and runs no prolog on them."""
        latest = self.resizing.grown_at
        new = ((key, shard) for key, shard in self.shards.items() if shard.since == latest)
        return [key for key, shard in new if shard.opens_node and not shard.prolog_done]

    @property
    def awaiting_prolog(self) -> list[int]:
        if not self.scripts.in_prolog:
            return []
        return [key for key in self.without_prolog if self.shards[key].holds_resources]

    @property
    def holding(self) -> ResourceSet:
        """What it has not released or, while suspended, lent. Pools go back with the last shard."""
        nodes = self.shares_of(self.held)
        if self.suspension:
            nodes = without_cores(nodes)
        pools = self.pools if nodes else ()
        return self.resources._replace(nodes=nodes, pools=pools, expiration=self.limit.expiration)

    @property
    def borrowed(self) -> Counter[str]:
        """The units of pools that it has grown by."""
        return Counter(dict(self.pools)) - Counter(dict(self.own_pools))

    @property
    def activity(self) -> str | None:
        return "suspended" if self.suspension and self.held_count else self.resizing.activity

    @property
    def was_ever_suspended(self) -> bool:
        return bool(self.suspension or self.resumed_at)

    @property
    def running_since_resume(self) -> float:
        return self.resumed_at or self.running_since

    @property
    def fullest_node(self) -> NodePeak | None:
        """That with the most memory for each core. None if all were alike, or none was measured."""
        if not self._most_cores and len({len(node.cores) for node in self.first.nodes}) < 2:
            return None
        cores = self._most_cores or _cores_by_rank(self.first)
        nodes = (NodePeak(self._peak_mem.get(rank, 0), count) for rank, count in cores.items())
        fullest = max(nodes, key=lambda node: node.peak_mem / node.ncores)
        return fullest if fullest.peak_mem else None

    def time_suspended(self, now: float) -> float:
        return self.limit.paused + (max(0.0, now - self.suspension.since) if self.suspension else 0)

    def shards_on(self, rank: int) -> list[Shard]:
        return [self.shards[key] for key in self.on_rank[rank]]

    def holding_on(self, rank: int) -> tuple[NodeShare, ...]:
        shares = self.shares_of(self.on_rank[rank])
        return without_cores(shares) if self.suspension else shares

    def shares_of(self, shards: Iterable[int]) -> tuple[NodeShare, ...]:
        return merge_shares(self.shards[shard].share for shard in shards)

    def rank_of(self, shard: int) -> int:
        return self.shards[shard].share.rank

    def on_prolog(self, event: events.PrologStart | events.PrologFinish) -> None:
        self.scripts.in_prolog = isinstance(event, events.PrologStart)

    def on_epilog(self, event: events.EpilogStart | events.EpilogFinish) -> None:
        self.scripts.in_epilog = isinstance(event, events.EpilogStart)

    def on_start(self, event: events.Start) -> None:
        self.started = True

    def on_metric(self, event: events.Metric) -> None:
        self.metrics |= event.values

    def on_resource_update(self, event: events.ResourceUpdate) -> None:
        self.limit.expiration = event.expiration

    def on_suspend(self, event: events.Suspend) -> None:
        """A user may suspend a job that is already waiting for its cores."""
        since = self.suspension.since if self.suspension else event.timestamp
        self.suspension = Suspension(event.by, event.note, since, waits=event.by != BY_USER)
        self._charge_anew(event.timestamp)

    def on_resume_request(self, event: events.ResumeRequest) -> None:
        if self.suspension:
            self.suspension = self.suspension._replace(waits=True)

    def on_resume(self, event: events.Resume) -> None:
        if event.seconds is None:
            paused = round(self.time_suspended(event.timestamp), 6)
        else:
            paused = round(self.limit.paused + event.seconds, 6)
        for term in self.terms.values():
            term.until = round(term.until + paused - self.limit.paused, 6)
        self.limit.paused = paused
        self.suspension, self.resumed_at = None, event.timestamp
        self._charge_anew(event.timestamp)

    def on_abort(self, event: events.Abort) -> None:
        self.outcome.failure = JobException(str(event.type), 0, str(event.note))
        self.outcome.larger = event.larger
        if event.allocation is not None and event.allocation not in self.cut_off_in:
            self.cut_off_in += (event.allocation,)

    def on_free(self, event: events.Free) -> None:
        self.outcome.freed = True

    def on_release(self, event: events.Release) -> None:
        keys: Iterable[int] = self.shards
        if event.shard is not None:
            keys = [event.shard]
        elif event.resources.nodes:
            (part,) = event.resources.nodes
            keys = [k for k in self.on_rank[part.rank] if self.shards[k].share.cores == part.cores]
        elif not event.final:
            keys = [key for rank in idset.parse(event.ranks) for key in self.on_rank.get(rank, ())]
        self._release(keys, event)

    def on_requeue(self, event: events.Requeue) -> None:
        outcome = self.outcome
        outcome.requeued, outcome.waitstatus = True, int(event.status)
        outcome.not_before = event.not_before
        self.free_repeats += bool(event.free)
        if not event.free:
            self.cut_off_in = ()
        self._release(self.shards, event)

    def on_grow_request(self, event: events.GrowRequest) -> None:
        self.resizing.count = event.request
        self.resizing.growing, self.resizing.shrinking = event, None

    def on_shrink_request(self, event: events.ShrinkRequest) -> None:
        self.resizing.count = event.request
        if not event.leaving:  # units of pools go back at once, whatever else is under way
            self.terms = without_pools(self.terms, event.resources.pools, event.growth)
            return
        self.resizing.postponed = self.resizing.wanted
        self.resizing.growing, self.resizing.shrinking = None, copy(event)  # a confirm changes it
        for key, cores in event.leaving:
            shard = self.shards[key]
            if cores < len(shard.share.cores):  # the cores that leave become a shard of their own
                shard.share, part = split_share(shard.share, cores)
                self._charge(key, shard)
                shard = Shard(part, shard.since, tasks=0, opens_node=False)
                self._add_shard(self._take_id(), shard)
            shard.leaving = True
        if self.terms:
            staying = (shard.growth for shard in self.shards.values() if not shard.leaving)
            self.terms = without_units(self.terms, event.count, event.growth, staying)

    def on_shrink_confirm(self, event: events.ShrinkConfirm) -> None:
        if self.resizing.shrinking:
            self.resizing.shrinking.confirmed = True

    def on_resize_lapse(self, event: events.ResizeLapse) -> None:
        if (postponed := self.resizing.postponed) and postponed.request == event.request:
            self.resizing.postponed = None
        else:
            self.resizing.growing = self.resizing.shrinking = None

    def on_grow(self, event: events.Grow) -> None:
        pools, nodes = Counter(dict(event.resources.pools)), event.resources.nodes
        self.pools = sorted_pools(Counter(dict(self.pools)) + pools)
        if event.until and (asked := self.resizing.growing):
            term = Term(event.until, asked.count, pools, only_pools=not nodes)
            self.terms = self.terms | {event.request: term}
        if not nodes:
            self.resizing.growing = None
            return
        before = set(self.shards)
        self._add_shards(event.resources, event.plan, event.timestamp)
        for key in self.shards.keys() - before:
            self.shards[key].growth = event.request
        self.resizing.grown_at = event.timestamp
        self._resized(event.timestamp)

    def on_shrink(self, event: events.Shrink) -> None:
        if event.resources.pools:
            self.pools = sorted_pools(
                Counter(dict(self.pools)) - Counter(dict(event.resources.pools))
            )
            return
        # Those of a lost node have been released already.
        self._release(leaving := [key for key in self.shards if self.shards[key].leaving], event)
        for key in leaving:
            self.started_count -= self.shards.pop(key).started
        self._resized(event.timestamp)

    def on_shard_event(self, event: exec_events.ShardEvent) -> None:
        # If a shrink has taken the shard since, only what concerns the whole attempt counts.
        key = event.shard or event.rank
        shard = self.shards.get(key) or Shard(NodeShare(event.rank, "", ()), 0.0, phase=RELEASED)
        outcome, scripts = self.outcome, self.scripts
        if isinstance(event, exec_events.TasksStarted):
            self.running_since = event.timestamp
            if key in self.shards:
                self.started_count += not shard.started
                shard.started_at = event.timestamp
                shard.started, self.port = True, event.port or self.port
                self._advance(key, shard, RUNNING)
        elif isinstance(event, exec_events.TasksDone):
            outcome.interrupted |= event.interrupted
            shard.status, shard.without_mpi = event.status, event.without_mpi
            shard.peak_mem = event.peak_mem
            self._peak_mem[event.rank] = max(self._peak_mem.get(event.rank, 0), event.peak_mem)
            self._advance(key, shard, EXITED)
        elif isinstance(event, exec_events.TasksLost):
            outcome.interrupted |= event.interrupted
            self._advance(key, shard, EXITED)
        elif isinstance(event, exec_events.PrologDone):
            scripts.prolog_status = max(scripts.prolog_status, event.status)
            shard.prolog_done, shard.prolog_failed = True, bool(event.status)
        elif isinstance(event, exec_events.EpilogBegun):
            shard.epilog_began = event.timestamp
            self._advance(key, shard, EPILOG)
        elif isinstance(event, exec_events.EpilogDone | exec_events.EpilogLost):
            scripts.epilog_status = max(scripts.epilog_status, event.status)
            self._advance(key, shard, CLEANED)
        elif isinstance(event, exec_events.PrologsReady):
            self.limit.ready_at[event.granted] = event.timestamp
        elif isinstance(event, exec_events.FirstTaskExit):
            outcome.first_exit = event.timestamp
        elif isinstance(event, exec_events.TaskFault):
            outcome.fault = event.status

    def _advance(self, key: int, shard: Shard, phase: Phase) -> None:
        if phase <= shard.phase:
            return
        if shard.phase < EXITED <= phase:
            self.live_count -= 1
        shard.phase = phase
        if phase is RELEASED:
            self.held_count -= 1
            self.on_rank[rank := shard.share.rank].remove(key)
            if not self.on_rank[rank]:
                del self.on_rank[rank]

    def _release(
        self, keys: Iterable[int], event: events.Release | events.Requeue | events.Shrink
    ) -> None:
        held = [key for key in keys if key in self.shards and self.shards[key].holds_resources]
        self.usage.stop_charging(held, event.timestamp)
        self.usage.epilog_seconds += event.epilog_seconds or 0.0
        for key in held:
            self._advance(key, self.shards[key], RELEASED)

    def _resized(self, timestamp: float) -> None:
        before = self.resizing
        self.resizing = Resizes(before.count, timestamp, before.grown_at, growing=before.postponed)
        self.resources = self.first._replace(nodes=self.shares_of(self.shards), nslots=None)
        most = self._most_cores = self._most_cores or _cores_by_rank(self.first)
        for rank, cores in _cores_by_rank(self.resources).items():
            most[rank] = max(most.get(rank, 0), cores)

    def _add_shards(
        self, resources: ResourceSet, plan: ShardPlan | None, since: float, by_rank: bool = False
    ) -> None:
        for share in resources.nodes:
            if plan is None:
                self._add_shard(share.rank, Shard(share, since))
                continue
            pieces = [share]
            while plan.by_slot and len(pieces[0].cores) > plan.cores:
                pieces[:1] = split_share(pieces[0], plan.cores)
            for piece in pieces:
                opens = share.rank not in self.on_rank
                shard = Shard(piece, since, self.next_task, plan.tasks, plan.cores, opens)
                self._add_shard(share.rank if by_rank and opens else self._take_id(), shard)
                self.next_task += plan.tasks

    def _add_shard(self, key: int, shard: Shard) -> None:
        self.shards[key] = shard
        self.on_rank.setdefault(shard.share.rank, set()).add(key)
        self.held_count += 1
        self.live_count += 1
        self._charge(key, shard)
        if not shard.tasks:
            shard.status = 0
            self._advance(key, shard, EXITED)

    def _charge(self, key: int, shard: Shard) -> None:
        self.usage.start_charging(key, shard.share, max(shard.since, self.resumed_at))

    def _charge_anew(self, time: float) -> None:
        self.usage.stop_charging(held := self.held, time)
        for key in held:
            share = self.shards[key].share
            self.usage.start_charging(
                key, share._replace(cores=()) if self.suspension else share, time
            )

    def _take_id(self) -> int:
        self._lowest_id -= 1
        return self._lowest_id


def _cores_by_rank(resources: ResourceSet) -> dict[int, int]:
    return {node.rank: len(node.cores) for node in resources.nodes}
