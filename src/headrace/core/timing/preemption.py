"""Ends or suspends preemptible jobs when that lets a more urgent job at the head of a queue start.

It runs after the scheduler in each step. Victims get their grace, and jobs that are already ending
count as freed, so that no more are ended than the waiting job needs. A suspension takes no
time, so it is left until nothing else is in the way. For a --start-at, the grace begins ahead.
"""

from collections.abc import Collection
from itertools import filterfalse

from headrace.core.execution.suspension import Suspensions
from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.queue.allocation import Allocation
from headrace.core.queue.order import start_at_of
from headrace.core.timing.reservations import (
    Booking,
    Reservations,
    fewest,
    freed_by,
    is_ending,
    least_urgent_first,
    notice_of,
    ripe_at,
)
from headrace.core.timing.turns import Turns
from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.model.job.states import RUN
from headrace.model.orders import PREEMPT


class Preemption:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        allocation: Allocation,
        suspensions: Suspensions,
        turns: Turns,
        reservations: Reservations,
    ) -> None:
        self._reservations = reservations
        self._suspensions = suspensions
        self._turns = turns
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._allocation = allocation
        self._jobs: dict[int, Job] = {}
        self._timed: set[int] = set()  # the jobs with a --start-at that have been seen
        self._half_served: set[int] = set()  # heads for which a suspension is still to come

    def adopt(self, job: Job) -> None:
        if job.template.elasticity.preemptible_after is not None:
            self._jobs[job.id] = job

    def forget(self, job: Job) -> None:
        if job.template.elasticity.preemptible_after is not None:
            self._jobs.pop(job.id, None)
            self._reservations.forget(job)

    def requeue(self, job: Job, note: str) -> None:
        """At a user's wish: it gets the grace to checkpoint, and queues again for any nodes."""
        if job.state is not RUN or job.current.tasks_gone:
            raise RefusedError("only a running job can be requeued")
        self._lifecycle.fail_attempt(job, PREEMPT, note)

    def outlook(self, around: float) -> dict[Job, Booking]:
        holders = (j for j in self._jobs.values() if j.running and j.current.holds_resources)
        return self._reservations.outlook(holders, around)

    def finish_begun(self) -> None:
        """Call before the scheduler runs, or it would backfill what victims free or will free."""
        if self._jobs and (new := self._new_reservations()) and self._has_holders():
            self._preempt_for_reservations(new)
        if self._half_served and self._has_holders():
            heads = self._allocation.heads(self._ledger.now)
            self._make_way_for([head for head in heads if head.id in self._half_served])

    def preempt_for_heads(self) -> None:
        self._half_served.clear()
        if self._has_holders():
            self._preempt_for_reservations()
            self._make_way_for(self._allocation.heads(self._ledger.now))

    def _new_reservations(self) -> set[int]:
        known, self._timed = self._timed, {job.id for job in self._allocation.timed()}
        return self._timed - known

    def _has_holders(self) -> bool:
        self._jobs = {
            key: job
            for key, job in self._jobs.items()
            if job.running and job.current.holds_resources
        }
        return bool(self._jobs)

    def _make_way_for(self, heads: list[Job]) -> None:
        for head in heads:
            victims = self._victims_for(head) or self._booked_victims(head)
            to_end = [job for job in victims if not job.template.elasticity.suspends]
            for victim in to_end:
                self._preempt(victim, head)
            if victims and not to_end:
                self._turns.make_way(head, victims)
                self._reservations.plan_again()
            if len(victims) > len(to_end):
                self._half_served.add(head.id)

    def _preempt_for_reservations(self, new: Collection[int] = ()) -> None:
        """Until a victim's grace has to begin, the plan only counts on its end.

        Nobody is preempted yet for the `new` ones, which the scheduler has still to see.
        """
        now, ends = self._ledger.now, dict[Job, float]()
        for head, booking in self.outlook(now).items():
            is_asked = self._allocation.is_asked(head)
            if booking.start <= now or not (is_asked or head.id in new):
                continue
            for victim in filterfalse(is_ending, booking.victims):
                due = max(booking.start - notice_of(victim), ripe_at(victim))
                if due <= now and is_asked:
                    ends.pop(victim, None)
                    self._preempt(victim, head)
                else:
                    ends[victim] = max(booking.start, due + notice_of(victim))
                    self._ledger.timers.wake_by(due, now)
        self._reservations.plan_on(ends)

    def _victims_for(self, head: Job) -> list[Job]:
        """As few as will do, and of those the least urgent and the latest to start."""
        allocation, now = self._allocation, self._ledger.now
        ending = list(filter(is_ending, self._jobs.values()))
        candidates = [
            job
            for job in filterfalse(is_ending, self._jobs.values())
            if (job.priority or 0) < (head.priority or 0) and self._can_make_way(job)
        ]
        candidates.sort(key=least_urgent_first)
        claims = {job: freed_by(allocation, job) for job in (*ending, *candidates)}
        aside = self._turns.aside_for(head) if candidates else {}

        def suffice(victims: list[Job]) -> bool:
            freed = (claims[job] for job in (*ending, *victims))
            return allocation.would_fit(head, [aside, *freed], now)

        return fewest(candidates, suffice)

    def _booked_victims(self, head: Job) -> list[Job]:
        """A --start-at may need them though resources are free, if those are another's."""
        booking = self.outlook(self._ledger.now).get(head) if start_at_of(head) else None
        victims = list(filterfalse(is_ending, booking.victims)) if booking else []
        return victims if all(map(self._can_make_way, victims)) else []

    def _can_make_way(self, job: Job) -> bool:
        suspends = job.template.elasticity.suspends
        return self._is_ripe(job) and (not suspends or self._suspensions.is_ready(job))

    def _is_ripe(self, job: Job) -> bool:
        """Whether it has run for its `preemptible-after`. If not, a step is due when it has."""
        ripe = ripe_at(job)
        if ripe > self._ledger.now:
            self._ledger.timers.wake_by(ripe, self._ledger.now)
        return ripe <= self._ledger.now

    def _preempt(self, job: Job, head: Job) -> None:
        # The plan must know that it ends soon, or backfill would take what it frees.
        self._allocation.expect_end(job, self._ledger.now + job.template.elasticity.grace)
        note = f"it made way for the more urgent {JobID(head.id)}"
        if job.template.elasticity.requeue:
            self._lifecycle.fail_attempt(job, PREEMPT, note)
        else:
            self._lifecycle.raise_exception(job, PREEMPT, note)
