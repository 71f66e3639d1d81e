"""What each user may have at once: active jobs, running jobs, cores and GPUs.

`active-jobs` refuses a submit. The others keep a job from the scheduler, so that it holds up no
other job, and has no reservation. A limit counts the jobs of all the queues that inherit it.

The loans of malleable jobs count too, but they keep no job from the scheduler. One that it starts
has a promise, and waits until enough of its user's loans have been repaid.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from headrace.config.queue_rules import QueueRules, UserLimit
from headrace.core.elastic.sizes import wanted_growth, wants_only_pools
from headrace.core.job import Job
from headrace.core.queue.queues import Queues
from headrace.errors import RefusedError
from headrace.formats.text import plural
from headrace.model.resources.amount import (
    CORES,
    GPUS,
    NOTHING,
    SCALE,
    UNITS,
    Amount,
    Claim,
    SharedGpu,
)
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import Shape

_NOUNS = {"active-jobs": "active job", "running-jobs": "running job"}
_NOUNS |= {"ncores": "core", "ngpus": "GPU"}
_SIZES = ("ncores", "ngpus")

# By the key of a limit, in ten-thousandths, so that shares of a GPU add up exactly.
Counts = dict[str, int]
_ACTIVE: Counts = {"active-jobs": SCALE}
Tally = Counter[tuple[int, UserLimit]]


class Excess(NamedTuple):
    limit: UserLimit
    held: int
    needed: int


class _Counted:
    """Some counts of each job, and their sums by user and limit."""

    def __init__(self) -> None:
        self.sums = Tally()
        self._of_job: dict[int, tuple[QueueRules, Counts]] = {}

    def of(self, job: Job) -> Counts:
        return self._of_job[job.id][1] if job.id in self._of_job else {}

    def replace(self, job: Job, rules: QueueRules, counts: Counts) -> Tally:
        """Returns how the sums have changed."""
        change = Tally()
        old_rules, old = self._of_job.pop(job.id, (rules, {}))
        if counts:
            self._of_job[job.id] = rules, counts
        if counts != old or rules is not old_rules:
            add_counts(change, job.userid, rules, counts)
            add_counts(change, job.userid, old_rules, old, -1)
            self.sums.update(change)
        return change


class UserLimits:
    def __init__(self, queues: Queues, username: Callable[[int], str]) -> None:
        self._queues, self._username = queues, username
        self._held, self._lent, self._promised = _Counted(), _Counted(), _Counted()
        self._planned = Tally()  # once the loans are repaid and the promises kept
        # The users whose jobs have since taken more, and those whose jobs have given some up.
        self.gained: set[int] = set()
        self.released: set[int] = set()

    # Counting

    def note(self, job: Job) -> None:
        """Call when a job has had events."""
        self._count(self._held, job, _counts_of(job))

    def grant(self, job: Job, more: ResourceSet) -> None:
        """Counts these at once, since the job's events may come after the next grant."""
        counts = Counter(_sizes_of(more)) + Counter(self._held.of(job))
        self._count(self._held, job, {**counts, "running-jobs": SCALE})

    def note_loan(self, job: Job, loan: Claim) -> None:
        self._count(self._lent, job, sizes_in(loan) if loan else {}, sign=-1)

    def note_promise(self, job: Job, claim: Claim) -> None:
        """Call it with no claim when the promise has been kept or withdrawn."""
        counts = sizes_in(claim) | {"running-jobs": 0 if job.running else SCALE} if claim else {}
        self._count(self._promised, job, counts)

    def _count(self, counted: _Counted, job: Job, counts: Counts, sign: int = 1) -> None:
        for (userid, limit), amount in counted.replace(job, self._queues.of(job), counts).items():
            self._planned[userid, limit] += sign * amount
            if amount and limit.key != "active-jobs":
                (self.gained if sign * amount > 0 else self.released).add(userid)

    # Starting

    def allows(self, job: Job) -> bool:
        """Whether a queued job may start, or a running one have the growth that it waits for."""
        return self.excess(job) is None

    def excess(self, job: Job) -> Excess | None:
        rules = self._queues.of(job)
        if self._promised.of(job):  # which the plan has already
            return _excess(self._planned, job.userid, rules, self._promised.of(job), is_in=True)
        # Or else two malleable jobs that ask to grow could each wait for the other's loan.
        held = self._held.sums if _borrows(job) else self._planned
        return _excess(held, job.userid, rules, self._needs(job, rules))

    def is_clear(self, job: Job, claim: Claim) -> bool:
        """Whether a job may have these resources before more of its user's loans are repaid."""
        found = _excess(self._held.sums, job.userid, self._queues.of(job), sizes_in(claim))
        return not (found and self._lent.sums[job.userid, found.limit])

    def left_to_lend(self, userid: int, limit: UserLimit) -> int:
        key = userid, limit
        return limit.most * SCALE - self._held.sums[key] - self._promised.sums[key]

    def allows_loan(self, job: Job, shape: Shape) -> bool:
        rules = self._queues.of(job)
        return not _excess(self._held.sums, job.userid, rules, self._sizes_for([shape], rules))

    def cut(self, job: Job, shape: Shape) -> Shape:
        """With no range that reaches past what the user has left."""
        rules = self._queues.of(job)
        if shape == shape.smallest or not (least := self._sizes_for([shape], rules)):
            return shape
        size = shape.parts[0].size
        for limit in rules.per_user:
            if need := least.get(limit.key):
                left = limit.most * SCALE - self._planned[job.userid, limit]
                most = max(left * size.minimum // need, size.minimum)
                size = size._replace(maximum=min(size.maximum, most))
        return shape.smallest.sized(size)

    def is_cut(self, job: Job) -> bool:
        """Whether its request depends on what the user has left."""
        ranged = any(shape != shape.smallest for shape in job.template.shapes)
        by_size = any(limit.key in _SIZES for limit in self._queues.of(job).per_user)
        return ranged and by_size and not (job.running or job.template.elasticity.malleable)

    def within(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """As many of these queued jobs as their users may run together."""
        held = self._planned.copy()
        for job in jobs:
            rules = self._queues.of(job)
            if self._promised.of(job):
                yield job
            elif not _excess(held, job.userid, rules, needs := self._needs(job, rules)):
                add_counts(held, job.userid, rules, needs)
                yield job

    def _needs(self, job: Job, rules: QueueRules) -> Counts:
        if job.running:
            return {} if wants_only_pools(job) else self._sizes_for([wanted_growth(job)], rules)
        return self._sizes_for(job.template.shapes, rules) | {"running-jobs": SCALE}

    def _sizes_for(self, shapes: Iterable[Shape], rules: QueueRules) -> Counts:
        """Of what is limited. Of equivalent shapes the largest counts, since any may be granted."""
        if not (keys := [limit.key for limit in rules.per_user if limit.key in _SIZES]):
            return {}
        counts = [self._queues.least_of(shape, rules) for shape in shapes]
        return {key: round(max(each[key] for each in counts) * SCALE) for key in keys}

    # Refusing and explaining

    def check_size(self, shapes: Iterable[Shape], rules: QueueRules) -> None:
        self._check_alone(self._sizes_for(shapes, rules), rules)

    def check_totals(self, totals: dict[str, float], rules: QueueRules) -> None:
        """For all that a job would hold after a growth."""
        self._check_alone({key: round(totals[key] * SCALE) for key in _SIZES}, rules)

    def _check_alone(self, needs: Counts, rules: QueueRules) -> None:
        if found := _excess(Tally(), 0, rules, needs):
            most, needed = _amount(found.limit), _number(found.needed)
            raise RefusedError(
                f"a user may have {most} at once{_where(found.limit)}, and the job needs {needed}"
            )

    def check_new(self, userid: int, queues: Iterable[QueueRules]) -> None:
        """Refuses jobs, one for each of these queues, if they are too many."""
        new = Counter(each for rules in queues for each in rules.per_user)
        for limit, count in new.items():
            held = self._held.sums[userid, limit] // SCALE
            if limit.key == "active-jobs" and held + count > limit.most:
                raise RefusedError(
                    f"a user may have {_amount(limit)}{_where(limit)}, and "
                    f"{self._username(userid)} has {held:,}, which leaves no room for {count:,} "
                    "more; submit fewer, or wait for some to end"
                )

    def describe(self, job: Job, excess: Excess) -> str:
        limit, held, needed = excess
        text = f"waits because a user may have {_amount(limit)} at once{_where(limit)}, and "
        text += f"{self._username(job.userid)} has {_number(held)}"
        if self._lent.sums[job.userid, limit] and not _borrows(job):
            text += " apart from loans,"
        return text + (f" and it needs {_number(needed)}" if limit.key in _SIZES else "")

    def check(self, jobs: Iterable[Job], started: Iterable[Job]) -> None:
        """Asserts that the counts are those of the jobs, and that no start has passed a limit."""
        held = Tally()
        for job in jobs:
            add_counts(held, job.userid, self._queues.of(job), _counts_of(job))
        assert held == self._held.sums, "a user's counts are not those of the jobs"
        for job in started:
            for limit in self._queues.of(job).per_user:
                is_exact = limit.key == "running-jobs" or not job.shape.depends_on_hardware
                if limit.key != "active-jobs" and is_exact and _counts_of(job).get(limit.key):
                    assert held[job.userid, limit] <= limit.most * SCALE, f"{limit} is passed"


def _counts_of(job: Job) -> Counts:
    if job.t_inactive:
        return {}
    if not (job.running and job.current.holds_resources):
        return _ACTIVE
    # A suspended job's cores count, or its user could pass the limit when it goes on.
    held = ResourceSet(job.current.shares_of(job.current.held))
    return _ACTIVE | {"running-jobs": SCALE} | _sizes_of(held)


def _sizes_of(resources: ResourceSet) -> Counts:
    cores = sum(len(share.cores) for share in resources.nodes)
    gpus = sum(share.ngpus for share in resources.nodes)
    return {"ncores": cores * SCALE, "ngpus": round(gpus * SCALE)}


def sizes_in(claim: Claim) -> Counts:
    on_nodes = sum((n for place, n in claim.items() if isinstance(place, int)), NOTHING)
    shares = sum(UNITS.count(n) for place, n in claim.items() if isinstance(place, SharedGpu))
    return sizes_of_amount(on_nodes + GPUS.of(shares / SCALE))


def sizes_of_amount(amount: Amount) -> Counts:
    return {"ncores": CORES.count(amount) * SCALE, "ngpus": round(GPUS.exactly(amount) * SCALE)}


def add_counts(tally: Tally, userid: int, rules: QueueRules, counts: Counts, sign: int = 1) -> None:
    for limit in rules.per_user:
        tally[userid, limit] += sign * counts.get(limit.key, 0)


def _borrows(job: Job) -> bool:
    return job.running and job.template.elasticity.malleable


def _excess(
    held: Tally, userid: int, rules: QueueRules, needs: Counts, is_in: bool = False
) -> Excess | None:
    """With `is_in`, `held` includes the needs."""
    for limit in rules.per_user:
        needed = needs.get(limit.key, 0)
        others = held[userid, limit] - (needed if is_in else 0)
        if needed and others + needed > limit.most * SCALE:
            return Excess(limit, others, needed)
    return None


def _number(count: int) -> str:
    return f"{count / SCALE:,.10g}"


def _amount(limit: UserLimit) -> str:
    return plural(limit.most, _NOUNS[limit.key])


def _where(limit: UserLimit) -> str:
    return f" in the queue {limit.queue}" if limit.queue else ""
