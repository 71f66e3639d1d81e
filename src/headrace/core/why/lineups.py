"""The queues in order, with running totals, so that what is ahead of a job is one search.

A lineup costs a visit to each queued job. So a long one is made in slices, and serves until there
has been an event for every ten of its jobs: questions then add a bounded cost to each event,
however many are asked. What it says meanwhile is off by a few percent at most.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from headrace.core.job import Job
from headrace.core.queue.pending import PendingQueue
from headrace.core.why.inquiry import Inquiry
from headrace.core.why.runtimes import Estimate, Runtimes, Unknown, unknown_end
from headrace.model.job.states import DEPEND, SCHED

_SLICE_JOBS = 2000
_JOBS_AN_EVENT = 10
_SHORT_QUEUE = 200  # is lined up for each question


class Ahead(NamedTuple):
    jobs: int
    exact: bool
    first: Job | None
    work: Estimate  # in seconds of one core


class _Lineup:
    """It holds ids and not jobs, which would stay in memory after their end."""

    def __init__(self, inquiry: Inquiry, queue: PendingQueue) -> None:
        self.queue, self.reorderings = queue, queue.reorderings
        self.keys: list[int] = []
        self.ids: list[int] = []
        self.work = [0.0]  # before each job, as far as the first whose runtime is not known
        self.unknown = Unknown()  # why `work` ends there
        self.gone = 0  # how many at its head have since left the queue
        self.nodes_up = inquiry.core.scheduler.nodes_up()
        self.begun_at = self.made_at = inquiry.history.event_count()

    def serves(self, inquiry: Inquiry) -> bool:
        events = inquiry.history.event_count() - self.made_at
        return (
            len(self.ids) > max(_SHORT_QUEUE, events * _JOBS_AN_EVENT)
            and self.reorderings == self.queue.reorderings
            and self.nodes_up == inquiry.core.scheduler.nodes_up()
        )


class Lineups:
    def __init__(self) -> None:
        self._of_queue: dict[PendingQueue, _Lineup] = {}

    def prepare(self, inquiry: Inquiry, job: Job) -> Iterator[None]:
        """Makes the long ones that a question about this job may need, and yields after slices."""
        allocation, queues = inquiry.core.allocation, list[PendingQueue]()
        if job.state is SCHED:
            queues = [allocation.pending_of(job)]
        elif job.state is DEPEND:
            queues = allocation.pending_queues()
        for queue in queues:
            if len(queue.behind) + len(queue.asked) > _SLICE_JOBS:
                yield from self._renew(inquiry, queue)

    def ahead_of(self, inquiry: Inquiry, job: Job) -> Ahead:
        core = inquiry.core
        queue = core.allocation.pending_of(job)
        for _ in self._renew(inquiry, queue):
            pass
        lineup = self._of_queue[queue]
        end = bisect_left(lineup.keys, queue.key(job))
        while lineup.gone < end and not queue.is_in_line(lineup.ids[lineup.gone]):
            lineup.gone += 1
        if lineup.gone >= end:
            return Ahead(0, True, None, 0.0)
        work = lineup.work
        return Ahead(
            end - lineup.gone,
            lineup.begun_at == inquiry.history.event_count(),
            core.jobs[lineup.ids[lineup.gone]],
            work[end] - work[lineup.gone] if end < len(work) else lineup.unknown,
        )

    def _renew(self, inquiry: Inquiry, queue: PendingQueue) -> Iterator[None]:
        if queue in self._of_queue and self._of_queue[queue].serves(inquiry):
            return
        lineup, by_key = _Lineup(inquiry, queue), dict[int, Job]()
        for jobs in _slices(queue.in_line()):
            by_key.update(zip(map(queue.key, jobs), jobs, strict=True))
            yield
        lineup.keys = sorted(by_key)
        runtimes, widths = Runtimes(inquiry), inquiry.core.widths()
        for jobs in _slices(list(map(by_key.__getitem__, lineup.keys))):
            lineup.ids += [job.id for job in jobs]
            for job in jobs:
                if lineup.unknown.reason:
                    break
                if runtime := runtimes.whole(job):
                    lineup.work.append(lineup.work[-1] + runtime * widths.of(job.template.shape))
                else:
                    lineup.unknown = unknown_end(job)
            yield
        lineup.made_at = inquiry.history.event_count()
        self._of_queue[queue] = lineup


def _slices(jobs: list[Job]) -> Iterator[list[Job]]:
    rest = iter(jobs)
    while some := list(islice(rest, _SLICE_JOBS)):
        yield some
