"""The keys and values of `update`, as the jobspec paths and values that they stand for."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.tree import Tree, copied, get_path, set_path

DURATION_PATH = "attributes.system.duration"
NAME_PATH = "attributes.system.job.name"
QUEUE_PATH = "attributes.system.queue"
PROJECT_PATH = "attributes.system.project"
BANK_PATH = "attributes.system.bank"
ALTERNATIVES_PATH = "attributes.system.alternatives"


def limit_path(number: int) -> str:
    """Where an update goes of the time limit that an equivalent request has of its own."""
    return f"{ALTERNATIVES_PATH}.{number - 1}.duration"


def with_updates(jobspec: Tree, updates: Tree) -> Tree:
    updated: Tree = copied(jobspec)
    rest = dict(updates)
    for index, entry in enumerate(get_path(updated, ALTERNATIVES_PATH, ())):
        if (path := limit_path(index + 1)) in rest:
            entry["duration"] = rest.pop(path)
    for path, value in rest.items():
        set_path(updated, path, value)
    return updated


def resolve_updates(changes: Mapping[str, Any], current_duration: Callable[[], float]) -> Tree:
    updates = {_path(key): value for key, value in changes.items()}
    if isinstance(text := updates.get(DURATION_PATH), str):
        updates[DURATION_PATH] = _seconds(text, current_duration)
    if updates.get(DURATION_PATH) == math.inf:
        updates[DURATION_PATH] = 0.0
    return updates


def _path(key: str) -> str:
    if key.startswith(("attributes.", "tasks.", "resources.")):
        return key
    return NAME_PATH if key == "name" else f"attributes.system.{key}"


def _seconds(text: str, current_duration: Callable[[], float]) -> float:
    sign = {"+": 1, "-": -1}.get(text[:1], 0)
    amount = text[1:] if sign else text
    seconds = duration.parse_time_limit(amount) if ":" in amount else duration.parse(amount)
    if not sign:
        return seconds
    if not (current := current_duration()):
        raise FormatError(f"the job has no time limit to change by {text}; give the whole limit")
    if current + sign * seconds <= 0:
        raise FormatError(f"{text} leaves nothing of the limit of {duration.encode(current)}")
    return current + sign * seconds
