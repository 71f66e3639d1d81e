"""Dependencies on one job: `afterok`, the other `after...` schemes, and `fluid`."""

from collections.abc import Container, Iterator
from typing import Protocol

from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.workflow.records import Records
from headrace.core.workflow.waits import Obstacle, Wait, cause_of, outcome_of
from headrace.errors import RefusedError, UnknownJobError
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.job.states import INACTIVE
from headrace.model.jobspec.dependencies import Condition, OnJob

_VERBS = {"ok": "succeed", "any": "end", "notok": "fail", "except": "have an exception"}


class Follower(Protocol):
    """Awaits the verdict on one job: a `Wait`, or a barrier."""

    @property
    def detail(self) -> tuple[int, Condition]: ...

    def satisfy(self) -> None: ...

    def fail(self, why: str, cause: Tree | None = None) -> None: ...


class ById:
    def __init__(self, ledger: Ledger, records: Records) -> None:
        self._ledger = ledger
        self._records = records
        self._for_start: dict[int, list[Follower]] = {}
        self._for_end: dict[int, list[Follower]] = {}

    def find(self, job_id: int) -> Job | None:
        ledger = self._ledger
        return ledger.jobs.get(job_id) or ledger.step.jobs.get(job_id) or self._records.job(job_id)

    def latest(self, job_id: int) -> int:
        """The job's latest rerun, or else the job itself."""
        while job_id not in self._ledger.jobs and (rerun := self._records.replacement(job_id)):
            job_id = rerun
        return job_id

    def check(self, dependency: OnJob, guest: int | None = None) -> None:
        if dependency.job >= 2**63 or not (target := self.find(self.latest(dependency.job))):
            raise UnknownJobError(
                f"the dependency on {dependency.job}: no such job; it may have been purged"
            )
        if guest not in (None, target.userid):
            raise RefusedError(f"permission denied: {dependency.job} is another user's job")

    def bind(self, dependencies: tuple[OnJob, ...], rerun: bool) -> dict[str, int]:
        """The targets that have been rerun, with their replacements. 0 drops a purged one."""
        moved = {}
        for dependency in dependencies:
            target = self.latest(dependency.job)
            target = 0 if rerun and not self.find(target) else target
            if target != dependency.job:
                moved[dependency.job.dec] = target
        return moved

    def waits(self, job: Job) -> Iterator[tuple[str, tuple[int, Condition]]]:
        if job.binding("barriers"):
            return
        moved = job.binding("targets", {})
        for label, suffix, named, condition in job.template.plan.on_jobs:
            if target := moved.get(named.dec, named):
                yield f"{label}={JobID(target)}{suffix}", (target, condition)

    def is_met(self, wait: Wait) -> bool:
        target = self.find(wait.detail[0])
        return target is not None and meets(target, wait.detail[1])

    def watch(self, wait: Wait) -> None:
        if target := self.find(wait.detail[0]):
            self.follow(target, wait)
        else:
            wait.fail("that job has been purged")

    def follow(self, target: Job, follower: Follower) -> None:
        condition = follower.detail[1]
        if target.state is INACTIVE or meets(target, condition):
            _judge(follower, target)
        else:
            followers = self._for_start if condition.when == "start" else self._for_end
            followers.setdefault(target.id, []).append(follower)

    def obstacle(self, wait: Wait) -> Obstacle:
        target_id, condition = wait.detail
        target = self._ledger.jobs.get(target_id)
        phrase = f"{JobID(target_id)} to {verb_of(condition)}"
        return Obstacle(phrase, [target] if target else [], 1)

    def followers_of(self, job: Job) -> list[Follower]:
        """Those that wait for its end."""
        return self._for_end.get(job.id, [])

    def is_met_by_success(self, wait: Wait, jobs: Container[int]) -> bool:
        target, condition = wait.detail
        return target in jobs and condition.when in ("ok", "any") and condition.accepts(0)

    def started(self, job: Job) -> None:
        for wait in self._for_start.pop(job.id, ()):
            wait.satisfy()

    def ended(self, job: Job) -> None:
        for waits in (self._for_start, self._for_end):
            for wait in waits.pop(job.id, ()):
                _judge(wait, job)


def verb_of(condition: Condition) -> str:
    return _VERBS.get(condition.when, condition.when)


def meets(target: Job, condition: Condition) -> bool:
    if condition.when == "start":
        return target.started
    if target.state is not INACTIVE or (condition.when == "except" and not target.fatal):
        return False
    return condition.accepts(outcome_of(target))


def _judge(wait: Follower, target: Job) -> None:
    if meets(target, wait.detail[1]):
        wait.satisfy()
    else:
        why = "" if target.started else f"{JobID(target.id)} never started"
        wait.fail(why, cause_of(target))
