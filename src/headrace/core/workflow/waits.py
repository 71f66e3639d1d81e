"""One outstanding dependency of one job, and the queue of verdicts on them.

A verdict is queued, never acted on in place. So a failure can run down a chain of any length
without recursion, a slice at a time. The queue is not stored: after a restart, every outstanding
dependency is judged anew from what is on disk.
"""

from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from headrace.core.job import Job
from headrace.formats.tree import Tree
from headrace.model.job.outcome import describe_end, exit_code_of, returncode_of
from headrace.model.jobspec.dependencies import NEVER_STARTED


class Obstacle(NamedTuple):
    """What a wait is for, to explain it."""

    phrase: str  # follows "waits for"
    jobs: Collection[Job] = ()  # those that have to end first
    how_many: int = 0
    until: float | None = None  # when it will be over, if that is certain


class Source(Protocol):
    def watch(self, wait: "Wait") -> None:
        """Sees to it that the wait gets a verdict. Called at submit, and again after a restart."""

    def obstacle(self, wait: "Wait") -> Obstacle: ...


class Verdict(NamedTuple):
    wait: "Wait"
    failure: str | None  # None if the dependency is met
    cause: Tree | None = None


class Answer(NamedTuple):
    """The enclosing instance's verdict on a dependency."""

    failure: str | None  # None if it is met
    cause: Tree | None = None


class Wait:
    __slots__ = ("_verdicts", "description", "detail", "job", "source")

    def __init__(
        self, verdicts: deque[Verdict], job: Job, description: str, source: Source, detail: Any
    ) -> None:
        self._verdicts = verdicts
        self.job = job
        self.description = description
        self.source = source
        self.detail = detail  # the source's own

    def satisfy(self) -> None:
        self._verdicts.append(Verdict(self, None))

    def fail(self, why: str, cause: Tree | None = None) -> None:
        self._verdicts.append(Verdict(self, why, cause))


def outcome_of(job: Job) -> int:
    """The exit code of an inactive job, or NEVER_STARTED."""
    if not job.started:
        return NEVER_STARTED
    return exit_code_of(returncode_of(job.result, job.waitstatus) or 0)


def cause_of(job: Job) -> Tree:
    """What to record of an inactive job in the exception of one that it takes down."""
    if job.cause:
        return {**job.cause, "upstream": job.id}
    end = describe_end(job.fatal, job.waitstatus)[:500]
    return {"upstream": job.id, "id": job.id, "name": job.name, "result": job.result, "end": end}
