"""What the core needs of a jobspec. All the jobs of an ensemble point at one template."""

from dataclasses import dataclass

from headrace.errors import RefusedError
from headrace.formats import duration
from headrace.formats.dependencies import Plan, checked_name, read_plan, symbol_name
from headrace.formats.layout import Rules, least_tasks, read_task_rules
from headrace.formats.reactions import OutputRule, Retry, read_output_rules, read_retry
from headrace.formats.shape import Shape, read_shape
from headrace.formats.shell_options import read_warning
from headrace.formats.tree import Tree, get_path

MAX_TASKS = 1_000_000

_NOT_OFFERED = ("preemptible-after",)
_NO_PLAN, _NO_RETRY = Plan(), Retry()


@dataclass(slots=True, weakref_slot=True, kw_only=True)
class Template:
    key: int = 0  # given by the store
    shape: Shape
    tasks: Rules
    duration: float = 0.0
    name: str | None = None
    cwd: str | None = None
    queue: str | None = None
    project: str | None = None
    bank: str | None = None
    dag: str | None = None
    plan: Plan = _NO_PLAN
    retry: Retry = _NO_RETRY
    output_rules: tuple[OutputRule, ...] = ()
    nests: bool = False  # whether its tasks are an instance
    exit_timeout: float | None = None  # how long the others may outlast the first task to end
    warning: int = 0  # the signal that comes before its time limit

    @property
    def has_dependencies(self) -> bool:
        return self.plan is not _NO_PLAN


def read_template(document: Tree) -> Template:
    """Reads a well-formed jobspec, which need not have its command and environment."""
    system = document["attributes"].get("system", {})
    for key in _NOT_OFFERED:
        if system.get(key) not in (None, {}, []):
            raise RefusedError(f"attributes.system.{key}: not offered; remove it")
    shape = read_shape(document)
    tasks = read_task_rules(document, shape)
    if least_tasks(shape, tasks) > MAX_TASKS:
        raise RefusedError(f"tasks[0].count: a job may have {MAX_TASKS:,} tasks at most")
    dependencies, options = system.get("dependencies"), get_path(system, "shell.options", {})
    timeout = options.get("exit-timeout", "none")
    template = Template(
        shape=shape,
        tasks=tasks,
        duration=float(system.get("duration", 0)),
        name=get_path(system, "job.name"),
        cwd=system.get("cwd"),
        queue=system.get("queue"),
        project=system.get("project"),
        bank=system.get("bank"),
        dag=checked_name(system["dag"], "the DAG's") if "dag" in system else None,
        plan=read_plan(dependencies, system.get("cwd")) if dependencies else _NO_PLAN,
        retry=read_retry(system["retry"]) if "retry" in system else _NO_RETRY,
        output_rules=read_output_rules(system.get("on-output", [])),
        nests="instance" in options,
        exit_timeout=None if timeout == "none" else duration.parse(str(timeout)),
        warning=(read_warning(options) or (0, 0))[0],
    )
    _check_consistent(template)
    return template


def _check_consistent(template: Template) -> None:
    if template.plan.singleton and not template.name:
        raise RefusedError("the dependency singleton goes by the job's name; give --job-name")
    made = [use.name for use in template.plan.symbols if use.type != "in"]
    for rule in template.output_rules:
        if rule.action == "emit" and symbol_name(rule.symbol, template.cwd) not in made:
            raise RefusedError(f"--on-output emits {rule.symbol}, so add --makes {rule.symbol}")


def default_name(command: list[str]) -> str:
    return command[0].rpartition("/")[2] or command[0]
