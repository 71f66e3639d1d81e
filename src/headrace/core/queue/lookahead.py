"""Finds the jobs beyond the queue depth that could start at once.

One test passes over all the jobs of a likeness, so the work follows the number of different
requests, and not that of jobs. Where even those are many, each decision looks at some, and the
core stays busy until all have been seen.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter

from headrace.core.job import Job
from headrace.core.queue.lanes import Likeness, length_of
from headrace.core.queue.pending import PendingQueue

_LIKENESSES_A_DECISION = 64

CouldStart = Callable[[Job, float], bool]  # if it had this time limit, where 0 is none


def startable(
    pending: PendingQueue, could_start: CouldStart, free_cores: int, users: int
) -> list[Job]:
    """For each likeness, a job of each of its first few users who have one. The best come first."""
    if not (free_cores or pending.coreless):
        pending.unseen = 0
    count = min(pending.unseen, len(pending.likenesses), _LIKENESSES_A_DECISION)
    pending.unseen = pending.unseen - count if count == _LIKENESSES_A_DECISION else 0
    jobs: list[Job] = []
    for likeness in list(islice(pending.likenesses.values(), count)):
        pending.likenesses.move_to_end(likeness.name)
        if likeness.cores <= free_cores:
            jobs += islice(_startable_among(pending, likeness, could_start), users)
    return sorted(jobs, key=pending.key)


def _startable_among(
    pending: PendingQueue, likeness: Likeness, could_start: CouldStart
) -> Iterator[Job]:
    """Of each lane in turn its head, or else its shortest job."""
    example = next(iter(likeness.lanes.values())).head
    longest_fit, shortest_misfit = 0.0, math.nan

    def fits(length: float) -> bool:
        nonlocal longest_fit, shortest_misfit
        if length <= longest_fit or length >= shortest_misfit:
            return length <= longest_fit
        if could_start(example, 0.0 if length == math.inf else length):
            longest_fit = length
        else:
            shortest_misfit = length
        return length <= longest_fit

    if not fits(likeness.shortest):
        return
    shortest = math.inf
    for lane in sorted(likeness.lanes.values(), key=attrgetter("key")):
        if not pending.admits(lane):
            shortest = likeness.shortest
        elif fits(length_of(job := lane.head)) or fits(length_of(job := lane.shortest())):
            shortest = likeness.shortest
            yield job
        else:
            shortest = min(shortest, length_of(job))
    likeness.shortest = shortest
