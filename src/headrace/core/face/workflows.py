"""Commands and queries about dependencies, symbols, DAGs and reruns."""

from collections import Counter
from collections.abc import Iterable

from headrace.core.core import Core
from headrace.core.job import Job
from headrace.core.queue.queues import least_limit
from headrace.core.workflow.admission import Admission
from headrace.core.workflow.questions import Question
from headrace.core.workflow.symbols import scope_of
from headrace.errors import RefusedError
from headrace.formats.tree import Tree
from headrace.model.job.fates import FATES
from headrace.model.jobspec.updates import DURATION_PATH


class WorkflowsFace:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._dags = core.workflows.dags
        self._symbols = core.workflows.symbols
        self.symbol_in_use = self._symbols.in_use
        self.latest_rerun = core.workflows.by_id.latest
        self.rerunning = core.workflows.rerunning
        self.send_message = core.workflows.messages.send
        self.parent = core.workflows.parent
        self.rerun = core.rerun

    @property
    def verdicts_pending(self) -> bool:
        """Whether some job's end has yet to reach those that depend on it."""
        return self._core.workflows.busy

    def admission(
        self,
        userid: int,
        is_owner: bool,
        submitter: Job | None = None,
        existing_files: Iterable[str] = (),
    ) -> Admission:
        """Checks the dependencies of one request's templates, in their order."""
        return Admission(self._core.workflows, userid, is_owner, submitter, existing_files)

    def check_rerun(self, draft: Job) -> None:
        """`draft` is the ended job, or one with the request that its rerun is to have."""
        self._core.deadlines.check(draft.template, draft.duration, is_rerun=True)

    def check_resized(self, draft: Job) -> None:
        """Refuses resources that the job's queue, its user's limits or the nodes do not allow."""
        rules = self._core.queues.of(draft)
        seconds = least_limit(rules) if DURATION_PATH in draft.auto else draft.duration
        self._core.queues.check_all(draft.shapes, rules, seconds)
        if limits := self._core.users.limits:
            limits.check_size(draft.shapes, rules)

    def stop_warnings(self, ids: Iterable[int]) -> list[str]:
        """For jobs that have just been submitted, perhaps into a group that has been stopped."""
        limits, jobs = self._core.workflows.failure_limits, map(self._core.jobs.get, ids)
        notes = dict.fromkeys(limits.stop_note(job) for job in jobs if job and job.bindings)
        cure = "`headrace rerun --failed --canceled` takes them up again"
        return [f"{note}, so further jobs are canceled; {cure}" for note in notes if note]

    def emit(self, job: Job, symbol: str) -> None:
        if not job.running or job.fatal:
            raise RefusedError("only a running job can emit a symbol")
        self._core.workflows.emit(job, symbol)

    def question(self, asker: Job, dependency: Tree, cwd: str | None, is_owner: bool) -> Question:
        """Of a job within `asker`."""
        return Question(self._core.workflows, asker, dependency, cwd, is_owner)

    def deliver(self, job: Job, promised: Iterable[str], delivered: Iterable[str]) -> None:
        """On behalf of the jobs within this one."""
        if not (job.template.nests and job.running):
            raise RefusedError("only a running batch or alloc job holds an instance")
        for name in promised:
            self._core.workflows.promise(job, name)
        for name in () if job.fatal else delivered:
            self._core.workflows.deliver(job, name)

    def clear_symbol(self, name: str, is_global: bool, userid: int) -> None:
        was_sent = self._core.workflows.messages.clear(name, is_global, userid)
        if not (self._symbols.clear(scope_of(is_global, userid, None), name) or was_sent):
            raise RefusedError(f"no producer of the symbol {name!r} is known, nor such a message")

    def find_dag(self, userid: int, name: str) -> int:
        """The id of the user's latest DAG of that name, or of NAME#N."""
        return self._dags.named(userid, name).record.id

    def own_dag(self, userid: int, name: str, job: Job | None) -> int | None:
        """The id of the active job's DAG, if the name is that one's."""
        dag = self._dags.own(userid, name, job)
        return dag.record.id if dag else None

    def dag_owner(self, dag_id: int) -> int:
        return self._dags.get(dag_id).record.userid

    def dag_is_done(self, dag_id: int) -> bool:
        return self._dags.get(dag_id).done

    def count_ended(self, dag_id: int) -> int:
        return sum(self._dags.get(dag_id).record.counts.values())

    def close_dag(self, dag_id: int) -> None:
        self._dags.close(self._dags.get(dag_id))

    def active_members(self, dag_id: int) -> list[Job]:
        return list(self._dags.get(dag_id).members.values())

    def describe_dags(self, ids: Iterable[int]) -> list[Tree]:
        """Each one's id, and the fields of the public `DagStatus`."""
        running = Counter(job.dag for job in self._core.running_jobs())
        return [self._describe_dag(dag_id, running[dag_id]) for dag_id in ids]

    def _describe_dag(self, dag_id: int, running: int) -> Tree:
        dag = self._dags.get(dag_id)
        record = dag.record
        return {
            "id": record.id,
            "name": record.name,
            "number": record.number,
            "t_open": record.t_open,
            "t_closed": record.t_closed,
            "pending": len(dag.members) - running,
            "running": running,
            **{fate: record.counts.get(fate, 0) for fate in FATES},
        }
