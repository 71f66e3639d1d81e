"""What each user may have at once: active jobs, running jobs, cores and GPUs.

`active-jobs` refuses a submit. The others keep a job from the scheduler, so that it holds up no
other job, and has no reservation. A limit counts the jobs of all the queues that inherit it.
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
from headrace.model.resources.amount import SCALE
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import Shape

_NOUNS = {"active-jobs": "active job", "running-jobs": "running job"}
_NOUNS |= {"ncores": "core", "ngpus": "GPU"}
_SIZES = ("ncores", "ngpus")

# By the key of a limit, in ten-thousandths, so that shares of a GPU add up exactly.
Counts = dict[str, int]
_ACTIVE: Counts = {"active-jobs": SCALE}
_Tally = Counter[tuple[int, UserLimit]]


class Excess(NamedTuple):
    limit: UserLimit
    held: int
    needed: int


class UserLimits:
    def __init__(self, queues: Queues, username: Callable[[int], str]) -> None:
        self._queues, self._username = queues, username
        self._held = _Tally()
        self._counted: dict[int, tuple[QueueRules, Counts]] = {}  # by job
        # The users whose jobs have since taken more, and those whose jobs have given some up.
        self.gained: set[int] = set()
        self.released: set[int] = set()

    # Counting

    def note(self, job: Job) -> None:
        """Call when a job has had events."""
        self._count(job, _counts_of(job))

    def grant(self, job: Job, more: ResourceSet) -> None:
        """Counts these at once, since the job's events may come after the next grant."""
        counts = Counter(_sizes_of(more)) + Counter(self._counted[job.id][1])
        self._count(job, {**counts, "running-jobs": SCALE})

    def _count(self, job: Job, counts: Counts) -> None:
        rules, change = self._queues.of(job), _Tally()
        old_rules, old = self._counted.pop(job.id, (rules, {}))
        if counts:
            self._counted[job.id] = rules, counts
        if counts == old and rules is old_rules:
            return
        _add(change, job.userid, rules, counts)
        _add(change, job.userid, old_rules, old, -1)
        self._held.update(change)
        for (userid, limit), amount in change.items():
            if amount and limit.key != "active-jobs":
                (self.gained if amount > 0 else self.released).add(userid)

    # Starting

    def allows(self, job: Job) -> bool:
        """Whether a queued job may start, or a running one have the growth that it waits for."""
        return self.excess(job) is None

    def excess(self, job: Job) -> Excess | None:
        rules = self._queues.of(job)
        return _excess(self._held, job.userid, rules, self._needs(job, rules))

    def allows_loan(self, job: Job, shape: Shape) -> bool:
        rules = self._queues.of(job)
        return not _excess(self._held, job.userid, rules, self._sizes_for([shape], rules))

    def cut(self, job: Job, shape: Shape) -> Shape:
        """With no range that reaches past what the user has left."""
        rules = self._queues.of(job)
        if shape == shape.smallest or not (least := self._sizes_for([shape], rules)):
            return shape
        size = shape.parts[0].size
        for limit in rules.per_user:
            if need := least.get(limit.key):
                left = limit.most * SCALE - self._held[job.userid, limit]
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
        held = self._held.copy()
        for job in jobs:
            rules = self._queues.of(job)
            if not _excess(held, job.userid, rules, needs := self._needs(job, rules)):
                _add(held, job.userid, rules, needs)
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
        if found := _excess(_Tally(), 0, rules, needs):
            most, needed = _amount(found.limit), _number(found.needed)
            raise RefusedError(
                f"a user may have {most} at once{_where(found.limit)}, and the job needs {needed}"
            )

    def check_new(self, userid: int, queues: Iterable[QueueRules]) -> None:
        """Refuses jobs, one for each of these queues, if they are too many."""
        new = Counter(each for rules in queues for each in rules.per_user)
        for limit, count in new.items():
            held = self._held[userid, limit] // SCALE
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
        return text + (f" and it needs {_number(needed)}" if limit.key in _SIZES else "")

    def check(self, jobs: Iterable[Job], started: Iterable[Job]) -> None:
        """Asserts that the counts are those of the jobs, and that no start has passed a limit."""
        held = _Tally()
        for job in jobs:
            _add(held, job.userid, self._queues.of(job), _counts_of(job))
        assert held == self._held, "a user's counts are not those of the jobs"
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


def _add(tally: _Tally, userid: int, rules: QueueRules, counts: Counts, sign: int = 1) -> None:
    for limit in rules.per_user:
        tally[userid, limit] += sign * counts.get(limit.key, 0)


def _excess(held: _Tally, userid: int, rules: QueueRules, needs: Counts) -> Excess | None:
    for limit in rules.per_user:
        if (needed := needs.get(limit.key)) and held[userid, limit] + needed > limit.most * SCALE:
            return Excess(limit, held[userid, limit], needed)
    return None


def _number(count: int) -> str:
    return f"{count / SCALE:,.10g}"


def _amount(limit: UserLimit) -> str:
    return plural(limit.most, _NOUNS[limit.key])


def _where(limit: UserLimit) -> str:
    return f" in the queue {limit.queue}" if limit.queue else ""
