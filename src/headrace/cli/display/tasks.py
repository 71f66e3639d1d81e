"""Where a job's tasks were started, and which files their output went to."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from headrace.client.job import Job
from headrace.errors import RefusedError
from headrace.formats import idset, mustache, taskmap
from headrace.formats.jobid import ENCODINGS
from headrace.formats.tree import Tree, get_path
from headrace.model.job.info import JobInfo
from headrace.model.jobspec.streams import descriptor_named
from headrace.model.resources.layout import lay_out, read_task_rules
from headrace.model.resources.rset import NodeShare, ResourceSet
from headrace.model.resources.shape import read_shape
from headrace.model.resources.taskmap import node_of_each_task
from headrace.views.ids import shown


class Placement(NamedTuple):
    nodes: tuple[NodeShare, ...]
    node_of_task: list[int]  # an index of `nodes`


def first_placement(job: Job) -> Placement:
    """On the resources that the job was first granted."""
    jobspec, held = job.jobspec(), ResourceSet.from_dict(job.resource_set(base=True))
    if get_path(jobspec, "attributes.system.or-resources"):
        raise RefusedError("the places of tasks are not recorded for a job with --or-shape")
    shape = read_shape(jobspec)
    layout = lay_out(shape, read_task_rules(jobspec, shape), held)
    return Placement(held.nodes, node_of_each_task(layout))


def files_of_streams(job: Job) -> dict[str, str]:
    """The template of each stream that goes to a file. Unless it is told, stderr follows stdout."""
    options = get_path(job.jobspec(), "attributes.system.shell.options.output", {})
    files = {}
    for stream in ("stdout", "stderr"):
        own = options.get(stream, {})
        path = (own if own.keys() & {"type", "path"} else options.get("stdout", {})).get("path")
        if path and descriptor_named(path) is None:
            files[stream] = path
    return files


def redirections(job: Job, info: JobInfo, files: dict[str, str]) -> Iterator[Tree]:
    """The contexts of RFC 24's `redirect` events: one for each stream and file."""
    try:
        placement = first_placement(job)
    except RefusedError:  # without it, tags of tasks and nodes stay as they are
        placement = None
    for stream, template in files.items():
        tasks: dict[str, list[int]] = {}
        for task, tags in _tags_by_task(info, placement):
            tasks.setdefault(mustache.render(template, partial(_value, tags)), []).append(task)
        for path, ranks in tasks.items():
            yield {"stream": stream, "rank": idset.encode(ranks), "path": path}


def _value(tags: Tree, tag: str) -> object:
    stem, _, width = tag.rpartition(".")
    if width.isdecimal() and len(width) < 3 and stem in tags:
        return str(tags[stem]).zfill(int(width))
    return tags.get(tag)


def _tags_by_task(info: JobInfo, placement: Placement | None) -> Iterator[tuple[int, Tree]]:
    ids = {f".{name}": getattr(info.id, name) for name in ENCODINGS if name != "words"}
    ids |= dict.fromkeys(("", ".f58"), shown(info.id))
    common: Tree = {stem + end: text for stem in ("id", "jobid") for end, text in ids.items()}
    common |= {"name": info.name, "nnodes": info.nnodes, "size": info.ntasks, "ntasks": info.ntasks}
    if placement is None:
        yield from ((task, common) for task in range(info.ntasks))
        return
    for index, tasks in taskmap.tasks_by_node(placement.node_of_task).items():
        node = placement.nodes[index]
        here = common | {"node.id": index, "node.name": node.host, "node.broker_rank": node.rank}
        for local, task in enumerate(tasks):
            own = dict.fromkeys(("taskid", "task.id", "task.rank"), task)
            yield task, here | own | dict.fromkeys(("task.index", "task.localid"), local)
