"""A jobspec in the three parts that are sent and stored apart.

The jobs of an ensemble differ in little but their command, so the environment and the template
(all the rest) are sent, checked and stored once.
"""

from typing import Any, NamedTuple

from headrace.formats.tree import Tree, get_path

COPY_VARIABLE = "FLUX_JOB_CC"


class JobspecParts(NamedTuple):
    template: Tree
    environment: Tree | None
    command: list[str]
    copy: int | None = None  # the id from --cc, which belongs in the environment


def split_jobspec(document: Tree) -> JobspecParts:
    """Splits a well-formed jobspec, which is left as it is."""
    first, *others = document["tasks"]
    template = {**document, "tasks": [_without(first, "command"), *others]}
    environment = get_path(document, "attributes.system.environment")
    if environment is not None:
        system = _without(document["attributes"]["system"], "environment")
        template["attributes"] = {**document["attributes"], "system": system}
    return JobspecParts(template, environment, first["command"])


def join_jobspec(parts: JobspecParts) -> Tree:
    """The whole jobspec. It shares its inner values with the parts."""
    template, environment, command, copy = parts
    first, *others = template["tasks"]
    document = {**template, "tasks": [{"command": command, **first}, *others]}
    if copy is not None:
        environment = {**(environment or {}), COPY_VARIABLE: str(copy)}
    if environment is not None:
        system = {**template["attributes"].get("system", {}), "environment": environment}
        document["attributes"] = {**template["attributes"], "system": system}
    return document


def _without(mapping: Tree, key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key}
