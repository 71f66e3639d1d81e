"""Turns the size options of a submit (`-n`, `-N`, `-c` and the rest) into jobspec resources."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats.count import Count, parse_count
from headrace.formats.tree import Tree
from headrace.model.jobspec.check import LEAST_SHARE

PER_TASK = ("ntasks", "cores_per_task", "gpus_per_task")
PER_RESOURCE = ("cores", "tasks_per_node", "tasks_per_core", "gpus_per_node")
_NOT_POOLS = {
    "node": "-N",
    "slot": "-n",
    "core": "-c",
    "gpu": "-g",
    "memory": "--mem",
    "socket": "--resources-shape",
}


class Size(NamedTuple):
    ntasks: int | str | None = None
    nodes: int | str | None = None
    cores_per_task: int | None = None
    gpus_per_task: float | None = None
    cores: int | None = None
    tasks_per_node: int | None = None
    tasks_per_core: int | None = None
    gpus_per_node: float | None = None
    exclusive: bool = False
    shape: str | None = None  # RFC 46, instead of all the above
    mem: str | int | None = None  # for each slot; a number is bytes
    gpu_mem: str | int | None = None  # the same, of one GPU
    resources: Mapping[str, int] | None = None  # units of counted pools


class Sizing(NamedTuple):
    resources: list[Tree]
    task_count: Tree
    per_resource: Tree | None = None  # the shell option of that name
    slot: str = "task"


def size_job(size: Size) -> Sizing:
    given = [name for name in (*PER_TASK, *PER_RESOURCE) if getattr(size, name) is not None]
    sizing = _by_counts(size, given) if size.shape is None else _by_shape(size, given)
    if size.mem is not None:
        _add_memory(sizing.resources, "memory", size.mem, "--mem")
    if size.gpu_mem is not None:
        if max(size.gpus_per_task or 0, size.gpus_per_node or 0) > 1:
            raise FormatError(
                "--gpu-mem asks for a share of one GPU; for several, name a model with --requires"
            )
        _add_memory(sizing.resources, "gpu", size.gpu_mem, "--gpu-mem")
    for name, units in (size.resources or {}).items():
        if name in _NOT_POOLS:
            raise FormatError(f"--resource {name}: that is no pool; use {_NOT_POOLS[name]}")
        check_units(name, units)
        sizing.resources.append({"type": name, "count": units})
    return sizing


def check_units(pool: str, units: object) -> None:
    if type(units) is not int or units < 1:
        raise FormatError(f"--resource {pool}= takes a number of 1 or more, not {units!r}")


def _by_shape(size: Size, given: list[str]) -> Sizing:
    from headrace.formats.shape_text import parse_shape_text, slots_in

    if other := next(iter(given), "nodes" if size.nodes else size.exclusive and "exclusive"):
        raise FormatError(f"--resources-shape gives the whole size, so leave out {_flag(other)}")
    resources = parse_shape_text(size.shape or "")
    if not (slots := slots_in(resources)):
        raise FormatError(f"the shape {size.shape!r} needs a slot for the tasks to run in")
    innermost = [slot["label"] for slot in slots if not slots_in(slot.get("with", []))]
    return Sizing(resources, {"per_slot": 1}, slot="task" if "task" in innermost else innermost[0])


def _add_memory(resources: list[Tree], kind: str, mem: str | int, flag: str) -> None:
    from headrace.formats.shape_text import slots_in
    from headrace.formats.sizes import MEBIBYTE, parse_size

    size = parse_size(mem) if isinstance(mem, str) else mem
    if type(size) is not int or size < 1:
        raise FormatError(f"{flag} must be a size above zero, such as 512M, not {mem!r}")
    for slot in slots_in(resources):
        within = slot.get("with", [])
        holder = next((vertex for vertex in within if vertex["type"] == "node"), slot)
        if not slots_in(within):
            memory = {"type": kind, "count": -(-size // MEBIBYTE), "unit": "MiB"}
            holder.setdefault("with", []).append(memory)


def _by_counts(size: Size, given: list[str]) -> Sizing:
    for name in given:
        value = getattr(size, name)
        if name.startswith("gpus"):
            _check_gpus(name, value)
        elif name != "ntasks" and (type(value) is not int or value < 1):
            raise FormatError(f"{_flag(name)} must be an integer of 1 or more, not {value!r}")
    if size.exclusive and size.nodes is None:
        raise FormatError("--exclusive takes whole nodes, so it needs --nodes")
    if not given or given[-1] in PER_TASK:
        return _by_tasks(size)
    if given[0] in PER_TASK:
        raise FormatError(
            f"{_flag(given[0])} and {_flag(given[-1])} cannot be mixed; "
            "size the job either by its tasks or by its resources"
        )
    return _by_resources(size)


def _check_gpus(name: str, value: Any) -> None:
    if type(value) in (int, float) and (LEAST_SHARE <= value < 1 or value % 1 == 0 <= value):
        return
    raise FormatError(
        f"{_flag(name)} must be an integer of 0 or more, "
        f"or a share of one GPU from {LEAST_SHARE} to below 1, not {value!r}"
    )


def _by_tasks(size: Size) -> Sizing:
    cores, gpus = size.cores_per_task or 1, size.gpus_per_task or 0
    one_each = {"per_slot": 1}
    tasks = _count("ntasks", 1 if size.ntasks is None else size.ntasks)
    if size.nodes is None:
        return Sizing([_slot(_written(tasks, size.ntasks), cores, gpus)], one_each)
    nodes = _count("nodes", size.nodes)
    if size.ntasks is None:
        return Sizing([_node(_written(nodes, size.nodes), _slot(1, cores, gpus), True)], one_each)
    if not (nodes.fixed and tasks.fixed):
        raise FormatError(
            "--nodes and --ntasks together must both be numbers; "
            "for a range of nodes, use --tasks-per-node"
        )
    if nodes.minimum > tasks.minimum:
        raise FormatError(
            f"--nodes={nodes.minimum} is more than --ntasks={tasks.minimum}; each node needs a task"
        )
    slots, uneven = divmod(tasks.minimum, nodes.minimum)
    node = _node(nodes.minimum, _slot(slots + bool(uneven), cores, gpus), size.exclusive)
    return Sizing([node], {"total": tasks.minimum} if uneven else one_each)


def _by_resources(size: Size) -> Sizing:
    if size.tasks_per_node and size.tasks_per_core:
        raise FormatError("give --tasks-per-node or --tasks-per-core, not both")
    per_resource = None
    if size.tasks_per_node or size.tasks_per_core:
        kind = "node" if size.tasks_per_node else "core"
        per_resource = {"type": kind, "count": size.tasks_per_node or size.tasks_per_core}
    if size.nodes is None:
        if size.gpus_per_node is not None:
            raise FormatError("--gpus-per-node needs --nodes")
        if size.cores is None:
            raise FormatError("--tasks-per-node and --tasks-per-core need --nodes or --cores")
        return Sizing([_slot(size.cores, 1, 0)], {"per_slot": 1}, per_resource)
    nodes = _count("nodes", size.nodes)
    cores = 1
    if size.cores is not None:
        cores, uneven = divmod(size.cores, nodes.minimum)
        if uneven or not nodes.fixed:
            raise FormatError(
                f"--cores={size.cores} cannot be split evenly over {size.nodes} nodes"
            )
    slot = _slot(1, cores, size.gpus_per_node or 0)
    node = _node(_written(nodes, size.nodes), slot, size.exclusive or size.cores is None)
    return Sizing([node], {"per_slot": 1}, per_resource)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _count(name: str, value: int | str) -> Count:
    try:
        return parse_count(value)
    except FormatError as error:
        raise FormatError(f"{_flag(name)}: {error}") from None


def _written(count: Count, text: int | str | None) -> int | str:
    return count.minimum if count.fixed else str(text)


def _slot(count: int | str, cores: int, gpus: float) -> Tree:
    children: list[Tree] = [{"type": "core", "count": cores}]
    if gpus:
        children.append({"type": "gpu", "count": gpus if gpus < 1 else int(gpus)})
    return {"type": "slot", "count": count, "with": children, "label": "task"}


def _node(count: int | str, slot: Tree, exclusive: bool) -> Tree:
    return {
        "type": "node",
        "count": count,
        **({"exclusive": True} if exclusive else {}),
        "with": [slot],
    }
