"""Checks the dependencies of a submit against the instance, before anything is changed."""

from headrace.core.template import Template
from headrace.core.workflow.symbols import scope_of
from headrace.core.workflow.workflows import Workflows
from headrace.errors import RefusedError
from headrace.model.jobspec.dependencies import OnDag, SymbolUse


class Admission:
    """Takes the templates in order, since a job may need what an earlier one of the batch makes."""

    def __init__(self, workflows: Workflows, userid: int, is_owner: bool = True) -> None:
        self._workflows = workflows
        self._userid = userid
        self._is_owner = is_owner
        self._made: set[tuple[str | None, str]] = set()
        self._opened: set[str] = set()
        self.warnings: dict[str, None] = {}

    def check(self, template: Template) -> None:
        plan = template.plan
        for on_job in plan.on_jobs:
            self._workflows.by_id.check(on_job, None if self._is_owner else self._userid)
        for other in plan.others:
            self._workflows.plugins.check(other)
        for on_dag in plan.on_dags:
            self._check_dag(on_dag, template.dag)
        for use in plan.symbols:
            self._check_symbol(use, template.dag)
        self._made.update((template.dag, use.key) for use in plan.symbols if use.produces)
        self._made.update((None, u.key) for u in plan.symbols if u.produces and u.is_global)
        if template.dag:
            self._opened.add(template.dag)
        if not template.retry.times and any(r.action == "retry" for r in template.output_rules):
            self.warnings["without --retries, an --on-output rule to retry fails the job"] = None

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
        if use.produces or (dag_name, use.key) in self._made or self._produced(use, dag_name):
            return
        if dag_name:
            raise RefusedError(
                f"no job of the open DAG {dag_name} makes {use.name}; submit its producer first"
            )
        self.warnings[f"no producer of {use.name} is known, so the job does not wait for it"] = None

    def _produced(self, use: SymbolUse, dag_name: str | None) -> bool:
        dag = self._workflows.dags.find(self._userid, dag_name) if dag_name else None
        if dag_name and not (dag and dag.is_open):
            return False
        scope = scope_of(use.is_global, self._userid, dag.record.id if dag else None)
        return self._workflows.symbols.has_producer(scope, use.name)
