"""What to say of a --start-at: whether it is at risk, and whom it holds up."""

import math
from functools import cached_property

from headrace.core.core import Core
from headrace.core.job import Job
from headrace.core.queue.order import start_at_of
from headrace.core.timing.deadlines import LATE_SECONDS
from headrace.core.timing.reservations import Booking
from headrace.formats import duration
from headrace.formats.jobid import JobID
from headrace.model.resources.amount import Claim

_MOST_TRIED = 8  # reservations, as what holds up a job


class Reserved:
    """It caches, so make a new one for each request."""

    def __init__(self, core: Core, now: float, around: float = 0.0) -> None:
        self._core, self._now, self._around = core, now, around or now

    @cached_property
    def _bookings(self) -> dict[Job, Booking]:
        return self._core.preemption.outlook(self._around)

    @cached_property
    def _planned(self) -> list[tuple[Job, float, Claim]]:
        return self._core.allocation.timed_reservations()[:_MOST_TRIED]

    def risk(self, job: Job) -> str | None:
        """Why a job whose time is still ahead may be late."""
        planned, start = self._core.allocation.reserved_start(job), start_at_of(job)
        if planned is not None and start + LATE_SECONDS < planned < math.inf:
            return f"others may make it {duration.encode(planned - start)} late"
        if planned is None or planned == math.inf:
            return self._obstacle(job) or "nothing is reserved for it at present"
        return self._obstacle(job) if job in self._bookings else None

    def warning(self, job: Job) -> str | None:
        """For a job that has just been submitted, and that the plan has yet to see."""
        if not (self._has_nodes(job) or self._core.registry.drains):
            return None  # its nodes may be on their way
        return (obstacle := self._obstacle(job)) and f"the --start-at is at risk, since {obstacle}"

    def holding_up(self, job: Job) -> Job | None:
        """The first reservation of those without which a queued job would fit now."""
        allocation, end = self._core.allocation, self._now + (job.duration or math.inf)
        ahead = [(o, c) for o, start, c in self._planned if start < end]
        shapes = self._core.queues.shapes_of(job)
        choices = [(shape.smallest, shape.limit_or(job.duration)) for shape in shapes]
        for count, (other, _) in enumerate(ahead, 1):
            changes = [(claim, -1) for _, claim in ahead[:count]]
            if other is not job and not allocation.scheduler.fit_at(self._now, choices, changes):
                return other
        return None

    def ending_at(self, time: float | None) -> Job | None:
        """The reservation whose end a job's estimate waits for."""
        return next((job for job, start, _ in self._planned if start + job.duration == time), None)

    def _has_nodes(self, job: Job) -> bool:
        scheduler, shapes = self._core.scheduler, self._core.queues.shapes_of(job)
        return any(scheduler.could_fit(shape, scheduler.nodes_up()) for shape in shapes)

    def _obstacle(self, job: Job) -> str | None:
        booking = self._bookings.get(job)
        if not self._has_nodes(job):
            return "too few of the nodes that it needs are in service"
        if (limits := self._core.users.limits) and not limits.allows(job):
            return "its user is at a limit"
        if booking is None or booking.is_safe:
            return None
        if booking.is_tight:
            return "the grace of a job that has to make way lasts past that time"
        nodes, start = self._core.queues.nodes_for(job), booking.start
        for other, its in self._bookings.items():
            overlaps = other.id < job.id and its.start < booking.end and start < its.end
            if overlaps and any(isinstance(p, int) and nodes >> p & 1 for p in its.claim or ()):
                return f"{JobID(other.id)} has an earlier reservation"
        running = (
            j for j in self._core.running_jobs() if any(nodes >> r & 1 for r in j.current.on_rank)
        )
        last = max(running, key=self._core.allocation.expected_end, default=None)
        if last is None or self._core.allocation.expected_end(last) <= start:
            return "what it needs will not be free by then"
        how = "may run past that time" if last.duration else "has no time limit"
        return f"{JobID(last.id)} ({last.name}) {how}"
