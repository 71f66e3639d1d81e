"""Drives the core from one moment to the next, standing in for the clock, the store and the agents.

Within a moment, jobs end first, then others arrive, and then the scheduler decides.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn, cast

import msgspec

from headrace.config.settings import SchedulerConfig
from headrace.core.core import Core
from headrace.core.face.core import CoreFace
from headrace.core.ids import IdGenerator
from headrace.core.invariants import InvariantChecker
from headrace.core.job import Job
from headrace.core.ledger import Saved, Step
from headrace.core.queue.policy_choice import PolicyLoaders
from headrace.core.workflow.records import Records
from headrace.errors import HeadraceError, RefusedError
from headrace.model.job.eventlog import Event
from headrace.model.orders import Exited, Launch, Resume, Started, Suspend, Terminate
from headrace.sim.malleable import RESIZE_SECONDS, speed
from headrace.sim.workload import SimulatedJob, Workload, pace

_SLOWDOWN_BOUND_SECONDS = 10.0


@dataclass(slots=True)
class Run:
    job: SimulatedJob
    start: float = math.nan
    end: float = math.nan
    core_seconds: float = 0.0
    due: float = math.nan  # when it will end, unless it is resized
    speed: float = 1.0
    paused_until: float = 0.0
    left: float = math.nan  # while it is suspended, how long it has still to run
    shards: list[tuple[int, int]] = field(default_factory=list)  # the token and rank of each launch
    events: list[Event] = field(default_factory=list)  # only if they are asked for


class _NoRecords:
    """No simulated job has a dependency, so nothing is ever looked up."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AssertionError(f"a simulation has no {name}")


class Simulation:
    def __init__(
        self,
        workload: Workload,
        scheduler: SchedulerConfig,
        policies: PolicyLoaders,
        *,
        keep_events: bool = False,
        check: bool = False,
        username: Callable[[int], str] = str,
    ) -> None:
        self.runs: list[Run] = []
        self.skipped = workload.skipped
        self.waiting = self.ended = 0
        self._cores = sum(len(node.whole.cores) for node in workload.nodes)
        self.arrivals = deque(workload.jobs)
        self._active: dict[int, Run] = {}
        self._exits: list[tuple[float, int]] = []  # time and job; a resize leaves a stale one
        self._keep_events = keep_events
        self.now = now = workload.jobs[0].submit if workload.jobs else workload.epoch
        config = msgspec.structs.replace(workload.config, scheduler=scheduler)
        records, ids = cast(Records, _NoRecords()), IdGenerator(now)
        core = Core(config, records, ids, Saved(), now, policies=policies, username=username)
        core.prefetching = False
        self.core = CoreFace(core, logs_waits=False)
        self._check = partial(InvariantChecker().after_step, core) if check else None
        for node in workload.nodes:
            self.core.nodes.connected(node)

    def run(self, on_progress: Callable[[int], None] = lambda ended: None) -> None:
        while self.advance():
            on_progress(self.ended)
        if self._active:
            raise HeadraceError(f"the policy left {len(self._active)} jobs waiting on idle nodes")

    def advance(self) -> bool:
        """Moves to the next exit, arrival or timer, and returns whether there was one."""
        core, exits, arrivals = self.core, self._exits, self.arrivals
        if fault := core.queues.fault:
            raise HeadraceError(f"the scheduler stopped: {fault}")
        next_exit = exits[0][0] if exits else math.inf
        next_timer = max(core.next_due or math.inf, self.now)
        self.now = now = min(next_exit, next_timer, arrivals[0].submit if arrivals else math.inf)
        if now == math.inf:
            return False
        core.begin(now + 1e-6 if now == next_timer else now)  # the core rounds to microseconds
        while exits and exits[0][0] <= now:
            due, job_id = heapq.heappop(exits)
            if (run := self._active.get(job_id)) and run.due == due:
                for token, rank in run.shards:
                    core.nodes.report(rank, Exited(job_id, token, now, 0, 0, 0.0))
        while arrivals and arrivals[0].submit <= now:
            self._submit(arrivals.popleft())
        while self._obey(core.end()):
            pass
        return True

    def summary(self) -> dict[str, float]:
        runs = self.runs
        makespan = max(run.end for run in runs) - runs[0].job.submit if runs else 0.0

        def mean(value: Callable[[Run], float]) -> float:
            return math.fsum(map(value, runs)) / len(runs) if runs else 0.0

        def slowdown(run: Run) -> float:
            bound = max(run.job.runtime, _SLOWDOWN_BOUND_SECONDS)
            return max(1.0, (run.end - run.job.submit) / bound)

        used = math.fsum(run.core_seconds for run in runs)
        return {
            "jobs": len(runs),
            "skipped": self.skipped,
            "mean_wait": mean(lambda run: run.start - run.job.submit),
            "max_wait": max((run.start - run.job.submit for run in runs), default=0.0),
            "mean_turnaround": mean(lambda run: run.end - run.job.submit),
            "mean_bounded_slowdown": mean(slowdown),
            "utilization": used / (self._cores * makespan) if makespan else 0.0,
            "makespan": makespan,
        }

    def _submit(self, job: SimulatedJob) -> None:
        try:
            self.core.queues.check_admissible(job.template)
            self.core.users.check_submit(job.userid, [job.template])
        except RefusedError:
            self.skipped += 1
            return
        (job_id,) = self.core.submit([(job.template, job.name)], job.userid, job.urgency)
        self._active[job_id] = run = Run(job)
        self.runs.append(run)
        self.waiting += 1

    def _obey(self, step: Step) -> bool:
        """Plays the agents' part. Returns whether the core needs another step at this moment."""
        if self._check:
            self._check(step)
        if self._keep_events:
            for job, event in step.posted:
                self._active[job.id].events.append(event.to_entry())
        more = self.core.busy
        for rank, order in step.orders:
            if isinstance(order, Launch):
                self._launch(rank, order)
                more |= order.awaited
            elif isinstance(order, Terminate):
                self.core.nodes.report(rank, Exited(order.job, order.attempt, self.now, 0, 0, 0.0))
                more = True
            elif isinstance(order, Suspend | Resume):
                self._pause_or_continue(order)
        for job in step.jobs.values():
            if job.t_inactive:
                self._ended(job)
            elif job.template.elasticity.malleable and job.running:
                more |= self._follow_size(job)
        return more

    def _launch(self, rank: int, order: Launch) -> None:
        run = self._active[order.job]
        if math.isnan(run.start):
            run.start, self.waiting = self.now, self.waiting - 1
            if run.job.width:
                run.speed = speed(run.job.width, self.core.size_of(self.core.jobs[order.job]))
            elif order.alternative:
                run.speed = pace(run.job.template, self.core.jobs[order.job].duration)
            self._expect_end(order.job, self.now + run.job.runtime / run.speed)
        run.shards.append((order.attempt, rank))
        self.core.nodes.report(rank, Started(order.job, order.attempt, self.now))

    def _pause_or_continue(self, order: Suspend | Resume) -> None:
        """Each of a job's nodes gets the order, and the first does for all."""
        run = self._active[order.job]
        if isinstance(order, Suspend) and math.isnan(run.left):
            run.left, run.due = run.due - self.now, math.nan
        elif isinstance(order, Resume) and not math.isnan(run.left):
            self._expect_end(order.job, self.now + run.left)
            run.left = math.nan

    def _follow_size(self, job: Job) -> bool:
        """A shrink is confirmed at once, and then the job stands still while it adapts."""
        run, resize = self._active[job.id], job.current.resizing.shrinking
        if not run.job.width or job.current.tasks_gone or job.current.suspension:
            return False
        if asked := bool(resize and not resize.confirmed):
            self.core.controls.confirm_shrink(job)
        if (new := speed(run.job.width, self.core.size_of(job))) != run.speed:
            work = max(run.due - max(self.now, run.paused_until), 0) * run.speed
            run.speed, run.paused_until = new, max(self.now, run.paused_until) + RESIZE_SECONDS
            self._expect_end(job.id, run.paused_until + work / new)
        return asked

    def _expect_end(self, job_id: int, time: float) -> None:
        self._active[job_id].due = time
        heapq.heappush(self._exits, (time, job_id))

    def _ended(self, job: Job) -> None:
        run = self._active.pop(job.id)
        self.ended += 1
        run.end, run.core_seconds = self.now, job.current.usage.seconds[0]
