"""Named DAGs: their members, their counts, and the jobs that wait for a whole one."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.workflow.records import DagRecord, Records
from headrace.core.workflow.waits import Obstacle, Wait, cause_of
from headrace.errors import RefusedError
from headrace.formats.text import plural
from headrace.model.job.fates import GOOD_FATES, fate_of
from headrace.model.jobspec.dependencies import OnDag


class Dag:
    def __init__(self, record: DagRecord) -> None:
        self.record = record
        self.members: dict[int, Job] = {}  # the active ones
        self.waits: list[Wait] = []

    @property
    def is_open(self) -> bool:
        return self.record.t_closed is None

    @property
    def done(self) -> bool:
        return not (self.is_open or self.members)

    @property
    def numbered_name(self) -> str:
        return f"{self.record.name}#{self.record.number}"


class Dags:
    """A DAG's failures are stored with the outcomes of symbols, under the DAG's id negated."""

    def __init__(self, ledger: Ledger, records: Records) -> None:
        self._ledger = ledger
        self._records = records
        self._live: dict[int, Dag] = {}
        self._reruns = 0

    def get(self, dag_id: int) -> Dag:
        return self._live.get(dag_id) or Dag(self._records.dag(dag_id))

    def find(self, userid: int, name: str) -> Dag | None:
        """The user's latest DAG of that name, or else the one that it picks as NAME#N."""
        dag_id = self._records.find_dag(userid, name)
        return self.get(dag_id) if dag_id else None

    def awaited(self) -> list[Dag]:
        return [dag for dag in self._live.values() if dag.waits]

    def named(self, userid: int, name: str) -> Dag:
        if dag := self.find(userid, name):
            return dag
        raise RefusedError(f"you have no DAG named {name!r}; `headrace dag list` shows yours")

    def own(self, userid: int, name: str, job: Job | None) -> Dag | None:
        """The active job's DAG, if the name is that one's, even when a later DAG has taken it."""
        if not (job and job.dag and job.userid == userid):
            return None
        dag = self._live[job.dag]
        return dag if name in (dag.record.name, dag.numbered_name) else None

    def to_join(self, userid: int, name: str, submitter: Job | None) -> Dag | None:
        """The DAG that a new job would join, or None if it would open one.

        An active job may add to its own DAG after the close. That DAG is not done until the job
        has ended, so whoever waits for it waits for the new jobs too, however fast they all are.
        """
        if own := self.own(userid, name, submitter):
            return own
        dag = self.find(userid, name)
        return dag if dag and dag.is_open else None

    def open(self, userid: int, name: str, submitter: Job | None) -> int:
        if dag := self.to_join(userid, name, submitter):
            return dag.record.id
        return self._records.new_dag(userid, name, self._ledger.now).id

    def close(self, dag: Dag) -> None:
        if dag.is_open:
            dag.record.t_closed = self._ledger.now
            self._changed(dag)

    def withdraw(self, original: Job) -> None:
        if original.dag:
            dag = self._hold(original.dag)
            dag.record.counts[fate := _fate(original)] -= 1
            self._records.save_dag(dag.record)
            if fate not in GOOD_FATES:
                self._records.remove_outcome(-original.dag, 0, 1, original.id)

    def join(self, job: Job) -> None:
        if job.dag:
            self._hold(job.dag).members[job.id] = job

    def ended(self, job: Job) -> None:
        if job.dag:
            dag, fate = self._live[job.dag], _fate(job)
            del dag.members[job.id]
            dag.record.counts[fate] = dag.record.counts.get(fate, 0) + 1
            if fate not in GOOD_FATES:
                self._records.add_outcome(-job.dag, 0, 1, cause_of(job))
            self._changed(dag)

    def waits(self, job: Job) -> Iterator[tuple[str, tuple[OnDag, int]]]:
        for dependency in job.template.plan.on_dags:
            if dag_id := job.binding("dags", {}).get(dependency.name):
                yield dependency.description, (dependency, dag_id)

    def watch(self, wait: Wait) -> None:
        dag = self._hold(wait.detail[1])
        dag.waits.append(wait)
        self._release(dag)

    @contextmanager
    def rerunning(self) -> Iterator[None]:
        """Meanwhile no DAG counts as done, since more of its members may be about to be rerun."""
        self._reruns += 1
        try:
            yield
        finally:
            self._reruns -= 1
            for dag in self.awaited():
                self._release(dag)

    def _judge(self, wait: Wait) -> None:
        dependency, dag_id = wait.detail
        failures = self._records.outcomes(-dag_id, 0, 0)
        if dependency.condition.accepts(len(failures)):
            wait.satisfy()
        elif failures:
            wait.fail("", failures[0][1])
        else:
            wait.fail("", {"name": dependency.name, "result": "COMPLETED", "end": "had no failure"})

    def obstacle(self, wait: Wait) -> Obstacle:
        dag = self.get(wait.detail[1])
        name, count = dag.record.name, len(dag.members)
        parts = [f"the last {plural(count, 'job')} of the DAG {name}"] if count else []
        parts += [f"`headrace dag close {shlex.quote(name)}`"] if dag.is_open else []
        return Obstacle(" and for ".join(parts) or f"the DAG {name}", dag.members.values(), count)

    def _hold(self, dag_id: int) -> Dag:
        if dag_id not in self._live:
            self._live[dag_id] = self.get(dag_id)
        return self._live[dag_id]

    def _changed(self, dag: Dag) -> None:
        self._records.save_dag(dag.record)
        self._ledger.step.dags.add(dag.record.id)
        self._release(dag)

    def _release(self, dag: Dag) -> None:
        if dag.done and not self._reruns:
            waits, dag.waits = dag.waits, []
            for wait in waits:
                self._judge(wait)
        if not (dag.members or dag.waits) and self._live.get(dag.record.id) is dag:
            del self._live[dag.record.id]


def _fate(job: Job) -> str:
    assert job.result
    return fate_of(job.result, job.cause)
