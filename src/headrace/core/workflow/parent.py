"""A nested instance's side of dependencies on the enclosing one.

The core only keeps a list of what it wants from there, and of what it has for it. A relay carries
the list over and brings answers back (`client/nesting/relay.py`). The whole list follows from the
stored jobs, and saying any of it twice does no harm, so a restart of either manager loses nothing.
"""

from collections.abc import Iterator

from headrace.core.job import Job
from headrace.core.workflow.records import Records
from headrace.core.workflow.waits import Answer, Obstacle, Wait, cause_of, outcome_of
from headrace.model.jobspec.dependencies import InParent

_SCOPE = "parent"
_GENERATION = 1  # one request submits all the producers of a symbol
_FAILED = 1


class Parent:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._waits: dict[str, dict[Wait, None]] = {}  # by description
        self._producers: dict[str, set[int]] = {}  # the active ones, by symbol
        self.revision = 0  # changes whenever one of the lists may have

    def questions(self) -> dict[str, InParent]:
        return {key: next(iter(waits)).detail for key, waits in self._waits.items()}

    def promised(self) -> list[str]:
        return self._records.symbol_names(_SCOPE)

    def delivered(self) -> list[str]:
        over = (name for name in self.promised() if name not in self._producers)
        return [name for name in over if not self._records.outcomes(self._id(name), 0, _GENERATION)]

    def is_promised(self, name: str) -> bool:
        return self._records.symbol(_SCOPE, name) is not None

    def answer(self, description: str, answer: Answer) -> None:
        self.revision += 1
        for wait in self._waits.pop(description, ()):
            if answer.failure is None:
                wait.satisfy()
            else:
                wait.fail(answer.failure, answer.cause)

    def waits(self, job: Job) -> Iterator[tuple[str, InParent]]:
        return ((each.description, each) for each in job.template.plan.in_parent)

    def watch(self, wait: Wait) -> None:
        self.revision += 1
        self._waits.setdefault(wait.description, {})[wait] = None

    def abandon(self, wait: Wait) -> None:
        waits = self._waits.get(wait.description, {})
        waits.pop(wait, None)
        if not waits:
            self.revision += 1
            self._waits.pop(wait.description, None)

    def obstacle(self, wait: Wait) -> Obstacle:
        return Obstacle(wait.detail.subject)

    def join(self, job: Job) -> None:
        for name in _undelivered(job):
            if name not in self._producers and not self.is_promised(name):
                self._records.new_symbol(_SCOPE, name)
            self._producers.setdefault(name, set()).add(job.id)
            self.revision += 1

    def withdraw(self, original: Job) -> None:
        for name in _undelivered(original):
            self._records.remove_failures(self._id(name), original.id)

    def emit(self, job: Job, name: str) -> None:
        if name in job.template.plan.for_parent:
            self._leave(job, name)

    def ended(self, job: Job) -> None:
        for name in _undelivered(job):
            if outcome_of(job):
                self._records.add_outcome(self._id(name), _GENERATION, _FAILED, cause_of(job))
            self._leave(job, name)

    def _leave(self, job: Job, name: str) -> None:
        self._producers[name].remove(job.id)
        if not self._producers[name]:
            del self._producers[name]
            self.revision += 1

    def _id(self, name: str) -> int:
        return (self._records.symbol(_SCOPE, name) or self._records.new_symbol(_SCOPE, name)).id


def _undelivered(job: Job) -> Iterator[str]:
    return (name for name in job.template.plan.for_parent if name not in job.emitted)
