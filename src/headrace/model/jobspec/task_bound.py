"""An upper bound on a job's tasks, which ranges, whole nodes or growth may leave open."""

from collections.abc import Collection

from headrace.formats.count import MAX_COUNT
from headrace.model.resources.layout import Rules, TaskRule, least_tasks
from headrace.model.resources.rset import NodeShare
from headrace.model.resources.shape import Shape


def most_tasks(shape: Shape, rules: Rules, nodes: Collection[NodeShare], grows: bool) -> int:
    """The most that it can have on these nodes, but never fewer than it asks for."""
    least = least_tasks(shape, rules)
    fixed = all(p.size.fixed and all(s.number.fixed for s in p.slots) for p in shape.parts)
    if fixed and not (grows or shape.exclusive or any(rule.per == "node" for rule in rules)):
        return least
    sizes = [len(node.cores) for node in nodes], [len(node.gpus) for node in nodes]
    return max(least, sum(rule.tasks * _most_units(shape, rule, *sizes, grows) for rule in rules))


def _most_units(
    shape: Shape, rule: TaskRule, cores: list[int], gpus: list[int], grows: bool
) -> int:
    part, slot = next((p, s) for p in shape.parts for s in p.slots if s.label == rule.label)
    size = MAX_COUNT if grows else part.size.maximum
    nodes = min(size, len(cores))
    slots = min(
        nodes * slot.number.maximum if part.nodes else size, sum(cores) // max(slot.cores, 1)
    )
    if part.exclusive and rule.per in ("core", "gpu"):
        return sum(sorted(cores if rule.per == "core" else gpus, reverse=True)[:nodes])
    each = {"slot": slot.splits, "core": slot.cores, "gpu": slot.gpus, "socket": slot.sockets}
    return {"job": 1, "node": nodes}.get(rule.per, slots * each.get(rule.per, 0))
