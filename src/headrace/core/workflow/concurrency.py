"""`singleton` and `--throttle`: limits on how many jobs of a group go on at once.

A job asks to be admitted only when its other dependencies are met. So a job that has been admitted
never waits for one that has not, and the limits cannot deadlock.

A held job has no turn under a throttle. One that had a turn cannot go back to DEPEND, so after its
release it waits for the next in SCHED, with the priority 0.
"""

import heapq

from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.workflow.waits import Obstacle, Wait
from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.formats.text import plural
from headrace.model.job.states import SCHED
from headrace.model.jobspec.updates import NAME_PATH

SINGLETON = "singleton"
THROTTLES = "throttles"  # the name of `Throttles.updated` among the metadata


class _SameName:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.order: list[tuple[int, int]] = []  # a heap of places and ids; some have ended
        self.waiting: dict[int, Wait] = {}
        self.admitted: Job | None = None

    def first(self) -> Job:
        while self.order[0][1] not in self.jobs:
            heapq.heappop(self.order)
        return self.jobs[self.order[0][1]]


class Singletons:
    """A singleton waits for its user's earlier jobs of its name, and for any other singleton."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._groups: dict[tuple[int, str], _SameName] = {}
        self._key_of: dict[int, tuple[int, str]] = {}
        self.in_use = False  # jobs are indexed by name only from the first singleton on

    def begin(self) -> None:
        if not self.in_use:
            self.in_use = True
            for job in self._ledger.jobs.values():
                self.join(job)

    def join(self, job: Job) -> None:
        if self.in_use and (job.template.name or job.updated(NAME_PATH, None)):
            key = self._key_of[job.id] = job.userid, job.name
            group = self._groups.setdefault(key, _SameName())
            if job.id not in group.jobs:
                group.jobs[job.id] = job
                heapq.heappush(group.order, (job.place, job.id))
            if job.template.plan.singleton and SINGLETON not in job.dependencies:
                group.admitted = job

    def watch(self, wait: Wait) -> None:
        group = self._group(wait.job)
        group.waiting[wait.job.id] = wait
        _admit_next(group)

    def obstacle(self, wait: Wait) -> Obstacle:
        group, job = self._group(wait.job), wait.job
        ahead = [j for j in group.jobs.values() if j.place < job.place or j is group.admitted]
        return Obstacle(f"{plural(len(ahead), 'other job')} named {job.name}", ahead, len(ahead))

    def check_rename(self, job: Job, name: str) -> None:
        """A singleton that has been admitted cannot go back to waiting."""
        key, group = self._key_of.get(job.id), self._groups.get((job.userid, name))
        if not (key and group) or key[1] == name or self._groups[key].admitted is not job:
            return
        if ahead := group.admitted or (group.first().place < job.place and group.first()):
            raise RefusedError(
                "the singleton has had its turn, and under that name it would not wait for "
                f"{JobID(ahead.id)}; cancel it and submit it anew"
            )

    def renamed(self, job: Job) -> None:
        wait, was_admitted = None, False
        if key := self._key_of.get(job.id):
            if key[1] == job.name:
                return
            old = self._groups[key]
            wait, was_admitted = old.waiting.get(job.id), old.admitted is job
        self.ended(job)
        self.join(job)
        if was_admitted:
            self._group(job).admitted = job
        elif wait:
            self.watch(wait)

    def ended(self, job: Job) -> None:
        if (key := self._key_of.pop(job.id, None)) is None:
            return
        group = self._groups[key]
        del group.jobs[job.id]
        group.waiting.pop(job.id, None)
        if group.admitted is job:
            group.admitted = None
        if group.jobs:
            _admit_next(group)
        else:
            del self._groups[key]

    def _group(self, job: Job) -> _SameName:
        return self._groups[self._key_of[job.id]]


def _admit_next(group: _SameName) -> None:
    if group.admitted is None and (wait := group.waiting.pop(group.first().id, None)):
        group.admitted = wait.job
        wait.satisfy()


class _Throttle:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.members = 0
        self.admitted: dict[int, Job] = {}
        self.waiting: dict[int, Wait] = {}
        self.aside: dict[int, Wait] = {}  # of prefetched jobs
        self.held: dict[int, Wait] = {}
        self.order: list[int] = []  # a heap of ids; some no longer wait


class Throttles:
    def __init__(self, ledger: Ledger, without_turn: set[int]) -> None:
        self._ledger = ledger
        self.updated: dict[str, int] = {}  # the limits that are no longer those of the submit
        self._groups: dict[str, _Throttle] = {}
        self._without_turn = without_turn  # jobs that have given theirs up

    def join(self, job: Job) -> None:
        if binding := job.binding("throttle"):
            throttle = self._groups.setdefault(binding[0], _Throttle(self.limit_of(job)))
            throttle.members += 1
            if job.state is SCHED and not job.priority:
                self._without_turn.add(job.id)
            elif throttle_description(job) not in job.dependencies:
                throttle.admitted[job.id] = job

    def limit_of(self, job: Job) -> int:
        name, submitted = job.binding("throttle")
        return int(self.updated.get(name, submitted))

    def set_limit(self, job: Job, limit: int) -> list[Job]:
        """Returns the waiting jobs that have a turn beyond it, and so must give that up."""
        throttle = self._groups[name := job.binding("throttle")[0]]
        if limit == throttle.limit:
            return []
        throttle.limit = self.updated[name] = limit
        self._ledger.step.metadata[THROTTLES] = self.updated
        self._fill(throttle)
        waiting = [other for other in throttle.admitted.values() if not other.running]
        waiting.sort(key=lambda other: -other.id)
        return waiting[: max(len(throttle.admitted) - limit, 0)]

    def give_up_turn(self, again: Wait) -> None:
        job = again.job
        del self._groups[job.binding("throttle")[0]].admitted[job.id]
        self._without_turn.add(job.id)
        self.watch(again)

    def watch(self, wait: Wait) -> None:
        throttle = self._groups[wait.job.binding("throttle")[0]]
        if wait.job.urgency:
            throttle.waiting[wait.job.id] = wait
            heapq.heappush(throttle.order, wait.job.id)
        else:
            throttle.held[wait.job.id] = wait
        self._fill(throttle)

    def urgency_changed(self, again: Wait) -> None:
        """For a job that is not prefetched. It waits with `again` if it gives up its turn."""
        job = again.job
        throttle = self._groups[job.binding("throttle")[0]]
        if not job.urgency and job.id in throttle.admitted:
            self.give_up_turn(again)
        elif wait := throttle.held.pop(job.id, None) or throttle.waiting.pop(job.id, None):
            self.watch(wait)

    def next_waiting(self, name: str) -> Job | None:
        """None too if the next has had a turn before, since only the scheduler starts that one."""
        throttle = self._groups.get(name)
        # After the limit has been lowered, a turn beyond it passes to nobody.
        while throttle and throttle.order and len(throttle.admitted) <= throttle.limit:
            if wait := throttle.waiting.get(throttle.order[0]):
                return None if wait.job.id in self._without_turn else wait.job
            heapq.heappop(throttle.order)
        return None

    def free_turns(self, name: str) -> int:
        throttle = self._groups.get(name)
        return max(throttle.limit - len(throttle.admitted), 0) if throttle else 0

    def step_aside(self, job: Job) -> None:
        """A prefetched job gets its turn from the job that it follows, and waits for no other."""
        if (throttle := self._of(job)) and (wait := throttle.waiting.pop(job.id, None)):
            throttle.aside[job.id] = wait

    def step_back_in(self, job: Job) -> None:
        if (throttle := self._of(job)) and (wait := throttle.aside.pop(job.id, None)):
            self.watch(wait)

    def admit(self, job: Job) -> None:
        """Call before the end of the job whose turn it takes."""
        if throttle := self._of(job):
            throttle.waiting.pop(job.id, None)
            throttle.aside.pop(job.id, None)
            throttle.admitted[job.id] = job

    def _of(self, job: Job) -> _Throttle | None:
        binding = job.binding("throttle")
        return self._groups[binding[0]] if binding else None

    def obstacle(self, wait: Wait) -> Obstacle:
        throttle = self._groups[wait.job.binding("throttle")[0]]
        if wait.job.id in throttle.held:
            cure = f"`headrace job urgency {JobID(wait.job.id)} default`"
            return Obstacle(f"its release by {cure}, then a turn under --throttle={throttle.limit}")
        ahead = sum(job_id < wait.job.id for job_id in (*throttle.waiting, *throttle.aside))
        phrase = f"its turn under --throttle={throttle.limit}, behind {plural(ahead, 'other')}"
        return Obstacle(phrase, throttle.admitted.values(), ahead + 1)

    def ended(self, job: Job) -> None:
        if binding := job.binding("throttle"):
            throttle = self._groups[binding[0]]
            throttle.members -= 1
            throttle.admitted.pop(job.id, None)
            throttle.waiting.pop(job.id, None)
            throttle.aside.pop(job.id, None)
            throttle.held.pop(job.id, None)
            self._without_turn.discard(job.id)
            self._fill(throttle)
            if not throttle.members:
                del self._groups[binding[0]]
                if self.updated.pop(binding[0], None):
                    self._ledger.step.metadata[THROTTLES] = self.updated or None

    def _fill(self, throttle: _Throttle) -> None:
        while throttle.waiting and len(throttle.admitted) < throttle.limit:
            if throttle.aside and throttle.order[0] > min(throttle.aside):
                return  # that one will be recalled
            if wait := throttle.waiting.pop(heapq.heappop(throttle.order), None):
                throttle.admitted[wait.job.id] = wait.job
                self._without_turn.discard(wait.job.id)
                wait.satisfy()


def throttle_description(job: Job) -> str:
    return f"throttle={job.binding('throttle')[1]}"
