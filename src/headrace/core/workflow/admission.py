"""Checks the dependencies of a submit against the instance, before anything is changed."""

from collections.abc import Iterable, Sequence

from headrace.core.job import Job
from headrace.core.template import Template
from headrace.core.workflow.barriers import has_long_list, repeats_many_ids
from headrace.core.workflow.symbols import scope_of
from headrace.core.workflow.workflows import Workflows
from headrace.errors import RefusedError
from headrace.model.job.events import MainEvent
from headrace.model.jobspec.dependencies import OnDag, OnJob, SymbolUse

MAX_REPEATED_DEPENDENCIES = 100_000  # of one request, which is one step


class Admission:
    """Takes the templates in order, since a job may need what an earlier one of the batch makes."""

    def __init__(
        self,
        workflows: Workflows,
        userid: int,
        is_owner: bool,
        submitter: Job | None,
        existing_files: Iterable[str],
    ) -> None:
        """`submitter` is the active job from within which the request comes, if any.

        `existing_files` are the paths that the client has found, of those that its jobs need.
        """
        self._workflows = workflows
        self._userid = userid
        self._is_owner = is_owner
        self._submitter = submitter
        self._made: set[tuple[str | None, str]] = set()
        self._existing_files = set(existing_files)
        self._taken_as_is: set[tuple[str, str]] = set()  # files with no producer, by DAG
        self._opened: set[str] = set()
        self._known_targets: tuple[OnJob, ...] = ()
        self.warnings: dict[str, None] = {}

    def check(self, templates: Sequence[Template]) -> None:
        """Takes the template of each job of the request."""
        distinct = {id(template): template for template in templates}.values()
        if any(template.has_dependencies for template in distinct):
            self._check_size(templates)
        for template in distinct:
            self._check_template(template)

    def _check_size(self, templates: Sequence[Template]) -> None:
        """A dependency costs events and memory for each job, however few bytes asked for it."""
        share_lists = repeats_many_ids(templates)
        counts: dict[int, int] = {}
        repeated, latest = 0, None
        for template in templates:
            is_repeat = id(template) in counts or template.plan == latest
            if id(template) not in counts:
                counts[id(template)] = self._count(template, share_lists)
            repeated += counts[id(template)] if is_repeat else 0
            latest = template.plan
        if repeated > MAX_REPEATED_DEPENDENCIES:
            raise RefusedError(
                f"{len(templates):,} jobs with {max(counts.values()):,} dependencies each are past "
                f"the limit of {MAX_REPEATED_DEPENDENCIES:,} for one request; let one job have the "
                "dependencies, and the others wait for that job"
            )

    def _count(self, template: Template, share_lists: bool) -> int:
        plan, shared = template.plan, share_lists and has_long_list(template)
        on_jobs = self._workflows.barriers.lists_of(template) if shared else plan.on_jobs
        rest = plan.on_events, plan.on_dags, plan.symbols, plan.messages, plan.others
        return len(on_jobs) + sum(map(len, (*rest, plan.in_parent, plan.for_parent)))

    def _check_template(self, template: Template) -> None:
        plan = template.plan
        if plan.on_jobs != self._known_targets:
            for on_job in plan.on_jobs:
                self._workflows.by_id.check(on_job, None if self._is_owner else self._userid)
            self._known_targets = plan.on_jobs
        for on_event in plan.on_events:
            self._check_event(on_event)
        for other in plan.others:
            self._workflows.plugins.check(other)
        # Or whether the later producers count would depend on how fast the first ones are.
        for name in filter(self._workflows.parent.is_promised, plan.for_parent):
            raise RefusedError(
                f"an earlier submit already makes {name} for the enclosing instance; use --cc, or "
                "let one last job need the others and make it"
            )
        for on_dag in plan.on_dags:
            self._check_dag(on_dag, template.dag)
        for use in plan.symbols:
            self._check_symbol(use, template.dag)
        self._made.update((template.dag, use.key) for use in plan.symbols if use.produces)
        self._made.update((None, u.key) for u in plan.symbols if u.produces and u.is_global)
        if template.dag and template.dag not in self._opened:
            self._check_own_dag(template.dag)
            self._opened.add(template.dag)
        if not template.retry.times and any(r.action == "retry" for r in template.output_rules):
            self.warnings["without --retries, an --on-output rule to retry fails the job"] = None

    def _check_event(self, dependency: OnJob) -> None:
        if (name := dependency.condition.when) not in MainEvent.names():
            known = ", ".join(sorted(MainEvent.names()))
            raise RefusedError(f"no job has an event named {name!r:.80}; known: {known}")
        self._workflows.by_id.check(dependency, None if self._is_owner else self._userid)

    def _check_own_dag(self, name: str) -> None:
        dags, submitter = self._workflows.dags, self._submitter
        if dag := dags.to_join(self._userid, name, submitter):
            # Or a DAG whose jobs submit their successors would outlive `dag cancel`.
            if (
                not dag.is_open
                and submitter
                and submitter.fatal
                and submitter.fatal.type == "cancel"
            ):
                raise RefusedError(
                    f"this job is canceled, so it cannot add to the closed DAG {name}"
                )
        elif closed := dags.find(self._userid, name):
            if closed.record.name != name:
                raise RefusedError(
                    f"the DAG {name} is closed to all but its own jobs; "
                    f"--dag={closed.record.name} opens another"
                )
            if closed.members:
                warning = (
                    f"the DAG {name} is closed and still has active jobs, so this opens another; "
                    f"the earlier one is now {closed.numbered_name}"
                )
                self.warnings[warning] = None

    def _check_dag(self, dependency: OnDag, own: str | None) -> None:
        name = dependency.name
        if name == own:
            raise RefusedError(f"a job of the DAG {name} cannot wait for the whole of it")
        if name in self._opened or self._workflows.dags.named(self._userid, name).is_open:
            self.warnings[f"the DAG {name} is open, so the job waits for `dag close {name}`"] = None

    def _check_symbol(self, use: SymbolUse, dag_name: str | None) -> None:
        if use.is_global and use.produces and not self._is_owner:
            raise RefusedError("only the instance's owner may produce a global symbol")
        dag_name = None if use.is_global else dag_name
        if dag_name and use.path and use.type == "out" and self._comes_too_late(use, dag_name):
            warning = (
                f"an earlier job of the DAG {dag_name} takes {use.path} as it is, and does not "
                "wait for this one; submit a file's producer first, or give --updates"
            )
            self.warnings[warning] = None
        if use.produces or (dag_name, use.key) in self._made or self._produced(use, dag_name):
            return
        if not dag_name:
            warning = f"no producer of {use.name} is known, so the job does not wait for it"
            self.warnings[warning] = None
        elif use.path in self._existing_files:
            self._taken_as_is.add((dag_name, use.key))
        else:
            absent = ", and there is no such file" if use.path else ""
            raise RefusedError(
                f"no job of the open DAG {dag_name} makes {use.name}{absent}; "
                "submit its producer first"
            )

    def _comes_too_late(self, use: SymbolUse, dag_name: str) -> bool:
        """Whether this is the first producer of a file that has had a consumer."""
        if (dag_name, use.key) in self._made:
            return False
        scope, symbols = self._scope(use, dag_name), self._workflows.symbols
        if scope and symbols.is_known(scope, use.name):
            return not symbols.has_producer(scope, use.name)
        return (dag_name, use.key) in self._taken_as_is

    def _produced(self, use: SymbolUse, dag_name: str | None) -> bool:
        scope = self._scope(use, dag_name)
        return scope is not None and self._workflows.symbols.has_producer(scope, use.name)

    def _scope(self, use: SymbolUse, dag_name: str | None) -> str | None:
        """None in a DAG that this request opens."""
        dags = self._workflows.dags
        dag = dags.to_join(self._userid, dag_name, self._submitter) if dag_name else None
        if dag_name and not dag:
            return None
        return scope_of(use.is_global, self._userid, dag.record.id if dag else None)
