"""The pending jobs of one queue, in order. Only a few of them are shown to the scheduler.

A job is `behind`, in a lane, until it is among the best. It is then `asked` while the scheduler has
its request, and `deferred` if the scheduler finds that the nodes which it needs are down. One that
could start at once is asked out of its turn, for one decision, and is then `offered` as well.
A lane is parked, and so out of the order, while a limit on its user keeps its jobs from starting.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Hashable

from headrace.core.job import Job
from headrace.core.queue.lanes import Lane, Likeness, length_of, likeness_of
from headrace.core.queue.order import ID_MASK, Order


class PendingQueue:
    def __init__(self, order: Order, allows: Callable[[Job], bool] | None) -> None:
        self.key = order.key
        self._order, self._allows = order, allows
        self.reorderings = 0
        self._parked: dict[int, dict[Lane, None]] = {}  # by user id
        self.likenesses = OrderedDict[Hashable, Likeness]()
        self.coreless = 0  # how many of them need no core
        self.unseen = 0  # how many of them the look-ahead has yet to see
        self._heads: list[int] = []  # a heap of the lanes' keys, with stale ones
        self._lane_count = 0
        self.behind: dict[int, Lane] = {}  # these four by job id
        self.asked: dict[int, Job] = {}
        self.offered: dict[int, Job] = {}
        self.deferred: dict[int, Job] = {}  # until a node comes up
        self._in_turn: dict[int, int] = {}  # the keys of those that are asked, and not offered

    def add(self, job: Job) -> None:
        name = likeness_of(job)
        if (likeness := self.likenesses.get(name)) is None:
            likeness = self.likenesses[name] = Likeness(name, job)
            self.coreless += not likeness.cores
        owner = job.userid, self._order.standing_of(job)
        if (lane := likeness.lanes.get(owner)) is None:
            lane = likeness.lanes[owner] = Lane(likeness, *owner, self._order.place)
            self._lane_count += 1
        if (length := length_of(job)) < likeness.shortest:
            likeness.shortest = length
        self.behind[job.id], self.unseen = lane, len(self.likenesses)
        if lane.add(job):
            self._list(lane)

    def discard(self, job: Job) -> None:
        if (lane := self.behind.pop(job.id, None)) is None:
            self.asked.pop(job.id, None)
            self._in_turn.pop(job.id, None)
            self.offered.pop(job.id, None)
            self.deferred.pop(job.id, None)
        elif lane.remove(job):
            self._list(lane)
        elif not lane.jobs:
            self._close(lane)

    def in_line(self) -> list[Job]:
        """Those that others may have to wait for, in no order."""
        jobs = list(self.asked.values())
        for lane in self.lanes():
            if not self._is_parked(lane):
                jobs += lane.jobs.values()
        return jobs

    def is_in_line(self, job_id: int) -> bool:
        return job_id in self.behind or job_id in self.asked

    def lanes(self) -> list[Lane]:
        return [lane for each in self.likenesses.values() for lane in each.lanes.values()]

    def best_behind(self) -> Job | None:
        heads = self._heads
        while heads:
            lane = self.behind.get(job_id := heads[0] & ID_MASK)
            if lane and lane.key == heads[0] and (not self._allows or self.admits(lane)):
                return lane.jobs[job_id]
            heapq.heappop(heads)
        return None

    def admits(self, lane: Lane) -> bool:
        """Whether its user's limits let its jobs start. If not, it is parked."""
        if self._allows and not self._is_parked(lane) and not self._allows(lane.head):
            self._parked.setdefault(lane.userid, {})[lane] = None
        return not self._is_parked(lane)

    def unpark(self, userid: int) -> None:
        for lane in self._parked.pop(userid, ()):
            self._list(lane)
            self.unseen = len(self.likenesses)

    def reorder(self) -> None:
        """Call when standings have changed."""
        self.reorderings += 1
        lanes = self.lanes()
        for lane in lanes:
            lane.rekey()
        self._heads = sorted(lane.key for lane in lanes)
        self._in_turn = {job_id: self.key(self.asked[job_id]) for job_id in self._in_turn}

    def head(self) -> Job | None:
        behind = self.best_behind()
        if not self.asked:
            return behind
        keys = [*self._in_turn.values(), *map(self.key, self.offered.values())]
        return behind if behind and self._heads[0] < min(keys) else self.asked[min(keys) & ID_MASK]

    def promote(self, job: Job) -> None:
        """Moves the job that `best_behind` has just returned to `asked`."""
        key = heapq.heappop(self._heads)
        self.discard(job)
        self.asked[job.id], self._in_turn[job.id] = job, key

    def offer(self, job: Job) -> None:
        self.discard(job)
        self.asked[job.id] = self.offered[job.id] = job

    def outranked(self) -> Job | None:
        """The worst of those asked in their turn, if the job from `best_behind` is better."""
        worst = max(self._in_turn.values())
        return self.asked[worst & ID_MASK] if self._heads[0] < worst else None

    def take_back_deferred(self) -> None:
        deferred, self.deferred = self.deferred, {}
        for job in deferred.values():
            self.add(job)

    def compact(self) -> None:
        self.behind = dict(self.behind.items())
        for lane in self.lanes():
            lane.jobs = dict(lane.jobs.items())

    def check(self) -> None:
        """Asserts that the order is that of the jobs' keys."""
        for lane in self.lanes():
            assert lane.key == min(map(self.key, lane.jobs.values())), "a lane is out of order"
            assert self._is_parked(lane) or lane.key in self._heads, "a lane has left the order"
        for job_id, key in self._in_turn.items():
            assert key == self.key(self.asked[job_id]), "an asked job is out of order"

    def _is_parked(self, lane: Lane) -> bool:
        return lane in self._parked.get(lane.userid, ())

    def _list(self, lane: Lane) -> None:
        heapq.heappush(self._heads, lane.key)
        if len(self._heads) > 2 * self._lane_count + 100:
            self._heads = sorted(lane.key for lane in self.lanes())

    def _close(self, lane: Lane) -> None:
        likeness = lane.likeness
        del likeness.lanes[lane.userid, lane.standing]
        self._lane_count -= 1
        if lane.userid in self._parked:
            self._parked[lane.userid].pop(lane, None)
        if not likeness.lanes:
            del self.likenesses[likeness.name]
            self.coreless -= not likeness.cores
