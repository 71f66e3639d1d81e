"""The jobspec attributes for resizing, preemption and times."""

import math
from typing import Any

from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.tree import Tree
from headrace.model.jobspec.elasticity import TIMES
from headrace.model.jobspec.sizing import Size, size_job

_DURATIONS = ("grace", "reclaimable-after", "preemptible-after")


def elastic_attributes(given: dict[str, Any]) -> Tree:
    def table(*keys: str) -> Tree:
        values = ((key, given.get(key.replace("-", "_"), False)) for key in keys)
        return {key: _value(key, value) for key, value in values if value is not False}

    if not given.get("malleable") and (stray := table("weight", "reclaimable-after")):
        raise FormatError(f"--{min(stray)} goes with --malleable")
    shapes = given.get("or_shapes", ())
    tables = {
        "elastic": table("malleable", "on-resize", "weight", "grace", "reclaimable-after"),
        "timing": table(*TIMES, "if-late"),
        "or-resources": [
            size_job(Size(shape=shape)).resources
            for shape in ([shapes] if isinstance(shapes, str) else shapes)
        ],
    }
    filled = {key: value for key, value in tables.items() if value}
    return filled | table("preemptible-after", "requeue")


def _value(key: str, value: Any) -> Any:
    try:
        value = duration.parse(value) if key in _DURATIONS and isinstance(value, str) else value
    except FormatError as error:
        raise FormatError(f"--{key}: {error}") from None
    if key in (*_DURATIONS, *TIMES) and not (isinstance(value, int | float) and value < math.inf):
        raise FormatError(f"--{key} must be a finite number of seconds, not {value!r}")
    return value
