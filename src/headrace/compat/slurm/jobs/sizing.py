"""From Slurm's counts to Headrace's size options, for a job and for a step within one.

Slurm gives GPUs and memory to nodes or to the job, and a jobspec gives them to slots. Where tasks
cannot have equal shares, a slot is all that the job has on a node, and several tasks run in it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.compat.slurm.jobs import values
from headrace.compat.slurm.jobs.options import Given
from headrace.errors import FormatError
from headrace.formats import hostlist
from headrace.formats.sizes import MEBIBYTE

_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")


class Size(NamedTuple):
    options: dict[str, Any]  # keywords of `JobOptions`
    tasks: int | None  # None is one in each slot
    nodes: int = 1  # at the least


class Allocation(NamedTuple):
    cores: list[int]  # on each node
    gpus: int  # on a node


def size_job(given: Given, cores_of_a_node: Callable[[], int]) -> Size:
    least, most = _nodes(given)
    tasks, per_node = given.get("ntasks"), given.get("ntasks-per-node")
    if not tasks and "ntasks-per-gpu" in given:
        tasks = given["ntasks-per-gpu"] * _gpus(given, least or 1, 1) or None
    if per_node:
        least = max(least, _ceiling(tasks or 1, per_node))
    if most and least > most:
        raise FormatError(f"{tasks} tasks do not fit on {most} nodes at {per_node} a node")
    nodes = min(least, tasks or least)
    if not nodes and _is_by_node(given, tasks or 1):
        room = cores_of_a_node() // given.get("cpus-per-task", 1) if (tasks or 1) > 1 else 1
        nodes = 1 if "overcommit" in given or not room else _ceiling(tasks or 1, room)
    size = _slots(given, nodes, tasks or (nodes or 1) * (per_node or 1))
    if most > nodes and not (tasks or size.tasks or given.keys() & {"use-min-nodes", "gpus"}):
        return _for_range(size, nodes, most)
    return size


def size_step(typed: Given, given: Given, job: Allocation) -> Size:
    """`typed` is the command line, and `given` has what the step inherits as well."""
    nodes = _nodes(typed)[0] or min(_nodes(given)[0] or len(job.cores), len(job.cores))
    if nodes > len(job.cores):
        raise FormatError(f"Only allocated {len(job.cores)} nodes asked for {nodes}")
    tasks, per_node = given.get("ntasks"), given.get("ntasks-per-node")
    places = typed.keys() & {"nodes", "nodelist"}
    if per_node and "ntasks" not in typed and (places or "ntasks-per-node" in typed or not tasks):
        tasks = nodes * per_node
    elif "ntasks-per-node" in typed and not places:
        nodes = min(nodes, _ceiling(typed["ntasks"], typed["ntasks-per-node"]))
    tasks = tasks or nodes
    nodes, cpus = min(nodes, tasks), _cpus(given, _gpus(given, nodes, tasks), tasks)
    if "overlap" in given:
        return Size({"nodes": nodes, "ntasks": nodes}, tasks, nodes)
    if "overcommit" not in given and tasks * cpus > sum(sorted(job.cores)[-nodes:]):
        raise FormatError("Unable to create step: More processors requested than permitted")
    if "overcommit" not in given and _ceiling(tasks, nodes) * cpus > sorted(job.cores)[-nodes]:
        return _slots(given, 0, tasks)  # the nodes are unequal, so the tasks go where there is room
    exact = given.keys() & {"exact", "exclusive"} or typed.keys() & {
        "cpus-per-task",
        "cpus-per-gpu",
    }
    given = {key: value for key, value in given.items() if key != "exclusive"}
    if not given.keys() & {*_GPU_OPTIONS, "gres"}:
        if not exact:
            return _slots(given | {"exclusive": True}, nodes, tasks)
        given["gpus-per-node"] = str(job.gpus)
    return _slots(given if exact else given | {"mincpus": min(job.cores)}, nodes, tasks)


def gpu_models(given: Given) -> list[str]:
    models = [values.gpus(given[name])[1] for name in _GPU_OPTIONS if name in given]
    models.append(values.gres(given.get("gres", "none")).get("gpu", (0, ""))[1])
    return list(filter(None, models))


def _slots(given: Given, nodes: int, tasks: int) -> Size:
    """With no `nodes`, the slots may fall anywhere."""
    gpus = _gpus(given, nodes or 1, tasks)
    cpus, slots = _cpus(given, gpus, tasks), tasks
    each = _ceiling(tasks, nodes or tasks)
    cores = max(cpus * (1 if "overcommit" in given else each), given.get("mincpus", 1))
    gpus_each = (
        _gpus(given, 1, each) if "gpus-per-task" in given else _ceiling(gpus, nodes or tasks)
    )
    memory = given.get("mem") or cores * given.get("mem-per-cpu", 0)
    memory = memory or gpus_each * given.get("mem-per-gpu", 0)
    if cores != each * cpus or gpus_each % each or memory % (each * MEBIBYTE):
        slots, each = nodes or tasks, 1
    options = {
        "nodes": nodes,
        "ntasks": slots,
        "cores_per_task": cores // each,
        "gpus_per_task": gpus_each // each,
        "mem": memory // each,
        "exclusive": "exclusive" in given,
    }
    wanted = {key: value for key, value in options.items() if value}
    return Size(wanted, tasks if tasks != slots else None, nodes or 1)


def _for_range(size: Size, least: int, most: int) -> Size:
    options = size.options
    within = f"core={options['cores_per_task']}"
    within += f";gpu={options['gpus_per_task']}" if "gpus_per_task" in options else ""
    node = f"node={least}-{most}" + "{x}" * ("exclusive" in options)
    shape = f"{node}/slot={options['ntasks'] // least}{{task}}/[{within}]"
    return Size({"shape": shape, "mem": options.get("mem")}, None, least)


def _nodes(given: Given) -> tuple[int, int]:
    """The least and the most, or zeros."""
    listed = len(set(hostlist.parse(given["nodelist"]))) if "nodelist" in given else 0
    least, most = values.node_range(given["nodes"]) if "nodes" in given else (listed, listed)
    if listed and least > listed:
        raise FormatError(f"--nodelist names {listed} of the {least} nodes; name them all")
    return least, most


def _is_by_node(given: Given, tasks: int) -> bool:
    """Whether what it asks for depends on the number of its nodes."""
    if given.keys() & {"exclusive", "mincpus"}:
        return True
    per_node = given.get("mem") or _gpus(given, 2, tasks) != _gpus(given, 1, tasks)
    return tasks > 1 and bool(per_node or "overcommit" in given or _gpus(given, 1, tasks) % tasks)


def _gpus(given: Given, nodes: int, tasks: int) -> int:
    total, per_node, per_task = (values.gpus(given.get(name, "0"))[0] for name in _GPU_OPTIONS)
    per_node = per_node or values.gres(given.get("gres", "none")).get("gpu", (0, ""))[0]
    return tasks * per_task or total or nodes * per_node


def _cpus(given: Given, gpus: int, tasks: int) -> int:
    by_gpus = _ceiling(gpus * given.get("cpus-per-gpu", 0), tasks)
    return int(given.get("cpus-per-task") or by_gpus or 1)


def _ceiling(amount: int, parts: int) -> int:
    return -(-amount // parts)
