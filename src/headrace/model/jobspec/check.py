"""Whether a jobspec is well formed (RFC 14 and 25). A refusal names the field.

Whether this instance can run it is a separate question, for `shape` and the scheduler.
"""

import math
from collections.abc import Collection, Iterator
from typing import Any, NoReturn

from headrace.errors import FormatError
from headrace.formats.count import MAX_COUNT, parse_count
from headrace.formats.text import to_bytes
from headrace.formats.tree import MAX_DEPTH, Tree, get_path

VERSIONS = (1, 2, 999)
MAX_LABEL_LENGTH = 4096
MAX_ENTRIES = 2000  # the most entries in `tasks`, and the most vertices in `resources`
MAX_ALTERNATIVES = 16
MAX_INTEGER_BITS = 1000  # so that every integer converts to a float
MAX_DURATION_SECONDS = 1e12
LEAST_SHARE = 0.0001  # of a GPU

_TYPE_NAMES: dict[Any, str] = {
    dict: "a mapping",
    list: "a list",
    str: "a string",
    bool: "true or false",
}
_VERTEX_FIELDS = {"type": str, "label": str, "unit": str, "id": str, "exclusive": bool}
_SYSTEM_FIELDS: dict[str, type] = {
    "cwd": str,
    "queue": str,
    "bank": str,
    "project": str,
    "environment": dict,
    "params": dict,
    "constraints": dict,
    "placement": dict,
    "dependencies": list,
    "job": dict,
    "shell": dict,
    "inherited": dict,
    "files": dict,
    "dag": str,
    "retry": dict,
    "auto": list,
    "on-output": list,
    "elastic": dict,
    "timing": dict,
    "requeue": bool,
    "on-preempt": str,
    "rules": dict,
    "or-resources": list,
    "alternatives": list,
    "slurm": dict,
    "overlap": bool,
}
_SYSTEM_DURATIONS = ("duration", "preemptible-after")


def check_jobspec(document: Any) -> list[str]:
    """Raises FormatError at the first fault. Returns warnings."""
    required = ("version", "resources", "tasks", "attributes")
    check_keys(document, "", required)
    check_json(document, "")
    if type(document["version"]) is not int or document["version"] not in VERSIONS:
        refuse("version", f"must be 1, 2 or 999, not {document['version']!r}")
    _check_extent(document)
    labels: dict[str, str] = {}
    for place, vertex in _entries(document["resources"], "resources"):
        _check_vertex(vertex, place, labels)
    slots = [label for label, kind in labels.items() if kind == "slot"]
    for place, task in _entries(document["tasks"], "tasks"):
        _check_task(task, place, slots)
    attributes = document["attributes"]
    check_keys(attributes, "attributes", (), ("system", "user"))
    expect(attributes.get("user", {}), "attributes.user", dict)
    warnings = _check_system(attributes.get("system", {}), "attributes.system")
    for index, resources in enumerate(attributes.get("system", {}).get("or-resources", ())):
        labels = {}
        for place, vertex in _entries(resources, f"attributes.system.or-resources[{index}]"):
            _check_vertex(vertex, place, labels)
    for index, entry in enumerate(attributes.get("system", {}).get("alternatives", ())):
        _check_alternative(entry, f"attributes.system.alternatives[{index}]")
    return warnings


def check_command(command: Any, place: str = "tasks[0].command") -> None:
    try:
        # The whole command at once: a bulk submit checks thousands a second.
        if type(command) is list and command[0] and b"\0" not in to_bytes("".join(command)):
            return
    except (TypeError, IndexError, UnicodeError):
        pass
    for argument_place, argument in _entries(command, place):
        check_os_text(argument, argument_place)
    refuse(f"{place}[0]", "the program's name is empty")


def check_environment(environment: Any, place: str = "attributes.system.environment") -> None:
    expect(environment, place, dict)
    for name, value in environment.items():
        if not name or "=" in name:
            refuse(place, f"{name!r} is not a variable's name")
        check_os_text(name, place)
        if value is not None:
            check_os_text(value, f"{place}.{name}")


def check_duration(value: Any, place: str) -> None:
    if type(value) not in (int, float) or not 0 <= value <= MAX_DURATION_SECONDS:
        refuse(place, f"must be a number of seconds from 0 to 1e12, not {value!r}")


def check_json(value: Any, place: str, depth: int = 0) -> None:
    """Refuses what JSON cannot hold, so that nothing stored can break a reader."""
    if depth > MAX_DEPTH:
        refuse(place[:60], f"is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                refuse(place, f"the key {key!r} must be a string")
            if type(item) is not str:
                check_json(item, _join(place, key), depth + 1)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            check_json(item, f"{place}[{index}]", depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        refuse(place, f"must be a finite number, not {value}")
    elif isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        refuse(place, f"is an integer of more than {MAX_INTEGER_BITS:,} bits")
    elif not isinstance(value, str | int | float | None):
        refuse(place, f"a {type(value).__name__} cannot be written as JSON")


def check_label(value: Any, place: str) -> None:
    """Limits text such as a name, which is stored again for every job that has it."""
    if isinstance(value, str) and len(value) > MAX_LABEL_LENGTH:
        refuse(place, f"may have {MAX_LABEL_LENGTH:,} characters at most")


def check_os_text(value: Any, place: str) -> None:
    expect(value, place, str)
    try:
        if b"\0" in to_bytes(value):
            refuse(place, "holds a NUL character, which no program can receive")
    except UnicodeError:
        refuse(place, "holds half of a surrogate pair, which is not text")


def check_keys(
    value: Any, place: str, required: Collection[str], optional: Collection[str] = ()
) -> None:
    expect(value, place, dict)
    for key in value:
        if key not in required and key not in optional:
            known = ", ".join([*required, *optional])
            refuse(_join(place, str(key)), f"is not a known key; known: {known}")
    for key in required:
        if key not in value:
            refuse(_join(place, key), "is missing")


def check_positive(value: Any, place: str) -> None:
    if type(value) is not int or not 1 <= value <= MAX_COUNT:
        refuse(place, f"must be a positive integer, not {value!r}")


def expect(value: Any, place: str, kind: type) -> None:
    if not isinstance(value, kind):
        refuse(place, f"must be {_TYPE_NAMES[kind]}, not {value!r:.60}")


def refuse(place: str, problem: str) -> NoReturn:
    raise FormatError(f"{place or 'the jobspec'}: {problem}")


def _join(place: str, key: str) -> str:
    return f"{place}.{key:.100}" if place else key[:100]  # cut, as each child repeats it


def _check_extent(document: Tree) -> None:
    """Limits the size, since matching tasks to slots and slots to nodes takes quadratic time."""
    if isinstance(document["tasks"], list) and len(document["tasks"]) > MAX_ENTRIES:
        refuse("tasks", f"may have {MAX_ENTRIES:,} entries at most")
    others = get_path(document, "attributes.system.or-resources")
    lists, vertices = [document["resources"], *(others if isinstance(others, list) else ())], 0
    if isinstance(entries := get_path(document, "attributes.system.alternatives"), list):
        if len(entries) > MAX_ALTERNATIVES:
            refuse("attributes.system.alternatives", f"may have {MAX_ALTERNATIVES} entries at most")
        lists += [entry.get("resources") for entry in entries if isinstance(entry, dict)]
    while lists:
        if isinstance(level := lists.pop(), list):
            if (vertices := vertices + len(level)) > MAX_ENTRIES:
                refuse("resources", f"may have {MAX_ENTRIES:,} vertices at most")
            lists += [vertex.get("with") for vertex in level if isinstance(vertex, dict)]


def _entries(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    expect(value, place, list)
    if not value:
        refuse(place, "must not be empty")
    return ((f"{place}[{index}]", entry) for index, entry in enumerate(value))


def _check_fields(mapping: Tree, place: str, kinds: dict[str, type]) -> None:
    for key, kind in kinds.items():
        if key in mapping:
            expect(mapping[key], f"{place}.{key}", kind)
            check_label(mapping[key], f"{place}.{key}")


def _check_vertex(vertex: Any, place: str, labels: dict[str, str]) -> None:
    check_keys(vertex, place, ("type", "count"), ("with", "label", "unit", "id", "exclusive"))
    _check_fields(vertex, place, _VERTEX_FIELDS)
    if vertex["type"] == "gpu" and type(vertex["count"]) is float and vertex["count"]:
        if not LEAST_SHARE <= vertex["count"] < 1 or "unit" in vertex:
            refuse(
                f"{place}.count", f"a share of a GPU is from {LEAST_SHARE} to below 1, with no unit"
            )
    elif not (vertex["type"] == "gpu" and vertex["count"] == 0):
        try:
            parse_count(vertex["count"])
        except FormatError as error:
            refuse(f"{place}.count", str(error))
    if vertex["type"] == "slot":
        for key in ("label", "with"):
            if key not in vertex:
                refuse(f"{place}.{key}", "is missing; every slot needs one")
    if "label" in vertex:
        if vertex["label"] in labels:
            refuse(f"{place}.label", f"{vertex['label']!r} is used twice")
        labels[vertex["label"]] = vertex["type"]
    if "with" in vertex:
        for child_place, child in _entries(vertex["with"], f"{place}.with"):
            _check_vertex(child, child_place, labels)


def _check_task(task: Any, place: str, slots: list[str]) -> None:
    check_keys(task, place, ("command", "slot", "count"), ("attributes", "distribution"))
    check_command(task["command"], f"{place}.command")
    _check_fields(task, place, {"slot": str, "distribution": str, "attributes": dict})
    # With a single slot there is no doubt which one is meant, and Flux does not look either.
    if task["slot"] not in slots and len(slots) != 1:
        refuse(f"{place}.slot", f"no slot has the label {task['slot']!r}")
    if "environment" in task.get("attributes", ()):
        check_environment(task["attributes"]["environment"], f"{place}.attributes.environment")
    _check_task_count(task["count"], f"{place}.count")


def _check_alternative(entry: Any, place: str) -> None:
    check_keys(entry, place, (), ("resources", "count", "constraints", "placement", "duration"))
    _check_fields(entry, place, {"constraints": dict, "placement": dict})
    check_duration(entry.get("duration", 0), f"{place}.duration")
    if "resources" in entry:
        labels: dict[str, str] = {}
        for vertex_place, vertex in _entries(entry["resources"], f"{place}.resources"):
            _check_vertex(vertex, vertex_place, labels)
        _check_task_count(entry.get("count", {"per_slot": 1}), f"{place}.count")
    elif "count" in entry:
        refuse(f"{place}.count", "counts the tasks of other resources, so give those too")


def _check_task_count(count: Any, place: str) -> None:
    rules = ("per_slot", "total", "per_resource")
    check_keys(count, place, (), rules)
    if len(count) != 1:
        refuse(place, f"must have exactly one of {', '.join(rules)}")
    ((rule, value),) = count.items()
    place = f"{place}.{rule}"
    if rule == "per_resource":
        check_keys(value, place, ("type", "count"))
        expect(value["type"], f"{place}.type", str)
        check_positive(value["count"], f"{place}.count")
    else:
        check_positive(value, place)


def _check_system(system: Any, place: str) -> list[str]:
    expect(system, place, dict)
    _check_fields(system, place, _SYSTEM_FIELDS)
    for key in _SYSTEM_DURATIONS:
        check_duration(system.get(key, 0), f"{place}.{key}")
    if "cwd" in system:
        check_os_text(system["cwd"], f"{place}.cwd")
        if not system["cwd"].startswith("/"):
            refuse(f"{place}.cwd", f"must be an absolute path, not {system['cwd']!r}")
    check_environment(system.get("environment", {}))
    for key, value in system.get("job", {}).items():
        check_os_text(value, f"{place}.job.{key}")
        check_label(value, f"{place}.job.{key}")
    expect(system.get("shell", {}).get("options", {}), f"{place}.shell.options", dict)
    for index, dependency in enumerate(system.get("dependencies", ())):
        expect(dependency, f"{place}.dependencies[{index}]", dict)
        for key in ("scheme", "value"):
            expect(dependency.get(key), f"{place}.dependencies[{index}].{key}", str)
    return [
        f"{place}.{key} is not known; it is kept and has no effect"
        for key in system
        if key not in _SYSTEM_FIELDS and key not in _SYSTEM_DURATIONS
    ]
