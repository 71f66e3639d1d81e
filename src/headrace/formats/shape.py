"""What a jobspec asks for, reduced to the numbers that place it and lay out its tasks."""

from typing import NamedTuple

from headrace.errors import RefusedError
from headrace.formats.count import Count, parse_count
from headrace.formats.rset import ResourceSet
from headrace.formats.tree import Tree, get_path

_ONE = Count(1, 1)
_TYPES = ("node", "slot", "core", "gpu")


class Shape(NamedTuple):
    nodes: Count | None  # None lets the slots fall on any nodes
    slots: Count  # on each node if `nodes` is given, else in all
    cores: int  # in each slot
    gpus: int = 0
    exclusive: bool = False

    @property
    def least_slots(self) -> int:
        return self.slots.minimum * (self.nodes.minimum if self.nodes else 1)


class TaskRule(NamedTuple):
    per: str  # slot, node, core or job
    tasks: int

    def least_tasks(self, shape: Shape) -> int:
        """How many tasks the job has at the least, before it is known where it runs."""
        units = {
            "slot": shape.least_slots,
            "core": shape.least_slots * shape.cores,
            "node": shape.nodes.minimum if shape.nodes else 1,
            "job": 1,
        }
        return self.tasks * units[self.per]

    def tasks_by_node(self, shape: Shape, resources: ResourceSet) -> list[int]:
        nodes = resources.nodes
        if self.per == "node":
            return [self.tasks] * len(nodes)
        if self.per == "core":
            return [self.tasks * len(node.cores) for node in nodes]
        if shape.nodes:
            slots = [(resources.nslots or len(nodes)) // len(nodes)] * len(nodes)
        else:
            slots = [len(node.cores) // shape.cores for node in nodes]
        if self.per == "slot":
            return [self.tasks * count for count in slots]
        return _spread(self.tasks, slots)


def read_shape(document: Tree) -> tuple[Shape, TaskRule]:
    """Reduces a well-formed jobspec, or says why it asks for something that is not offered."""
    _refuse_other_types(document["resources"], "resources")
    if len(document["tasks"]) > 1:
        raise RefusedError("tasks: a job runs one command; submit a job for each task")
    outer, inner = _levels(document["resources"])
    leaves = (inner or outer).get("with", [])
    cores, gpus = _leaf_count(leaves, "core") or 1, _leaf_count(leaves, "gpu")
    count = parse_count(outer["count"])
    if inner is None:
        shape = Shape(None, count, cores, gpus)
    elif outer["type"] == "node":
        exclusive = outer.get("exclusive", False)
        shape = Shape(count, parse_count(inner["count"]), cores, gpus, exclusive)
    elif inner["count"] == 1:
        shape = Shape(count, _ONE, cores, gpus, inner.get("exclusive", True))
    else:
        raise RefusedError("resources[0].with[0].count: a slot holds one node at most")
    return shape, _task_rule(document)


def _refuse_other_types(vertices: list[Tree], place: str) -> None:
    for index, vertex in enumerate(vertices):
        if vertex["type"] not in _TYPES:
            raise RefusedError(
                f"{place}[{index}].type: the job can never fit, since this instance has no "
                f"{vertex['type']!r}; it has nodes, cores and GPUs"
            )
        if "id" in vertex:
            raise RefusedError(f"{place}[{index}].id: choosing resources by id is not offered")
        _refuse_other_types(vertex.get("with", []), f"{place}[{index}].with")


def _levels(resources: list[Tree]) -> tuple[Tree, Tree | None]:
    """The outer vertex, and the one between it and the cores if there is one."""

    def only_leaves(vertex: Tree) -> bool:
        children = vertex.get("with", ())
        return all(child["type"] in ("core", "gpu") and "with" not in child for child in children)

    outer = resources[0]
    children = outer.get("with", [])
    if len(resources) == 1 and outer["type"] == "slot" and only_leaves(outer):
        return outer, None
    if len(resources) == len(children) == 1 and only_leaves(inner := children[0]):
        types = {outer["type"], inner["type"]}
        if types == {"node", "slot"}:
            return outer, inner
    raise RefusedError(
        "resources: the shapes on offer are slot, node/slot and slot/node, over cores and GPUs"
    )


def _leaf_count(leaves: list[Tree], kind: str) -> int:
    counts = (leaf["count"] for leaf in leaves if leaf["type"] == kind and leaf["count"] != 0)
    return sum(parse_count(count).minimum for count in counts)


def _task_rule(document: Tree) -> TaskRule:
    count = document["tasks"][0]["count"]
    option = get_path(document, "attributes.system.shell.options.per-resource")
    if per_resource := option or count.get("per_resource"):
        if per_resource["type"] not in ("node", "core"):
            raise RefusedError("tasks[0].count.per_resource.type: must be node or core")
        return TaskRule(per_resource["type"], per_resource.get("count", 1))
    if "total" in count:
        return TaskRule("job", count["total"])
    return TaskRule("slot", count["per_slot"])


def _spread(total: int, slots: list[int]) -> list[int]:
    """Deals tasks out evenly, and doubles up on a slot only when all are taken."""
    rounds, left = divmod(total, sum(slots))
    extra = [0] * len(slots)
    while left:
        for index, capacity in enumerate(slots):
            if left and extra[index] < capacity:
                extra[index] += 1
                left -= 1
    return [rounds * capacity + more for capacity, more in zip(slots, extra, strict=True)]
