"""Dependencies on an event in another job's main eventlog, past or future.

A new wait looks at what is committed. The rest it sees when a step ends, that step included, so
no event falls between the two.
"""

from collections.abc import Iterator

from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.workflow.by_id import ById
from headrace.core.workflow.records import Records
from headrace.core.workflow.waits import Obstacle, Wait, cause_of
from headrace.formats.jobid import JobID
from headrace.model.job.states import INACTIVE


class ByEvent:
    def __init__(self, ledger: Ledger, records: Records, by_id: ById) -> None:
        self._ledger = ledger
        self._records = records
        self._by_id = by_id
        self._waits: dict[int, dict[str, list[Wait]]] = {}  # by job and the event's name
        self._committed: dict[int, set[str]] = {}  # read once a step, however many jobs ask

    def waits(self, job: Job) -> Iterator[tuple[str, tuple[int, str]]]:
        moved = job.binding("event_targets", {})
        for label, suffix, named, condition in job.template.plan.on_events:
            if target := moved.get(named.dec, named):
                yield f"{label}={JobID(target)}{suffix}", (target, condition.when)

    def watch(self, wait: Wait) -> None:
        target_id, name = wait.detail
        if target_id not in self._committed:
            self._committed[target_id] = self._records.event_names(target_id)
        if name in self._committed[target_id]:
            wait.satisfy()
        elif target_id in self._ledger.jobs or target_id in self._ledger.step.jobs:
            self._waits.setdefault(target_id, {}).setdefault(name, []).append(wait)
        elif target := self._by_id.find(target_id):
            _fail(wait, target)
        else:
            wait.fail("that job has been purged")

    def obstacle(self, wait: Wait) -> Obstacle:
        target_id, name = wait.detail
        target = self._ledger.jobs.get(target_id)
        return Obstacle(f"the event {name} of {JobID(target_id)}", [target] if target else [], 1)

    def end_step(self) -> None:
        self._committed.clear()
        step = self._ledger.step
        if not (self._waits and (changed := sorted(self._waits.keys() & step.jobs.keys()))):
            return
        for job, event in step.events:
            for wait in self._waits.get(job.id, {}).pop(event.name, ()):
                wait.satisfy()
        for job in map(step.jobs.__getitem__, changed):
            if job.state is INACTIVE or not self._waits[job.id]:
                for waits in self._waits.pop(job.id).values():
                    for wait in waits:
                        _fail(wait, job)


def _fail(wait: Wait, target: Job) -> None:
    wait.fail(f"that job ended with no {wait.detail[1]} event", cause_of(target))
