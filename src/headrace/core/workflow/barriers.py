"""A long list of ids that many jobs depend on, judged once for all of them.

With an event and a wait for each pair, 1,000 jobs after 1,000 others would cost a million of each.
So the ids that share a condition become one dependency, a barrier, and the work is a few steps a
job, as with a symbol.

Nothing records which of the ids have met the condition. After a restart each is judged anew, and
one that has been purged counts as met. That is right because a purge waits for pending verdicts:
had that job not met it, the waiting jobs would have failed before it was purged.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from headrace.core.job import Job
from headrace.core.template import Template
from headrace.core.workflow.by_id import ById, verb_of
from headrace.core.workflow.records import Records
from headrace.core.workflow.waits import Obstacle, Wait
from headrace.formats import idset
from headrace.formats.jobid import JobID
from headrace.formats.text import plural
from headrace.formats.tree import Tree
from headrace.model.jobspec.dependencies import Condition, OnJob

_SHORT_LIST = 10
_MOST_REPEATED_IDS = 10_000  # of one request; up to here, each keeps events of its own

Runs = list[list[int]]  # ids as pairs of a first and a last


class IdList(NamedTuple):
    description: str
    condition: Condition
    ids: dict[int, None]


def repeats_many_ids(templates: Sequence[Template]) -> bool:
    """Whether a request, with these templates for its jobs, is one whose long lists are shared."""
    lists = [t.plan.on_jobs for t in templates if t.has_dependencies and has_long_list(t)]
    repeated = sum(len(ids) for before, ids in pairwise(lists) if _same(ids, before))
    return repeated > _MOST_REPEATED_IDS


def has_long_list(template: Template) -> bool:
    return len(template.plan.on_jobs) > _SHORT_LIST


class _Barrier:
    def __init__(self, condition: Condition) -> None:
        self.condition = condition
        self.unmet: dict[int, Job] = {}
        self.failure: tuple[str, Tree | None] | None = None
        self._waits: list[Wait] = []

    def add(self, wait: Wait) -> None:
        if self.failure:
            wait.fail(*self.failure)
        elif self.unmet:
            self._waits.append(wait)
        else:
            wait.satisfy()

    def met_by(self, target_id: int) -> None:
        self.unmet.pop(target_id, None)
        if not self.unmet:
            self._decide()

    def fail(self, why: str, cause: Tree | None) -> None:
        self.failure = self.failure or (why, cause)
        self.unmet.clear()
        self._decide()

    def _decide(self) -> None:
        waits, self._waits = self._waits, []
        for wait in waits:
            self.add(wait)


class _Member(NamedTuple):
    """A barrier's own wait for one of its ids."""

    barrier: _Barrier
    detail: tuple[int, Condition]

    def satisfy(self) -> None:
        self.barrier.met_by(self.detail[0])

    def fail(self, why: str, cause: Tree | None = None) -> None:
        self.barrier.fail(why, cause)


class Barriers:
    """Jobs that share a list come one after another, so only the latest list is remembered."""

    def __init__(self, by_id: ById, records: Records) -> None:
        self._by_id = by_id
        self._records = records
        self.forget()

    def forget(self) -> None:
        self._on_jobs: tuple[OnJob, ...] = ()
        self._lists: list[IdList] = []
        self._binding: dict[str, Runs] = {}
        self._targets: set[int] = set()  # the ids of that binding, each as its latest rerun
        self._barriers: dict[str, tuple[Runs, _Barrier]] = {}

    def lists_of(self, template: Template) -> list[IdList]:
        if not _same(template.plan.on_jobs, self._on_jobs):
            self.forget()
            self._lists = _by_condition(template.plan.on_jobs)
        self._on_jobs = template.plan.on_jobs
        return self._lists

    def bind(self, template: Template) -> dict[str, Runs]:
        """For each list, the reruns that stand in for some of its ids."""
        lists = self.lists_of(template)
        if not self._binding:
            for description, _, ids in lists:
                latest = set(map(self._by_id.latest, ids))
                reruns = idset.runs(sorted(latest - ids.keys()))
                self._binding[description] = [list(run) for run in reruns]
                self._targets |= latest
        return self._binding

    def replaced(self, job_id: int) -> None:
        if job_id in self._targets:
            self.forget()

    def waits(self, job: Job) -> Iterator[tuple[str, _Barrier]]:
        if not (binding := job.binding("barriers")):
            return
        for id_list in self.lists_of(job.template):
            name, reruns = id_list.description, binding[id_list.description]
            if name not in self._barriers or self._barriers[name][0] != reruns:
                self._barriers[name] = reruns, self._build(id_list, reruns, job)
            yield name, self._barriers[name][1]

    def watch(self, wait: Wait) -> None:
        wait.detail.add(wait)

    def obstacle(self, wait: Wait) -> Obstacle:
        unmet, verb = wait.detail.unmet, verb_of(wait.detail.condition)
        return Obstacle(f"{plural(len(unmet), 'job')} to {verb}", unmet.values(), len(unmet))

    def _build(self, id_list: IdList, reruns: Runs, job: Job) -> _Barrier:
        barrier = _Barrier(id_list.condition)
        for target_id in chain(id_list.ids, *(range(first, last + 1) for first, last in reruns)):
            # A rerun that came before the job is among `reruns`. A later one changes nothing.
            replaced = (self._records.replacement(target_id) or job.id) < job.id
            if not replaced and (target := self._by_id.find(target_id)):
                barrier.unmet[target_id] = target
                self._by_id.follow(target, _Member(barrier, (target_id, id_list.condition)))
            if barrier.failure:
                break
        return barrier


def _by_condition(on_jobs: tuple[OnJob, ...]) -> list[IdList]:
    groups: dict[tuple[str, str, Condition], dict[int, None]] = {}
    for label, suffix, job_id, condition in on_jobs:
        groups.setdefault((label, suffix, condition), {})[job_id] = None
    return [
        IdList(f"{label}={JobID(next(iter(ids)))}{_others(len(ids) - 1)}{suffix}", condition, ids)
        for (label, suffix, condition), ids in groups.items()
    ]


def _others(count: int) -> str:
    return f"+{count}" if count else ""


def _same(one: tuple[OnJob, ...], other: tuple[OnJob, ...]) -> bool:
    return one is other or one == other  # `==` alone would visit every id
