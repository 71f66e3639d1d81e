"""`attributes.system.inherited`: what a job has from the process that submitted it.

The client adds it to each jobspec as it is sent, and it is left out of the jobspec that users read.
"""

from typing import Any, NamedTuple

from headrace.formats.rlimits import MACHINE_RLIMITS
from headrace.formats.tree import Tree
from headrace.model.jobspec.check import check_keys, expect, refuse


class Inherited(NamedTuple):
    umask: int | None = None  # version 0.1 stored none, and its jobs get the agent's
    nice: int = 0
    rlimits: tuple[str, ...] = ()  # those of the job's that only repeat its submitter's


def read_inherited(value: Any) -> Inherited:
    place = "attributes.system.inherited"
    check_keys(value, place, (), Inherited._fields)
    for key, most in (("umask", 0o777), ("nice", 19)):
        if type(number := value.get(key, 0)) is not int or not 0 <= number <= most:
            refuse(f"{place}.{key}", f"must be a whole number from 0 to {most}, not {number!r}")
    check_machine_limits(names := value.get("rlimits", []), f"{place}.rlimits")
    return Inherited(value.get("umask"), value.get("nice", 0), tuple(names))


def check_machine_limits(names: Any, place: str) -> None:
    expect(names, place, list)
    if any(name not in MACHINE_RLIMITS for name in names):
        refuse(place, f"may name only {', '.join(MACHINE_RLIMITS)}")


def as_written(jobspec: Tree) -> Tree:
    attributes = jobspec["attributes"]
    system = {k: v for k, v in attributes.get("system", {}).items() if k != "inherited"}
    return jobspec | {"attributes": attributes | {"system": system}}
