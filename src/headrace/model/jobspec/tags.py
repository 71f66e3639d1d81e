"""What the tags of a template, such as `{{id}}` or `{{task.id}}`, stand for."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import NamedTuple

from headrace.formats import idset, mustache
from headrace.formats.jobid import ENCODINGS, JobID, wants_ascii
from headrace.formats.tree import Tree, get_path
from headrace.model.orders import Launch

_SYNONYMS = {
    "size": "ntasks",
    "taskid": "task.id",
    "task.rank": "task.id",
    "task.index": "task.localid",
}


def render_tags(template: str, job_id: int, shown_id: str, fact: Callable[[str], object]) -> str:
    """`fact` gives the value of each tag but the ids, by its main name, or None to leave it."""

    def value_of(tag: str) -> object:
        stem, _, width = tag.rpartition(".")
        if width.isdecimal() and len(width) < 3:  # as in {{task.id.4}}, which pads with zeros
            value = value_of(stem)
            return None if value is None else str(value).zfill(int(width))
        subject, _, encoding = tag.partition(".")
        if subject not in ("id", "jobid"):
            return fact(_SYNONYMS.get(tag, tag))
        if encoding in ("", "f58"):
            return shown_id
        return getattr(JobID(job_id), encoding) if encoding in ENCODINGS else None

    return mustache.render(template, value_of)


def has_ascii_ids(jobspec: Tree, environment: Tree | None) -> bool:
    """Whether the job's own locale lacks `ƒ`. `environment` is the one that all its tasks share."""
    own = get_path(jobspec["tasks"][0], "attributes.environment", {})
    return wants_ascii(ChainMap(own, environment or {}))


class Tags(NamedTuple):
    """Their values in one launch."""

    launch: Launch
    shown_id: str  # as the job's own locale writes it
    host: str
    node_rank: int
    tmpdir: str | None  # which only the node's agent knows
    slurm: Mapping[str, str]

    def render(self, template: str, task: int, local: int) -> str:
        """For the task of this rank, which is the `local`-th on its node."""
        return render_tags(
            template, self.launch.job, self.shown_id, lambda tag: self._fact(tag, task, local)
        )

    def _fact(self, tag: str, task: int, local: int) -> object:
        launch = self.launch
        if tag.startswith("slurm.") and self.slurm:
            return self.slurm.get(tag.removeprefix("slurm."), 0)
        return {
            "name": launch.name,
            "nnodes": launch.nnodes,
            "tmpdir": self.tmpdir,
            "attempt": launch.attempt_number,
            "ntasks": launch.total_tasks,
            "task.id": task,
            "task.localid": local,
            "node.id": launch.node_index,
            "node.name": self.host,
            "node.broker_rank": self.node_rank,
            "node.cores": idset.encode(launch.cores),
            "node.gpus": idset.encode(launch.gpus),
            "node.ncores": len(launch.cores),
        }.get(tag)
