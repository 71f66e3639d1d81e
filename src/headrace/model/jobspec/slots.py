"""Changes what each slot of a jobspec has: its memory, cores or GPUs."""

from collections.abc import Iterator

from headrace.errors import RefusedError
from headrace.formats.shape_text import slots_in
from headrace.formats.sizes import MEBIBYTE
from headrace.formats.tree import Tree, get_path


def set_memory(jobspec: Tree, size: int) -> None:
    """In each of its equivalent requests, since the program needs as much wherever it runs."""
    system = jobspec["attributes"].get("system", {})
    others = (
        entry["resources"] for entry in system.get("alternatives", ()) if "resources" in entry
    )
    for resources in (jobspec["resources"], *others, *system.get("or-resources", ())):
        for holder in _holders(resources):
            _replace(holder, "memory", {"count": -(-size // MEBIBYTE), "unit": "MiB"})


def set_cores(jobspec: Tree, count: int) -> None:
    _require_slot_per_task(jobspec, "cores")
    for holder in _holders(jobspec["resources"]):
        _replace(holder, "core", {"count": count})


def set_gpus(jobspec: Tree, count: float) -> None:
    """This replaces any --gpu-mem too."""
    _require_slot_per_task(jobspec, "GPUs")
    for holder in _holders(jobspec["resources"]):
        _replace(holder, "gpu", {"count": count if count < 1 else int(count)} if count else None)


def _require_slot_per_task(jobspec: Tree, what: str) -> None:
    options = get_path(jobspec, "attributes.system.shell.options", {})
    counts = (task["count"] for task in jobspec["tasks"])
    by_resource = options.get("per-resource") or any("per_resource" in count for count in counts)
    if by_resource and "instance" not in options:
        raise RefusedError(
            f"the job counts its tasks by the node or the core, so it has no {what} for each task"
        )


def _holders(resources: list[Tree]) -> Iterator[Tree]:
    """The innermost slots, or the node within one."""
    for slot in slots_in(resources):
        if not slots_in(within := slot.get("with", [])):
            yield next((vertex for vertex in within if vertex["type"] == "node"), slot)


def _replace(holder: Tree, kind: str, fields: Tree | None) -> None:
    within = holder.get("with", [])
    if any(inner["type"] == kind for vertex in within for inner in vertex.get("with", ())):
        raise RefusedError(f"the job's shape gives its {kind} by the socket; submit it anew")
    place = next((n for n, vertex in enumerate(within) if vertex["type"] == kind), len(within))
    kept = [vertex for vertex in within if vertex["type"] != kind]
    if fields:
        kept.insert(place, {"type": kind, **fields})
    holder["with"] = kept or [{"type": "core", "count": 1}]
