"""Whether each --start-at can be kept, and which preemptible jobs have to make way for it.

A reservation is judged by the running jobs and by the places of earlier reservations, and not by
its own place in the plan. So that can be asked at a submit, and acting on it does not change it.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from headrace.core.execution.suspension import Suspensions, cores_of, yielded_by
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.order import start_at_of
from headrace.core.queue.queues import Queues
from headrace.core.timing.deadlines import LATE_SECONDS
from headrace.model.job.states import RUN
from headrace.model.resources.amount import CORES, NOTHING, Claim, lesser
from headrace.model.resources.rset import ResourceSet

_MOST_SEEN = 100  # reservations in one outlook

_Changes = list[tuple[Claim, int]]  # to what the plan has free, each with its sign


class Booking(NamedTuple):
    start: float
    end: float
    claim: Claim | None  # None if it will not fit then
    victims: list[Job]
    is_tight: bool = False  # it fits only if some job leaves before its grace is over
    is_late: bool = False  # it will not fit at its time, and this is where the plan has it instead

    @property
    def is_safe(self) -> bool:
        return self.claim is not None and not (self.is_tight or self.is_late)


class Reservations:
    def __init__(
        self,
        ledger: Ledger,
        allocation: Allocation,
        queues: Queues,
        suspensions: Suspensions,
        borrowers: Callable[[], Iterable[Job]],
    ) -> None:
        self._ledger = ledger
        self._allocation = allocation
        self._queues = queues
        self._suspensions = suspensions
        self._borrowers = borrowers
        self._cut_short: dict[Job, float] = {}  # the ends that the plan has been told to expect

    def outlook(self, preemptible: Iterable[Job], around: float) -> dict[Job, Booking]:
        """For the reservations nearest to that time. The earliest made comes first."""
        timed, bookings = self._allocation.timed(), dict[Job, Booking]()
        nearest = heapq.nsmallest(_MOST_SEEN, timed, key=lambda j: abs(start_at_of(j) - around))
        ends = {job: self._own_end(job) for job in preemptible} if nearest else {}
        planned = {
            job: (start, claim) for job, start, claim in self._allocation.timed_reservations()
        }
        for job in sorted(nearest, key=lambda job: job.id):
            booking = self._book(job, bookings.values(), ends)
            start, claim = planned.get(job, (math.inf, None))
            if claim and booking.claim is None:
                end = start + (job.duration or math.inf)
                booking = Booking(start, end, claim, [], is_late=True)
            elif start <= booking.start:
                booking = booking._replace(claim=claim)
            bookings[job] = booking
            ends |= dict.fromkeys(booking.victims, booking.start)
        return bookings

    def plan_on(self, ends: dict[Job, float]) -> None:
        """Has the plan expect these victims to end then, and all others at their limits again."""
        allocation = self._allocation
        for job in self._cut_short:
            if job not in ends and allocation.has_grant(job) and not is_ending(job):
                allocation.set_expiration(job, job.current.limit.expiration)
        for job, end in ends.items():
            if allocation.expected_end(job) != end:
                allocation.expect_end(job, end)
        self._cut_short = ends

    def plan_again(self) -> None:
        """A suspension on trial sets a victim's end back to its limit."""
        self.plan_on({j: end for j, end in self._cut_short.items() if not j.current.suspension})

    def forget(self, job: Job) -> None:
        self._cut_short.pop(job, None)

    def _own_end(self, job: Job) -> float:
        if job in self._cut_short and not is_ending(job):
            is_limited = job.duration and not job.current.suspension
            return job.current.limit.expiration if is_limited else math.inf
        return self._allocation.expected_end(job)

    def _book(self, job: Job, earlier: Iterable[Booking], ends: Mapping[Job, float]) -> Booking:
        allocation, start = self._allocation, max(start_at_of(job), self._ledger.now)
        end = start + (job.duration or math.inf)
        changes = [(b.claim, -1) for b in earlier if b.claim and b.start < end and start < b.end]
        changes += self._for_suspended()
        for other, time in ends.items():
            if sign := (time <= start) - (allocation.expected_end(other) <= start):
                changes.append((allocation.minimum_of(other), sign))

        def fit(victims: list[Job], more: _Changes | None = None) -> Claim | None:
            freed = [(freed_by(allocation, victim), 1) for victim in victims]
            choices = ((s.smallest, s.limit_or(job.duration)) for s in self._queues.shapes_of(job))
            return allocation.scheduler.fit_at(start, choices, changes + freed + (more or []))

        def is_slow(other: Job) -> bool:
            return self._gone_by(other) > start + LATE_SECONDS

        candidates = [o for o, time in ends.items() if time > start and _yields(o, job, start)]
        candidates.sort(key=lambda o: (not is_ending(o), is_slow(o), *least_urgent_first(o)))
        victims = fewest(candidates, lambda some: fit(some) is not None)
        claim, slow = fit(victims), list(self._slow_loans(start))
        is_tight = any(map(is_slow, victims)) or bool(slow and fit(victims, slow) is None)
        return Booking(start, end, claim, victims, is_tight)

    def _gone_by(self, job: Job) -> float:
        """If it were preempted as soon as it may be."""
        elasticity, now = job.template.elasticity, self._ledger.now
        if is_ending(job):
            return min(self._allocation.expected_end(job), now + elasticity.grace)
        return max(now, ripe_at(job)) + notice_of(job)

    def _slow_loans(self, start: float) -> Iterator[tuple[Claim, int]]:
        """Those whose grace would not be over by then."""
        for job in self._borrowers():
            latest = start + LATE_SECONDS - job.template.elasticity.grace
            if latest < self._ledger.now and self._allocation.expected_end(job) > start:
                yield self._allocation.loan_of(job), -1
                if (shrink := job.current.resizing.shrinking) and shrink.timestamp <= latest:
                    yield ResourceSet(job.current.shares_of(job.current.leaving)).claim, 1

    def _for_suspended(self) -> Iterator[tuple[Claim, int]]:
        """The cores that they will take as those come free, which the plan does not foresee."""
        wanted = {core for job in self._suspensions.waiting() for core in cores_of(job)}
        for rank, _ in wanted - self._allocation.scheduler.pauses.aside:
            yield {rank: CORES.one}, -1


def is_ending(job: Job) -> bool:
    return job.state is not RUN or bool(job.current.outcome.failure)


def ripe_at(job: Job) -> float:
    return job.current.limit.began + (job.template.elasticity.preemptible_after or 0)


def notice_of(job: Job) -> float:
    """How long a preemption may take."""
    return 0.0 if job.template.elasticity.suspends else job.template.elasticity.grace


def least_urgent_first(job: Job) -> tuple[int, float]:
    return job.priority or 0, -job.current.limit.began


def freed_by(allocation: Allocation, victim: Job) -> Claim:
    """Its loan counts as free already, and a suspension frees only cores."""
    held = allocation.minimum_of(victim)
    if is_ending(victim) or not victim.template.elasticity.suspends:
        return held
    return {p: lesser(n, held.get(p, NOTHING)) for p, n in yielded_by(victim).claim.items()}


def fewest(candidates: list[Job], suffice: Callable[[list[Job]], bool]) -> list[Job]:
    """As few as will do, from the front. None if none are needed, or all are too few."""
    if not candidates or suffice([]) or not suffice(candidates):
        return []
    victims = next(candidates[:n] for n in range(1, len(candidates) + 1) if suffice(candidates[:n]))
    for job in victims[-2::-1]:
        if suffice(without := [other for other in victims if other is not job]):
            victims = without
    return victims


def _yields(job: Job, reserved: Job, start: float) -> bool:
    if is_ending(job):
        return True
    is_outranked = (job.priority or 0) < (reserved.priority or 0)
    return is_outranked and ripe_at(job) <= start and not job.current.suspension
