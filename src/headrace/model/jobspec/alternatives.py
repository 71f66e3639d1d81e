"""A job's equivalent requests. Each says only what differs from the jobspec's own request.

`attributes.system.alternatives` has those of `--or`, and `or-resources` those of `--or-shape`,
which come last. They are numbered from 1.
"""

from dataclasses import replace
from typing import NamedTuple

from headrace.errors import FormatError, RefusedError
from headrace.formats.tree import Tree, get_path, merged
from headrace.model.jobspec.updates import ALTERNATIVES_PATH
from headrace.model.resources.layout import Rules, read_task_rules
from headrace.model.resources.shape import Shape, read_shape


class Alternative(NamedTuple):
    shape: Shape
    tasks: Rules


def read_alternatives(document: Tree, first: Alternative) -> list[Alternative]:
    """Of a well-formed jobspec, whose own request is `first`."""
    found = []
    for index, entry in enumerate(get_path(document, ALTERNATIVES_PATH, ())):
        try:
            found.append(_read(document, entry))
        except (FormatError, RefusedError) as error:
            raise type(error)(f"alternative {index + 1}: {error}") from None
    for resources in get_path(document, "attributes.system.or-resources", ()):
        shape = _labelled_like(first.shape, read_shape(document | {"resources": resources}))
        found.append(
            Alternative(replace(shape, pools=shape.pools or first.shape.pools), first.tasks)
        )
    return found


def _read(document: Tree, entry: Tree) -> Alternative:
    system = document["attributes"]["system"]
    system = system | {key: entry[key] for key in ("constraints", "placement") if key in entry}
    if "resources" in entry:
        if document["tasks"][1:]:
            raise RefusedError("other resources go with one entry in `tasks`")
        task = document["tasks"][0] | {"count": entry.get("count", {"per_slot": 1})}
        document = document | {"resources": entry["resources"], "tasks": [task]}
        if "instance" not in get_path(system, "shell.options", {}):  # which has a task on each node
            system = merged(system, {"shell": {"options": {"per-resource": None}}})
    document = document | {"attributes": {"system": system}}
    shape = read_shape(document)
    if "resources" in entry and shape.slots[1:]:
        raise RefusedError("other resources have one kind of slot")
    if "duration" in entry:
        shape = replace(shape, limit=float(entry["duration"]))
    return Alternative(shape, read_task_rules(document, shape))


def _labelled_like(first: Shape, shape: Shape) -> Shape:
    if first.slots[1:] or shape.slots[1:]:
        raise RefusedError("--or-shape goes with one kind of slot in each shape")
    slot = shape.slots[0]._replace(label=first.slots[0].label)
    return replace(shape, parts=(shape.parts[0]._replace(slots=(slot,)),))
