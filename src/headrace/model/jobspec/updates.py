"""The keys and values of `update`, as the jobspec paths and values that they stand for."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.count import MAX_COUNT
from headrace.formats.tree import Tree, copied, get_path, set_path
from headrace.model.jobspec.check import LEAST_SHARE

DURATION_PATH = "attributes.system.duration"
NAME_PATH = "attributes.system.job.name"
QUEUE_PATH = "attributes.system.queue"
PROJECT_PATH = "attributes.system.project"
BANK_PATH = "attributes.system.bank"
ALTERNATIVES_PATH = "attributes.system.alternatives"
RETRIES_PATH = "attributes.system.retry.count"
# These three are no places in a jobspec. `with_updates` applies each to every slot.
MEM_PATH = "resources.mem"  # bytes
CORES_PATH = "resources.cores-per-task"
GPUS_PATH = "resources.gpus-per-task"
SLOT_PATHS = (MEM_PATH, CORES_PATH, GPUS_PATH)
THROTTLE_PATH = "throttle"  # of all the jobs that share it, and so in no jobspec

MAX_RETRIES = 10_000

_PATH_OF_KEY = {
    "name": NAME_PATH,
    "retries": RETRIES_PATH,
    "throttle": THROTTLE_PATH,
    **{path.removeprefix("resources."): path for path in SLOT_PATHS},
}


def limit_path(number: int) -> str:
    """Where an update goes of the time limit that an equivalent request has of its own."""
    return f"{ALTERNATIVES_PATH}.{number - 1}.duration"


def with_updates(jobspec: Tree, updates: Tree) -> Tree:
    """A copy of a well-formed jobspec with these checked updates. Raises RefusedError."""
    from headrace.model.jobspec import slots  # `submit` imports this module, and needs no slots

    updated: Tree = copied(jobspec)
    rest = dict(updates)
    if CORES_PATH in rest:
        slots.set_cores(updated, rest.pop(CORES_PATH))
    if GPUS_PATH in rest:
        slots.set_gpus(updated, rest.pop(GPUS_PATH))
    if MEM_PATH in rest:
        slots.set_memory(updated, rest.pop(MEM_PATH))
    for index, entry in enumerate(get_path(updated, ALTERNATIVES_PATH, ())):
        if (path := limit_path(index + 1)) in rest:
            entry["duration"] = rest.pop(path)
    for path, value in rest.items():
        set_path(updated, path, value)
    return updated


def resolve_updates(
    changes: Mapping[str, Any], current_duration: Callable[[], float] | None
) -> Tree:
    """Takes keys such as `mem` or `cores-per-task`, with values as they are typed.

    Without `current_duration`, a duration such as `+1h` is only checked, and stays text.
    """
    updates = {_path(key): value for key, value in changes.items()}
    for path in updates.keys() & {*SLOT_PATHS, RETRIES_PATH, THROTTLE_PATH}:
        if isinstance(text := updates[path], str):
            updates[path] = _size(text) if path == MEM_PATH else _number(text)
        check_amount(path, updates[path])
    if isinstance(text := updates.get(DURATION_PATH), str):
        seconds = _seconds(text, current_duration or (lambda: math.inf))
        if current_duration or not text.startswith(("+", "-")):
            updates[DURATION_PATH] = seconds
    if updates.get(DURATION_PATH) == math.inf:
        updates[DURATION_PATH] = 0.0
    return updates


def check_amount(path: str, value: Any) -> None:
    """For an update of a slot, the retries or the throttle."""
    least, most = {
        MEM_PATH: (1, 2**62 - 1),
        GPUS_PATH: (0, MAX_COUNT),
        RETRIES_PATH: (0, MAX_RETRIES),
    }.get(path, (1, MAX_COUNT))
    is_share = path == GPUS_PATH and type(value) is float and LEAST_SHARE <= value < 1
    if is_share or (type(value) is int and least <= value <= most):
        return
    wanted = {
        MEM_PATH: "a size above zero, such as 512M",
        GPUS_PATH: "an integer of 0 or more, or a share of one GPU such as 0.25",
    }.get(path, f"an integer from {least} to {most:,}")
    raise FormatError(f"{key_of(path)} must be {wanted}, not {value!r:.60}")


def key_of(path: str) -> str:
    """What a user calls it."""
    keys = (key for key, known in _PATH_OF_KEY.items() if known == path)
    return next(keys, path.removeprefix("attributes.system."))


def _size(text: str) -> int:
    from headrace.formats.sizes import parse_size

    if text == "auto":
        raise FormatError("mem=auto can be given only at submit; give a size, such as 4G")
    return parse_size(text)


def _number(text: str) -> object:
    """What is no number stays text, for `check_amount` to refuse."""
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number


def _path(key: str) -> str:
    if key.startswith(("attributes.", "tasks.", "resources.")):
        return key
    return _PATH_OF_KEY.get(key.replace("_", "-"), f"attributes.system.{key}")


def _seconds(text: str, current_duration: Callable[[], float]) -> float:
    if text == "auto":
        raise FormatError("duration=auto can be given only at submit; give a limit, such as 2h")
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
