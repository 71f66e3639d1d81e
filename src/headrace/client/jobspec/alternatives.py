"""Turns the options of equivalent requests into the entries of `attributes.system.alternatives`."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.client.jobspec import values
from headrace.client.jobspec.options import AUTO, OPTIONS
from headrace.errors import FormatError
from headrace.formats.tree import Tree
from headrace.model.jobspec.sizing import PER_RESOURCE, PER_TASK, Size, size_job

_PLACEMENT = ("same", "spread", "span")
KEYWORDS = (*Size._fields, "time_limit", "requires", *_PLACEMENT)

_BY_COUNTS = (*PER_TASK, *PER_RESOURCE, "nodes", "exclusive")
_GPUS = ("gpus_per_task", "gpus_per_node", "gpu_mem")
# If a request has any of the first, it takes none of the second from the job's own.
_DISPLACES = (
    (("shape",), (*_BY_COUNTS, "gpu_mem")),
    (_BY_COUNTS, ("shape",)),
    (PER_TASK, PER_RESOURCE),
    (PER_RESOURCE, PER_TASK),
    (("tasks_per_node", "tasks_per_core"),) * 2,
    (_GPUS, _GPUS),
)


def entries_for(alternatives: object, first: Mapping[str, Any], auto: list[str]) -> list[Tree]:
    """`first` has the job's own options, apart from those in `auto`."""
    if not (
        isinstance(alternatives, Sequence) and all(isinstance(a, Mapping) for a in alternatives)
    ):
        raise FormatError("alternatives must be a list of mappings, such as [{'ntasks': 2}]")
    entries = []
    for number, options in enumerate(alternatives, 1):
        try:
            if any(options.get(key) == "auto" for key in AUTO):
                raise FormatError("auto goes with the job's own request, and then holds for all")
            if "mem" in auto and options.get("mem") is not None:
                raise FormatError("--mem=auto holds for every request, so leave out its --mem")
            entries.append(_entry({k: v for k, v in options.items() if v is not None}, first))
        except FormatError as error:
            raise FormatError(f"alternative {number}: {error}") from None
    return entries


def _entry(own: Tree, first: Mapping[str, Any]) -> Tree:
    if others := [key for key in own if key not in KEYWORDS]:
        raise FormatError(
            f"{others[0]!r} is the same for all; these may differ: {', '.join(KEYWORDS)}"
        )
    if not own:
        raise FormatError("it is empty; give the size, limit or place in which it differs")
    displaced = {key for some, keys in _DISPLACES if own.keys() & some for key in keys}
    whole = {key: value for key, value in first.items() if key not in displaced} | own
    entry: Tree = {}
    if own.keys() & Size._fields:
        sizing = size_job(Size(**{key: whole[key] for key in Size._fields if key in whole}))
        count = {"per_resource": sizing.per_resource} if sizing.per_resource else sizing.task_count
        entry |= {"resources": sizing.resources, "count": count}
    if "time_limit" in own:
        entry["duration"] = values.time_limit(own["time_limit"], OPTIONS["time_limit"])
    if "requires" in own:
        queries = list(filter(None, values.texts(own["requires"], OPTIONS["requires"])))
        entry["constraints"] = values.constraints(queries, OPTIONS["requires"]) if queries else {}
    if own.keys() & _PLACEMENT:
        whole["same"] = list(filter(None, values.texts(whole.get("same", ()), OPTIONS["same"])))
        entry["placement"] = {key: whole[key] for key in _PLACEMENT if whole.get(key)}
    return entry
