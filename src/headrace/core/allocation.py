"""The manager's side of the scheduler interface.

The whole queue is kept here. The scheduler sees only the best `queue-depth` jobs of each queue,
so the cost of a decision does not grow with the rest, and a job that outranks one of them takes
its place.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

from headrace.core.job import Job
from headrace.core.lane import ID_BITS, Lane
from headrace.core.queues import Queues
from headrace.formats.queue_rules import QueueRules, seconds_in
from headrace.formats.rset import ResourceSet
from headrace.formats.settings import SchedulerConfig
from headrace.formats.urgency import MAX_PRIORITY
from headrace.sched.interface import Denial, Grant, NodeSpec, ResourceRequest
from headrace.sched.scheduler import Scheduler


class Allocation:
    def __init__(self, scheduler: Scheduler, queues: Queues, config: SchedulerConfig) -> None:
        self.scheduler = scheduler
        self._queues = queues
        self._depth = config.queue_depth or 2**63
        self._aging_ms = round(seconds_in(config.aging) * 1000)
        self._request_ids = count(1)
        self._lanes: dict[str, Lane] = defaultdict(lambda: Lane(self._key))
        self._asked: dict[int, Job] = {}  # by request id
        self._request_of: dict[int, int] = {}  # by job id, whether asked or granted

    def hello(self, nodes: Iterable[NodeSpec], jobs: Iterable[Job]) -> None:
        held = [self._grant(job, job.current.holding) for job in jobs if job.running]
        self.scheduler.hello(nodes, held)

    def enqueue(self, job: Job) -> None:
        """Queues a job, or takes note of its new priority or duration. A held job stays out."""
        self.withdraw(job)
        if job.priority:
            self._lane(job).add(job)

    def withdraw(self, job: Job) -> None:
        self._lane(job).discard(job)
        if self._asked.pop(self._request_of.get(job.id, 0), None):
            self.scheduler.cancel(self._request_of.pop(job.id))

    def withdraw_stopped(self) -> None:
        for job in list(self._asked.values()):
            if self._queues.stopper_of(self._queues.of(job)) is not None:
                self.enqueue(job)

    def nodes_changed(self) -> None:
        for lane in self._lanes.values():
            lane.take_back_deferred()

    def compact(self) -> None:
        for lane in self._lanes.values():
            lane.behind = dict(lane.behind.items())

    def best(self) -> Job | None:
        """The job at the head of all the queues."""
        heads = [head for lane in self._lanes.values() if (head := lane.best_behind())]
        return min([*self._asked.values(), *heads], key=self._key, default=None)

    def eligible(self) -> Iterator[Job]:
        """Every queued job that only lacks resources, in no order."""
        for name, lane in self._lanes.items():
            if self._queues.stopper_of(self._queues.rules.get(name) or QueueRules()) is None:
                for jobs in (lane.asked, lane.deferred, lane.behind):
                    yield from jobs.values()

    def ahead_of(self, job: Job) -> list[Job]:
        lane, key = self._lane(job), self._key(job)
        queued = (*lane.asked.values(), *lane.behind.values())
        return sorted((other for other in queued if self._key(other) < key), key=self._key)

    def outranks(self, job: Job) -> bool:
        best = self.best()
        return best is not None and self._key(best) < self._key(job)

    def estimate(self, job: Job, now: float) -> float | None:
        request_id = self._request_of.get(job.id, 0)
        return self.scheduler.estimate(request_id, now) if request_id in self._asked else None

    def assume(self, job: Job, resources: ResourceSet) -> None:
        self.scheduler.assume(self._grant(job, resources))

    def free(self, job: Job, part: ResourceSet, final: bool) -> None:
        self.scheduler.free(self._request_of[job.id], part)
        if final:
            del self._request_of[job.id]

    def set_expiration(self, job: Job, expiration: float) -> None:
        self.scheduler.expiration(self._request_of[job.id], expiration if job.duration else 0.0)

    def answers(self, now: float) -> Iterator[tuple[Job, ResourceSet | str]]:
        """Jobs with their resources, or with the reason why they will never get any."""
        self._ask()
        while self._asked and (answers := self.scheduler.schedule(now)):
            for answer in answers:
                job = self._asked.pop(answer.id)
                self._lane(job).discard(job)
                if isinstance(answer, Grant):
                    yield job, answer.resources
                    continue
                del self._request_of[job.id]
                if isinstance(answer, Denial):
                    yield job, answer.reason
                else:
                    self._lane(job).deferred[job.id] = job
            self._ask()

    def _ask(self) -> None:
        """Brings the best jobs of each queue before the scheduler."""
        for name, lane in self._lanes.items():
            rules = self._queues.rules.get(name) or QueueRules()
            if self._queues.stopper_of(rules) is not None:
                continue
            while job := lane.best_behind():
                worst = None
                if len(lane.asked) >= self._depth and not (worst := lane.outranked_by(job)):
                    break
                lane.promote(job)
                if worst:
                    self.enqueue(worst)
                self._request(job, rules)

    def _request(self, job: Job, rules: QueueRules) -> None:
        request = ResourceRequest(
            job.id,
            job.userid,
            job.priority or 0,
            job.t_submit,
            job.duration,
            rules.parent or rules.name,
            next(self._request_ids),
            self._queues.shape_in(job.template.shape, rules.name),
            self._key(job),
        )
        self._asked[request.id], self._request_of[job.id] = job, request.id
        self.scheduler.alloc(request)

    def _grant(self, job: Job, resources: ResourceSet) -> Grant:
        self._request_of[job.id] = grant_id = next(self._request_ids)
        return Grant(grant_id, resources if job.duration else resources._replace(expiration=0.0))

    def _lane(self, job: Job) -> Lane:
        return self._lanes[self._queues.of(job).name if self._queues.named else ""]

    def _key(self, job: Job) -> int:
        """By priority, then by id. All jobs age alike, so aging never reorders those queued."""
        rank = MAX_PRIORITY - (job.priority or 0)
        if self._aging_ms:
            rank = rank * self._aging_ms + int((job.t_sched or 0) * 1000)
        return rank << ID_BITS | job.id
