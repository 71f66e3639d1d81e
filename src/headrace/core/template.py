"""What the core needs of a jobspec. All the jobs of an ensemble point at one template.

A job whose request has been updated points at a variant, which `Template.updated` derives from the
submitted one. So the rest of the core reads the request in force, and knows nothing of updates.
"""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from signal import SIGALRM
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from headrace.errors import RefusedError
from headrace.formats import duration, fastjson
from headrace.formats.tree import Tree, get_path
from headrace.model.jobspec.alternatives import Alternative, read_alternatives
from headrace.model.jobspec.calls import is_call
from headrace.model.jobspec.check import check_command, check_duration, check_keys
from headrace.model.jobspec.dependencies import Plan, checked_name, read_plan, symbol_name
from headrace.model.jobspec.elasticity import (
    RIGID,
    UNTIMED,
    Elasticity,
    Timing,
    read_elasticity,
    read_timing,
)
from headrace.model.jobspec.output_limit import read_output_limit
from headrace.model.jobspec.reactions import (
    OutputRule,
    Retry,
    read_auto,
    read_output_rules,
    read_retry,
)
from headrace.model.jobspec.rules import Rule, read_rules
from headrace.model.jobspec.shell_options import read_limit_signal, read_warning
from headrace.model.jobspec.slurm import SlurmRequest, read_slurm_request
from headrace.model.jobspec.updates import (
    CORES_PATH,
    DURATION_PATH,
    GPUS_PATH,
    MEM_PATH,
    RETRIES_PATH,
    SLOT_PATHS,
    with_updates,
)
from headrace.model.resources.layout import Rules, least_tasks, read_task_rules
from headrace.model.resources.shape import Shape, read_shape

MAX_TASKS = 1_000_000

_NO_PLAN, _NO_RETRY = Plan(), Retry()
CHOSEN_DURATION = "auto.duration"  # for `updated`. A job reads any other from its own updates.
_VARYING = frozenset((*SLOT_PATHS, RETRIES_PATH, CHOSEN_DURATION))
# All that shapes and task rules are read from, beside `resources` and `tasks`.
_SIZING_ATTRIBUTES = ("constraints", "placement", "overlap", "alternatives", "or-resources")
_SIZING_OPTIONS = ("per-resource", "taskmap", "instance")

_Changes = tuple[tuple[str, Any], ...]
# By the id of the submitted template, which each variant keeps alive.
_variants: WeakValueDictionary[tuple[int, _Changes], "Template"] = WeakValueDictionary()


class RuleSetMember(NamedTuple):
    """The rules of a version 2 jobspec, and which of its tasks this job runs."""

    tasks: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    waits_for_rule: bool = False  # it starts only when a rule says so
    until: float = 0.0  # or at this time, if no rule has by then


_NO_RULES = RuleSetMember()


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
    auto: tuple[str, ...] = ()  # the paths of what is chosen from the history: memory, time or both
    output_rules: tuple[OutputRule, ...] = ()
    output_limit: int = 0  # in bytes; 0 for none
    is_call: bool = False  # an `Executor`'s, whose standard output is its result
    nests: bool = False  # whether its tasks are an instance
    slurm: SlurmRequest | None = None  # with one, its jobs get numbers and Slurm's variables
    limit_signal: int = SIGALRM
    notifies: bool = False  # whether it is the job of an --on-end
    exit_timeout: float | None = None  # how long the others may outlast the first task to end
    warning: int = 0  # the signal that comes before its time limit
    requeues: bool = True  # when its allocation ends
    gives_grace: bool = False  # or else that of `elasticity` is the default
    others: tuple[Shape, ...] = ()  # of its equivalent requests
    other_tasks: tuple[Rules, ...] = ()  # for each of those
    elasticity: Elasticity = RIGID
    timing: Timing = UNTIMED
    rule_set: RuleSetMember = _NO_RULES
    sizing: bytes = b""  # the part of the jobspec that gives its shapes, as JSON
    submitted: "Template | None" = None  # if this is a variant

    # These follow from the rest. They are fields because the core asks for them with every job.
    is_plain: bool = field(init=False)  # it has no rules, times, resizes or other shapes
    passes_on: bool = field(init=False)  # another such job could start on the very same resources
    has_dependencies: bool = field(init=False)
    starts_tasks: bool = field(init=False)  # growth starts tasks, and a shrink ends them
    keeps_nodes: bool = field(init=False)  # a node stays with the job when its tasks there end

    def __post_init__(self) -> None:
        special, mode = self.others or self.rule_set.rules, self.elasticity.mode
        self.is_plain = self.elasticity is RIGID and self.timing is UNTIMED and not special
        self.has_dependencies = self.plan is not _NO_PLAN
        self.starts_tasks = mode == "tasks" or (self.nests and bool(self.shape.parts[0].nodes))
        self.keeps_nodes = self.nests or mode in ("notify", "restart")
        shape = self.shape
        one_size = len(shape.slots) == 1 and shape.least.nodes <= 1 and shape == shape.smallest
        apart = self.nests or shape.grouping.tiers or self.slurm or not shape.least.cores
        self.passes_on = self.is_plain and one_size and not (apart or self.auto)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.shape, *self.others

    @property
    def requests(self) -> list[Alternative]:
        return list(map(Alternative, self.shapes, (self.tasks, *self.other_tasks)))

    def updated(self, updates: Tree) -> "Template":
        """The submitted template with all of a job's updates. Raises RefusedError."""
        base = self.submitted or self
        if _VARYING.isdisjoint(updates):
            return base
        changes = tuple(sorted(item for item in updates.items() if item[0] in _VARYING))
        if (variant := _variants.get((id(base), changes))) is None:
            variant = _variants[id(base), changes] = _variant_of(base, changes)
        return variant


def _variant_of(base: Template, changes: _Changes) -> Template:
    values = dict(changes)
    if base.slurm and (CORES_PATH in values or GPUS_PATH in values):
        raise RefusedError("a Slurm script is told its cores and GPUs at submit; submit it anew")
    first, *others = _requests_with(base.sizing, tuple(c for c in changes if c[0] in SLOT_PATHS))
    variant = replace(
        base,
        submitted=base,
        duration=values.get(CHOSEN_DURATION, base.duration),
        shape=first.shape,
        tasks=first.tasks,
        others=tuple(other.shape for other in others),
        other_tasks=tuple(other.tasks for other in others),
        retry=base.retry._replace(times=values.get(RETRIES_PATH, base.retry.times)),
    )
    _check_consistent(variant)
    return variant


@lru_cache(maxsize=1024)  # the templates of a sweep differ in much, but seldom in their size
def _requests_with(sizing: bytes, changes: _Changes) -> tuple[Alternative, ...]:
    return _read_requests(with_updates(fastjson.loads(sizing), dict(changes)))


def _read_requests(document: Tree) -> tuple[Alternative, ...]:
    shape = read_shape(document)
    first = Alternative(shape, read_task_rules(document, shape))
    requests = first, *read_alternatives(document, first)
    if any(least_tasks(*request) > MAX_TASKS for request in requests):
        raise RefusedError(f"tasks[0].count: a job may have {MAX_TASKS:,} tasks at most")
    return requests


def _sizing_of(document: Tree, system: Tree, options: Tree) -> bytes:
    kept = {key: system[key] for key in _SIZING_ATTRIBUTES if key in system}
    kept["shell"] = {"options": {key: options[key] for key in _SIZING_OPTIONS if key in options}}
    tasks = [
        {key: task[key] for key in ("slot", "count", "distribution") if key in task}
        for task in document["tasks"]
    ]
    sizing = {"resources": document["resources"], "tasks": tasks, "attributes": {"system": kept}}
    return fastjson.dumps(sizing)


def read_template(document: Tree) -> Template:
    """Reads a well-formed jobspec, which need not have its command and environment."""
    system = document["attributes"].get("system", {})
    (shape, tasks), *others = _read_requests(document)
    dependencies, options = system.get("dependencies"), get_path(system, "shell.options", {})
    timeout = options.get("exit-timeout", "none")
    auto = read_auto(system["auto"]) if "auto" in system else ()
    template = Template(
        shape=shape,
        tasks=tasks,
        duration=0.0 if DURATION_PATH in auto else float(system.get("duration", 0)),
        auto=auto,
        name=get_path(system, "job.name"),
        cwd=system.get("cwd"),
        queue=system.get("queue"),
        project=system.get("project"),
        bank=system.get("bank"),
        dag=checked_name(system["dag"], "the DAG's") if "dag" in system else None,
        plan=read_plan(dependencies, system.get("cwd")) if dependencies else _NO_PLAN,
        retry=read_retry(system["retry"]) if "retry" in system else _NO_RETRY,
        output_rules=read_output_rules(system.get("on-output", [])),
        output_limit=read_output_limit(options),
        is_call=is_call(system),
        nests="instance" in options,
        slurm=read_slurm_request(system["slurm"]) if "slurm" in system else None,
        limit_signal=read_limit_signal(options),
        notifies=get_path(document, "attributes.user.on-end") is not None,
        exit_timeout=None if timeout == "none" else duration.parse(str(timeout)),
        warning=(read_warning(options) or (0, 0))[0],
        requeues=system.get("requeue", True),
        gives_grace="grace" in get_path(system, "elastic", {}),
        others=tuple(other.shape for other in others),
        other_tasks=tuple(other.tasks for other in others),
        elasticity=read_elasticity(system, shape, "instance" in options),
        timing=read_timing(system),
        rule_set=_read_rule_set(system["rules"]) if "rules" in system else _NO_RULES,
        sizing=_sizing_of(document, system, options),
    )
    _check_consistent(template)
    if auto or template.retry is not _NO_RETRY:
        _check_sizing(template)
    return template


def _check_sizing(template: Template) -> None:
    retry, auto = template.retry, template.auto
    if retry.mem_factor and MEM_PATH not in auto and not (retry.times and template.shape.memory):
        raise RefusedError("--retry-mem needs --mem and --retries, or --mem=auto")
    if retry.time_factor and DURATION_PATH not in auto and not retry.times:
        raise RefusedError("--retry-time needs --retries, or -t auto")
    if DURATION_PATH in auto and template.timing.finish_by:
        raise RefusedError("--finish-by needs a time limit that is known beforehand, not -t auto")
    if MEM_PATH in auto:  # refuses a shape that takes no memory
        _requests_with(template.sizing, ((MEM_PATH, 1),))


def _read_rule_set(table: Tree) -> RuleSetMember:
    place = "attributes.system.rules"
    check_keys(table, place, ("tasks", "actions"), ("gated", "until"))
    check_duration(table.get("until", 0), f"{place}.until")
    check_command(table["tasks"], f"{place}.tasks")
    rules = read_rules(table["actions"], None, f"{place}.actions")
    return RuleSetMember(
        tuple(table["tasks"]), rules, bool(table.get("gated")), table.get("until", 0.0)
    )


def _check_consistent(template: Template) -> None:
    if template.elasticity.mode == "tasks" and any(
        others or rule.per == "job" or (rule.per != "slot" and not shape.parts[0].nodes)
        for shape, (rule, *others) in template.requests
    ):
        raise RefusedError(
            "--on-resize=tasks needs one command, with tasks by the slot or the node"
        )
    plan = template.plan
    if template.rule_set.rules and (plan.symbols or plan.on_dags or plan.for_parent):
        raise RefusedError("a jobspec with rules can depend on jobs and times, not symbols or DAGs")
    if template.others:
        _check_alternatives(template)
    if template.shape.share and template.elasticity.malleable:
        raise RefusedError("a malleable job takes whole GPUs; `job grow` can add shares")
    if template.plan.singleton and not template.name:
        raise RefusedError("the dependency singleton goes by the job's name; give --job-name")
    for symbol in (rule.symbol for rule in template.output_rules if rule.action == "emit"):
        if symbol_name(symbol, template.cwd) not in plan.made:
            raise RefusedError(f"--on-output emits {symbol}, so add --makes {symbol}")


def _check_alternatives(template: Template) -> None:
    if template.elasticity.malleable:
        raise RefusedError("--or and --or-shape do not go with a malleable job")
    if template.nests and len({not shape.parts[0].nodes for shape in template.shapes}) > 1:
        raise RefusedError("for batch or alloc, give -N in every equivalent request, or in none")
    if template.slurm and any(shape.parts != template.shape.parts for shape in template.others):
        raise RefusedError(
            "a Slurm script is told its size, so --or can change only its nodes and limit"
        )


def default_name(command: list[str]) -> str:
    return command[0].rpartition("/")[2] or command[0]
