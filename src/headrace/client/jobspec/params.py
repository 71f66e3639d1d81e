"""A job's parameters, from Python's values to JSON's."""

import json
import os
from collections.abc import Mapping
from typing import Any

from headrace.errors import FormatError
from headrace.formats.tree import Tree
from headrace.model.jobspec.check import check_json


def as_params(given: Mapping[str, Any]) -> Tree:
    """A copy, in which tuples are lists, paths are text, and NumPy's numbers are Python's."""
    if not isinstance(given, Mapping):
        raise FormatError(f"params must be a mapping, such as {{'seed': 1}}, not {given!r}")
    try:
        params: Tree = json.loads(json.dumps(dict(given), default=_plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"params: {error}") from None
    check_json(params, "params")
    return params


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
