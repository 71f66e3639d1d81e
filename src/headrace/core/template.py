"""What the core needs of a jobspec. All the jobs of an ensemble point at one template."""

from dataclasses import dataclass

from headrace.errors import RefusedError
from headrace.formats.shape import Shape, TaskRule, read_shape
from headrace.formats.tree import Tree, get_path

MAX_TASKS = 1_000_000

_NOT_OFFERED = ("constraints", "dependencies", "preemptible-after")


@dataclass(slots=True, weakref_slot=True, kw_only=True)
class Template:
    key: int = 0  # given by the store
    shape: Shape
    tasks: TaskRule
    duration: float = 0.0
    name: str | None = None
    cwd: str | None = None
    queue: str | None = None
    project: str | None = None
    bank: str | None = None


def read_template(document: Tree) -> Template:
    """Reads a well-formed jobspec, which need not have its command and environment."""
    system = document["attributes"].get("system", {})
    for key in _NOT_OFFERED:
        if system.get(key) not in (None, {}, []):
            raise RefusedError(f"attributes.system.{key}: not offered; remove it")
    if document["tasks"][0].get("distribution", "block") != "block":
        raise RefusedError("tasks[0].distribution: only block is offered")
    shape, tasks = read_shape(document)
    if tasks.least_tasks(shape) > MAX_TASKS:
        raise RefusedError(f"tasks[0].count: a job may have {MAX_TASKS:,} tasks at most")
    return Template(
        shape=shape,
        tasks=tasks,
        duration=float(system.get("duration", 0)),
        name=get_path(system, "job.name"),
        cwd=system.get("cwd"),
        queue=system.get("queue"),
        project=system.get("project"),
        bank=system.get("bank"),
    )


def default_name(command: list[str]) -> str:
    return command[0].rpartition("/")[2] or command[0]
