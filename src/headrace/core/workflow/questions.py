"""The enclosing instance's side: judges the dependencies of the jobs within a batch job.

Nothing is stored or changed here. A symbol is judged as of the batch job's own submit, which is a
fixed place among this instance's jobs. So the answer is the same whenever, and however often, the
question is asked.
"""

from collections.abc import Callable, Iterable
from itertools import chain

from headrace.core.job import Job
from headrace.core.workflow.by_id import meets
from headrace.core.workflow.generations import decides
from headrace.core.workflow.symbols import scope_of
from headrace.core.workflow.waits import Answer, cause_of
from headrace.core.workflow.workflows import Workflows
from headrace.errors import FormatError, RefusedError
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.job.states import INACTIVE
from headrace.model.jobspec.dependencies import OnJob, Plan, SymbolUse, read_plan

_MET = Answer(None)
_CIRCULAR = Answer("it waits in turn for the end of the enclosing job")


class Question:
    def __init__(
        self,
        workflows: Workflows,
        asker: Job,
        dependency: Tree,
        cwd: str | None,
        is_owner: bool,
    ) -> None:
        self._workflows = workflows
        self._asker = asker
        self._refusal: Answer | None = None
        self._generation: tuple[int, Callable[[int], bool]] | None = None
        self._may_be_circular = True
        try:
            self._plan = _read(dependency, cwd)
            for on_job in self._plan.on_jobs:
                workflows.by_id.check(on_job, None if is_owner else asker.userid)
        except (FormatError, RefusedError) as error:
            self._refusal = Answer(f"in the enclosing instance, {error}")

    def answer(self) -> Answer | None:
        """None while it is open. Cheap enough to call after every step."""
        if self._refusal:
            return self._refusal
        if self._plan.on_jobs:
            return self._about_job(self._plan.on_jobs[0])
        if self._plan.symbols:
            return self._about_symbol(self._plan.symbols[0])
        name = self._plan.messages[0].name
        return _MET if self._workflows.messages.is_sent(name, False, self._asker.userid) else None

    def _about_job(self, dependency: OnJob) -> Answer | None:
        by_id = self._workflows.by_id
        if (target := by_id.find(by_id.latest(dependency.job))) is None:
            return Answer("that job has been purged")
        if meets(target, dependency.condition):
            return _MET
        if target.state is INACTIVE:
            return _failure("" if target.started else "that job never started", cause_of(target))
        return _CIRCULAR if target is self._asker else self._unless_circular([target])

    def _about_symbol(self, use: SymbolUse) -> Answer | None:
        asker, condition = self._asker, use.condition
        scope = scope_of(False, asker.userid, asker.dag)
        generations = self._workflows.symbols.look_at(scope, use.name)
        if self._generation is None:
            earliest = generations.earliest_producers()
            if earlier := [number for number, place in earliest.items() if place < asker.place]:
                self._generation = max(earlier), lambda place: place < asker.place
            elif use.name in asker.promised or asker.place in earliest.values():
                return Answer("the enclosing job makes it itself; use a symbol of this instance")
            elif earliest:  # then the first request that makes it counts, and no later one
                until = self._submitted(earliest[number := min(earliest)])
                self._generation = number, lambda place: self._submitted(place) <= until
            else:
                return None
        number, counts = self._generation
        known = [pair for pair in generations.outcomes(number) if counts(self._place_of(pair[1]))]
        for outcome, cause in known:
            if decides(condition, outcome):
                return _MET if condition.first else _failure("", cause)
        producers = generations.awaited_producers(condition, number)[0]
        awaited = (job for job in producers if counts(job.place))
        if (first := next(awaited, None)) is not None:
            return None if condition.first else self._unless_circular(chain([first], awaited))
        if condition.first and known:
            return _failure("no producer had that outcome", known[0][1])
        return _MET

    def _unless_circular(self, awaited: Iterable[Job]) -> Answer | None:
        if self._may_be_circular and self._workflows.wait_for_end_of(awaited, self._asker):
            return _CIRCULAR
        self._may_be_circular = False
        return None

    def _place_of(self, cause: Tree) -> int:
        producer = self._workflows.by_id.find(job_id := int(cause["upstream"]))
        return producer.place if producer else job_id

    def _submitted(self, job_id: int) -> float:
        job = self._workflows.by_id.find(job_id)
        return job.t_submit if job else 0.0


def _read(dependency: Tree, cwd: str | None) -> Plan:
    if not all(isinstance(dependency.get(key), str) for key in ("scheme", "value")):
        raise FormatError("a dependency needs a scheme and a value")
    plan = read_plan([dependency], cwd)
    if len(plan.on_jobs) + len(plan.symbols) + len(plan.messages) != 1:
        raise FormatError("only one job, symbol or message can be asked about")
    return plan


def _failure(why: str, cause: Tree) -> Answer:
    """The cause loses its ids, which the nested instance would take for those of its own jobs."""
    name = f"../{JobID(cause['id'])} ({cause['name']})" if "id" in cause else cause["name"]
    return Answer(why, {"name": name, "result": cause["result"], "end": cause["end"]})
