"""Which tasks run where, once a job has its resources.

Task ranks are numbered through the jobspec's tasks in order, and within each through the nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.errors import RefusedError
from headrace.formats.tree import Tree, get_path
from headrace.model.resources.rset import ResourceSet
from headrace.model.resources.shape import Shape

_UNITS = ("node", "socket", "core", "gpu")


class TaskRule(NamedTuple):
    label: str  # of its slot
    per: str  # slot, job, or one of _UNITS
    tasks: int
    stride: int = 0  # ranks dealt to a node at a time; 0 is all of its share, as one block


class TaskGroup(NamedTuple):
    """Tasks on one node that run the same command."""

    ranks: tuple[int, ...]
    task: int = 0  # an index of the jobspec's tasks
    cores: tuple[int, ...] | None = None  # None is all that the job has on the node
    gpus: tuple[int, ...] | None = None


Rules = tuple[TaskRule, ...]


def read_task_rules(document: Tree, shape: Shape) -> Rules:
    labels = [slot.label for slot in shape.slots if slot.label]
    options = get_path(document, "attributes.system.shell.options", {})
    rules = []
    for index, task in enumerate(document["tasks"]):
        place, count = f"tasks[{index}]", task["count"]
        if task["slot"] not in labels and len(labels) != 1:
            raise RefusedError(f"{place}.slot: tasks cannot run in a slot that holds other slots")
        label = task["slot"] if task["slot"] in labels else labels[0]
        if per_resource := options.get("per-resource") or count.get("per_resource"):
            per, tasks = per_resource["type"], per_resource.get("count", 1)
            if per not in _UNITS:
                raise RefusedError(f"{place}.count.per_resource.type: must be {', '.join(_UNITS)}")
        else:
            per, tasks = (
                ("job", count["total"]) if "total" in count else ("slot", count["per_slot"])
            )
        rule = TaskRule(label, per, tasks, _stride(task, options, place))
        if not least_tasks(shape, (rule,)):
            raise RefusedError(f"{place}.count.per_resource.type: its slot has no {per}")
        rules.append(rule)
    return tuple(rules)


def _stride(task: Tree, options: Tree, place: str) -> int:
    taskmap = options.get("taskmap", {})
    scheme = taskmap.get("scheme") or task.get("distribution", "block")
    if scheme not in ("block", "cyclic"):
        raise RefusedError(f"{place}.distribution: block and cyclic are offered")
    return 0 if scheme == "block" else int(taskmap.get("value") or 1)


def least_tasks(shape: Shape, rules: Rules) -> int:
    """How many tasks the job has at the least, before it is known where it runs."""
    total = 0
    for rule in rules:
        part, slot = next((p, s) for p in shape.parts for s in p.slots if s.label == rule.label)
        each = {"slot": slot.splits, "core": slot.cores, "gpu": slot.gpus, "socket": slot.sockets}
        if rule.per in each:
            total += rule.tasks * each[rule.per] * part.least_of(slot)
        else:
            total += rule.tasks * (part.nodes.minimum if rule.per == "node" and part.nodes else 1)
    return total


def count_tasks(shape: Shape, rules: Rules, resources: ResourceSet) -> int:
    return sum(sum(_tasks_by_node(shape, rule, resources)) for rule in rules)


def lay_out(
    shape: Shape, rules: Rules, resources: ResourceSet, first_rank: int = 0
) -> list[list[TaskGroup]]:
    """The groups of each node, in the order of the nodes."""
    groups: list[list[TaskGroup]] = [[] for _ in resources.nodes]
    for index, rule in enumerate(rules):
        counts = _tasks_by_node(shape, rule, resources)
        own = {s.rank: (s.cores, s.gpus) for s in resources.slots if s.label == rule.label}
        dealt = _deal(counts, first_rank, rule.stride)
        for node, node_groups, ranks in zip(resources.nodes, groups, dealt, strict=True):
            if ranks:
                node_groups.append(TaskGroup(tuple(ranks), index, *own.get(node.rank, ())))
        first_rank += sum(counts)
    return groups


def _tasks_by_node(shape: Shape, rule: TaskRule, resources: ResourceSet) -> list[int]:
    nodes, slot = resources.nodes, shape.slots[0]
    if resources.slots:
        slot = next(slot for slot in shape.slots if slot.label == rule.label)
        placed = {s.rank: s.number for s in resources.slots if s.label == rule.label}
        slots = [placed.get(node.rank, 0) for node in nodes]
    elif shape.parts[0].nodes:
        slots = [(resources.nslots or len(nodes)) // len(nodes)] * len(nodes)
    else:
        slots = [len(node.cores) // slot.cores * slot.splits for node in nodes]
    if rule.per == "slot":
        return [rule.tasks * count for count in slots]
    if rule.per == "job":
        return spread(rule.tasks, slots)
    if rule.per == "node":
        return [rule.tasks * bool(count) for count in slots]
    if rule.per == "socket" or resources.slots:
        each = {"core": slot.cores, "gpu": slot.gpus, "socket": slot.sockets}[rule.per]
        return [rule.tasks * count * each // slot.splits for count in slots]
    # A node that is taken whole has more than was asked for.
    return [rule.tasks * len(node.cores if rule.per == "core" else node.gpus) for node in nodes]


def _deal(counts: list[int], rank: int, stride: int) -> Sequence[Sequence[int]]:
    if not stride:
        return [range(rank, rank := rank + count) for count in counts]
    dealt: list[list[int]] = [[] for _ in counts]
    unfilled = list(zip(dealt, counts, strict=True))
    while unfilled := [(ranks, count) for ranks, count in unfilled if len(ranks) < count]:
        for ranks, count in unfilled:
            ranks += range(rank, rank := rank + min(stride, count - len(ranks)))
    return dealt


def spread(total: int, slots: list[int]) -> list[int]:
    """Deals tasks evenly over the nodes. A slot gets a second task only when all have one."""
    rounds, left = divmod(total, sum(slots))
    extra = [0] * len(slots)
    while left:
        for index, capacity in enumerate(slots):
            if left and extra[index] < capacity:
                extra[index] += 1
                left -= 1
    return [rounds * capacity + more for capacity, more in zip(slots, extra, strict=True)]
