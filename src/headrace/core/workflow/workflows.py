"""Binds each new job to what it depends on, and acts on the verdicts.

At submit, `bind` fixes what the dependencies refer to (generations of symbols, DAGs, jobs that have
been rerun), and that goes into the `submit` event. `attach` then makes a `Wait` of each, and hands
it to its source. `act_on_verdicts` removes each that is met, or fails the job. After a restart,
`restore` makes the same waits from the stored event.
"""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from headrace.core.job import Job
from headrace.core.ledger import Ledger
from headrace.core.lifecycle import Lifecycle
from headrace.core.template import Template
from headrace.core.workflow.barriers import Barriers, has_long_list
from headrace.core.workflow.by_event import ByEvent
from headrace.core.workflow.by_id import ById
from headrace.core.workflow.concurrency import (
    SINGLETON,
    Singletons,
    Throttles,
    throttle_description,
)
from headrace.core.workflow.dags import Dags
from headrace.core.workflow.failure_limits import FailureLimits
from headrace.core.workflow.messages import Messages
from headrace.core.workflow.parent import Parent
from headrace.core.workflow.plugins import Plugins, SchemeLoaders
from headrace.core.workflow.records import Records
from headrace.core.workflow.symbols import Symbols
from headrace.core.workflow.waits import Obstacle, Source, Verdict, Wait
from headrace.formats.jobid import JobID
from headrace.formats.tree import Tree
from headrace.model.job import events
from headrace.model.job.outcome import describe_end
from headrace.model.job.states import DEPEND, SCHED
from headrace.model.job.urgency import priority_of
from headrace.model.jobspec.dependencies import symbol_name

_VERDICTS_PER_STEP = 1000
_MOST_WAITS_SEEN = 8


class Workflows:
    def __init__(
        self,
        ledger: Ledger,
        lifecycle: Lifecycle,
        records: Records,
        schemes: SchemeLoaders,
        wake: Callable[[], None],
    ) -> None:
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._records = records
        self.by_id = ById(ledger, records)
        self.barriers = Barriers(self.by_id, records)
        self.symbols = Symbols(records)
        self.by_event = ByEvent(ledger, records, self.by_id)
        self.messages = Messages(ledger, records)
        self.parent = Parent(records)
        self.dags = Dags(ledger, records)
        self.plugins = Plugins(ledger, schemes, wake)
        self.singletons = Singletons(ledger)
        self.throttles = Throttles(ledger, lifecycle.without_turn)
        self.failure_limits = FailureLimits(lifecycle, records, self.dags)
        self._verdicts: deque[Verdict] = deque()
        self._waits: dict[int, dict[str, Wait]] = {}  # by job, with concurrency limits last
        self._limits: dict[int, list[Wait]] = {}  # concurrency limits that are not watched yet
        self._cycles_possible = False

    @property
    def busy(self) -> bool:
        return bool(self._verdicts) or self._cycles_possible

    def bind(
        self, template: Template, userid: int, share_lists: bool, submitter: Job | None
    ) -> Tree:
        """What a new job's `submit` event must add. The template has passed `Admission`."""
        plan, bindings = template.plan, {}
        dag = self.dags.open(userid, template.dag, submitter) if template.dag else None
        if plan.on_dags:
            names = [dependency.name for dependency in plan.on_dags]
            bindings["dags"] = {name: self.dags.named(userid, name).record.id for name in names}
        others: Tree = {
            "dag": dag,
            "rounds": plan.symbols and self.symbols.bind(plan.symbols, userid, dag),
            "event_targets": plan.on_events and self.by_id.bind(plan.on_events, rerun=False),
            "messages": plan.messages and self.messages.bind(plan.messages, userid),
        }
        if share_lists and has_long_list(template):
            others["barriers"] = self.barriers.bind(template)
        elif plan.on_jobs:
            others["targets"] = self.by_id.bind(plan.on_jobs, rerun=False)
        return bindings | {key: value for key, value in others.items() if value}

    @contextmanager
    def rerunning(self) -> Iterator[None]:
        """Around the reruns of one request, which may take several steps."""
        with self.dags.rerunning(), self.failure_limits.rerunning():
            yield

    def bind_rerun(self, original: Job, job_id: int) -> Tree:
        """The same for a job that takes the place of an ended one."""
        self._records.set_replacement(original.id, job_id)
        self.barriers.replaced(original.id)
        self.dags.withdraw(original)
        self.symbols.withdraw(original)
        self.parent.withdraw(original)
        self.failure_limits.withdraw(original, job_id)
        kept = "dag", "rounds", "throttle", "max_fails", "messages"
        bindings = {key: original.binding(key) for key in kept}
        bindings["event_targets"] = self.by_id.bind(original.template.plan.on_events, rerun=True)
        awaited = original.binding("dags", {}).items()
        bindings["dags"] = {name: dag for name, dag in awaited if self._records.has_dag(dag)}
        if original.binding("barriers"):
            bindings["barriers"] = self.barriers.bind(original.template)
        else:
            bindings["targets"] = self.by_id.bind(original.template.plan.on_jobs, rerun=True)
        bindings |= {"rerun_of": original.id, "place": original.place}
        return {key: value for key, value in bindings.items() if value}

    def attach(self, job: Job) -> None:
        """For a job that has only its `submit` event."""
        if not (job.bindings or job.template.has_dependencies):
            self.singletons.join(job)
            return
        waits = {wait.description: wait for wait in self._all_waits(job)}
        for description in waits:
            self._ledger.post(job, events.DependencyAdd(description))
        # As in Flux, a dependency on a job that has already met it is removed before `validate`.
        for description, wait in list(waits.items()):
            if wait.source is self.by_id and self.by_id.is_met(wait):
                self._ledger.post(job, events.DependencyRemove(description))
                del waits[description]
        if job.binding("max_fails") and not job.binding("rerun_of"):
            self.failure_limits.set_limit(job)
        self._join(job)
        self._watch(job, waits.values())
        if job.binding("rerun_of"):
            # Jobs that are already waiting may now wait for this one too.
            self._cycles_possible |= bool(waits)
        elif job.dag and self.dags.get(job.dag).waits:
            self._break_cycle(job, set())

    def restore(self) -> None:
        jobs = [
            job
            for job in self._ledger.jobs.values()
            if job.bindings or job.template.has_dependencies
        ]
        for job in jobs:
            self._join(job)
        for job in jobs:
            if job.state is DEPEND:
                self._watch(
                    job, [w for w in self._all_waits(job) if w.description in job.dependencies]
                )
            elif job.id in self._lifecycle.without_turn:
                self.throttles.watch(self._wait_for_turn(job))
        self._cycles_possible = bool(self.dags.awaited())

    def urgency_changed(self, job: Job) -> None:
        if job.binding("throttle"):
            self.throttles.urgency_changed(self._wait_for_turn(job))

    def set_throttle(self, job: Job, limit: int) -> None:
        """For all the jobs that share this one's throttle. Those that run go on."""
        for other in self.throttles.set_limit(job, limit):
            self.throttles.give_up_turn(self._wait_for_turn(other))
            if other.state is SCHED:
                self._ledger.post(other, events.Priority(0))
                self._lifecycle.advance(other)

    def _wait_for_turn(self, job: Job) -> Wait:
        return Wait(self._verdicts, job, throttle_description(job), self.throttles, None)

    def _queue_again(self, job: Job) -> None:
        """For a released job whose turn has come, unless it has been held again since."""
        if job.state is SCHED and not job.priority and job.id not in self._lifecycle.without_turn:
            self._ledger.post(job, events.Priority(priority_of(job.urgency)))
            self._lifecycle.advance(job)

    def act_on_verdicts(self) -> None:
        self.barriers.forget()
        for _ in range(_VERDICTS_PER_STEP):
            if self._cycles_possible and not self._verdicts:
                self._break_all_cycles()
            if not self._verdicts:
                return
            wait, failure, cause = self._verdicts.popleft()
            job = wait.job
            if self._waits.get(job.id, {}).pop(wait.description, None) is None:
                if wait.source is self.throttles:
                    self._queue_again(job)
                continue
            if failure is not None:
                if cause and wait.source is self.symbols and wait.detail[0].is_global:
                    cause = self._as_seen_by(job, cause)
                note = _failure_note(wait.description, failure, cause)
                self._lifecycle.raise_exception(job, "dependency", note, cause=cause)
                continue
            self._ledger.post(job, events.DependencyRemove(wait.description))
            self._watch_next_limit(job)
            if not job.dependencies:
                del self._waits[job.id]
                self._lifecycle.advance(job)

    def sole_dependent(self, job: Job, chain: Container[int]) -> Job | None:
        """The one job that waits for this one, if it needs only the chain's jobs to succeed."""
        if not self._waits or self._verdicts:
            return None
        followers = self.by_id.followers_of(job)[:_MOST_WAITS_SEEN]
        if job.template.plan.symbols:
            followers += islice(self.symbols.waits_for(job), _MOST_WAITS_SEEN)
        dependents = {each.job if isinstance(each, Wait) else None for each in followers}
        if len(dependents) != 1 or len(followers) >= _MOST_WAITS_SEEN:
            return None
        if not ((dependent := dependents.pop()) and (waits := self._waits.get(dependent.id))):
            return None
        for wait in waits.values():
            source = wait.source
            if not (isinstance(source, ById | Symbols) and source.is_met_by_success(wait, chain)):
                return None
        return dependent

    def release(self, job: Job, at: float) -> bool:
        """Ends the waits of a job that has started. True if any was for another job's outcome."""
        waits = self._waits.pop(job.id, {})
        for description in waits:
            self._ledger.post(job, events.DependencyRemove(description), at)
        self.throttles.admit(job)
        return any(wait.source is not self.throttles for wait in waits.values())

    def emit(self, job: Job, text: str) -> None:
        self.deliver(job, symbol_name(text, job.template.cwd))

    def deliver(self, job: Job, name: str) -> None:
        """Delivers the symbol, and sends the message of that name."""
        if name not in job.emitted:
            self._ledger.post(job, events.Emit(name))
            self.symbols.emit(job, name)
            self.messages.send(name, False, job.userid)
            self.parent.emit(job, name)

    def promise(self, job: Job, name: str) -> None:
        if name not in job.promised:
            self._ledger.post(job, events.Promise(name))

    def wait_for_end_of(self, jobs: Iterable[Job], running: Job) -> bool:
        """Whether any of the jobs, perhaps through others, cannot start before that one ends."""
        to_visit, seen = list(jobs), {running.id}
        while to_visit:
            for wait in self._waits.get(to_visit.pop().id, {}).values():
                by_symbol = wait.source is self.symbols
                if isinstance(wait.source, Throttles) or (
                    by_symbol and wait.detail[0].condition.first
                ):
                    continue  # any one of several jobs would do
                for other in wait.source.obstacle(wait).jobs:
                    # A running job may yet emit a symbol, or have an event.
                    if other is running and not (by_symbol or wait.source is self.by_event):
                        return True
                    if other.id not in seen:
                        seen.add(other.id)
                        to_visit.append(other)
        return False

    def obstacles(self, job: Job) -> Iterator[Obstacle]:
        unwatched = self._limits.get(job.id, ())
        for wait in self._waits.get(job.id, {}).values():
            if wait not in unwatched:
                yield wait.source.obstacle(wait)

    def _all_waits(self, job: Job) -> Iterator[Wait]:
        def wait(description: str, source: Source, detail: object = None) -> Wait:
            return Wait(self._verdicts, job, description, source, detail)

        on_jobs = self.by_id, self.barriers, self.by_event
        for source in (*on_jobs, self.symbols, self.messages, self.parent, self.dags, self.plugins):
            yield from (
                wait(description, source, detail) for description, detail in source.waits(job)
            )
        if job.template.plan.singleton:
            yield wait(SINGLETON, self.singletons)
        if job.binding("throttle"):
            yield wait(throttle_description(job), self.throttles)

    def _join(self, job: Job) -> None:
        if job.template.plan.singleton:
            self.singletons.begin()
        for concern in (self.symbols, self.parent, self.dags, self.singletons, self.throttles):
            concern.join(job)
        self.failure_limits.join(job)

    def _watch(self, job: Job, waits: Iterable[Wait]) -> None:
        if not (outstanding := {wait.description: wait for wait in waits}):
            return
        self._waits[job.id] = outstanding
        for wait in outstanding.values():
            if isinstance(wait.source, Singletons | Throttles):
                self._limits.setdefault(job.id, []).append(wait)
            else:
                wait.source.watch(wait)
        self._watch_next_limit(job)

    def _watch_next_limit(self, job: Job) -> None:
        """A job asks for its turn under a concurrency limit only when it waits for nothing else."""
        limits = self._limits.get(job.id)
        if limits and len(limits) == len(self._waits[job.id]):
            wait = limits.pop(0)
            if not limits:
                del self._limits[job.id]
            wait.source.watch(wait)

    def ended(self, job: Job) -> None:
        self.by_id.ended(job)
        self.singletons.ended(job)
        if job.bindings or job.template.has_dependencies or job.promised:
            for wait in self._waits.pop(job.id, {}).values():
                if isinstance(wait.source, Messages | Parent):
                    wait.source.abandon(wait)
            self._limits.pop(job.id, None)
            for concern in (self.symbols, self.parent, self.dags, self.plugins, self.throttles):
                concern.ended(job)
            self.failure_limits.ended(job)

    def _as_seen_by(self, job: Job, cause: Tree) -> Tree:
        """Only a global symbol links a guest's job to another user's, whose notes are private."""
        culprit = self.by_id.find(cause["id"]) if job.userid and "id" in cause else None
        if not (culprit and culprit.fatal and culprit.userid != job.userid):
            return cause
        return cause | {"end": describe_end(culprit.fatal._replace(note=""), culprit.waitstatus)}

    def _break_all_cycles(self) -> None:
        self._cycles_possible = False
        for dag in self.dags.awaited():
            seen: set[int] = set()
            for job in dag.members.values():
                self._break_cycle(job, seen)

    def _break_cycle(self, job: Job, seen: set[int]) -> None:
        """`seen` holds jobs that are known not to wait for this one's DAG."""
        if cycle := self._cycle_through(job, seen):
            cycle.fail("it waits in turn for the whole of this job's DAG")
            seen.clear()

    def _cycle_through(self, job: Job, seen: set[int]) -> Wait | None:
        """The job's wait that leads back to its own DAG, if any.

        Only a wait for a DAG can close a cycle: later jobs may join a DAG, while every other
        dependency points at earlier jobs.
        """
        for first in self._waits.get(job.id, {}).values():
            private = first.source is self.symbols and not first.detail[0].is_global
            to_visit = [] if private else [first]
            while to_visit:
                wait = to_visit.pop()
                if wait.source is self.dags and wait.detail[1] == job.dag:
                    return first
                for other in wait.source.obstacle(wait).jobs:
                    # The DAG's other jobs get a check of their own.
                    if other.id not in seen and other.dag != job.dag:
                        seen.add(other.id)
                        to_visit += self._waits.get(other.id, {}).values()
        return None


def _failure_note(description: str, why: str, cause: Tree | None) -> str:
    parts = [f"dependency {description} can never be satisfied"]
    if cause:
        subject = f"{JobID(cause['id'])} ({cause['name']})" if "id" in cause else cause["name"]
        parts[0] += f": the root cause is that {subject} {cause['end']}"
    return "; ".join([*parts, why] if why else parts)
