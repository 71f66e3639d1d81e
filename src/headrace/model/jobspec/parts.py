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
    params: Tree | None = None  # attributes.system.params, which differ from job to job too


def split_jobspec(document: Tree) -> JobspecParts:
    """Splits a well-formed jobspec, which is left as it is."""
    first, *others = document["tasks"]
    template = {**document, "tasks": [_without(first, "command"), *others]}
    environment = get_path(document, "attributes.system.environment")
    params = get_path(document, "attributes.system.params")
    if environment is not None or params is not None:
        system = _without(document["attributes"]["system"], "environment", "params")
        template["attributes"] = {**document["attributes"], "system": system}
    return JobspecParts(template, environment, first["command"], params=params)


def join_jobspec(parts: JobspecParts) -> Tree:
    """The whole jobspec. It shares its inner values with the parts."""
    template, environment, command, copy, params = parts
    first, *others = template["tasks"]
    document = {**template, "tasks": [{"command": command, **first}, *others]}
    if copy is not None:
        environment = {**(environment or {}), COPY_VARIABLE: str(copy)}
    apart = {"environment": environment, "params": params}
    if apart := {key: value for key, value in apart.items() if value is not None}:
        system = {**template["attributes"].get("system", {}), **apart}
        document["attributes"] = {**template["attributes"], "system": system}
    return document


def _without(mapping: Tree, *keys: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in keys}
