"""What the tags of a template, such as `{{id}}` or `{{task.id}}`, stand for in one launch."""

from collections.abc import Mapping
from typing import NamedTuple

from headrace.formats import idset, mustache
from headrace.formats.jobid import ENCODINGS, JobID
from headrace.model.orders import Launch


class Tags(NamedTuple):
    launch: Launch
    shown_id: str  # as the job's own locale writes it
    host: str
    node_rank: int
    tmpdir: str | None  # which only the node's agent knows
    slurm: Mapping[str, str]

    def render(self, template: str, task: int, local: int) -> str:
        """For the task of this rank, which is the `local`-th on its node."""
        return mustache.render(template, lambda tag: self._value(tag, task, local))

    def _value(self, tag: str, task: int, local: int) -> object:
        launch = self.launch
        stem, _, width = tag.rpartition(".")
        if width.isdecimal() and len(width) < 3:  # as in {{task.id.4}}, which pads with zeros
            value = self._value(stem, task, local)
            return None if value is None else str(value).zfill(int(width))
        subject, _, encoding = tag.partition(".")
        if subject == "slurm" and self.slurm:
            return self.slurm.get(encoding, 0)
        if subject in ("id", "jobid"):
            if encoding in ("", "f58"):
                return self.shown_id
            return getattr(JobID(launch.job), encoding) if encoding in ENCODINGS else None
        return {
            "name": launch.name,
            "nnodes": launch.nnodes,
            "tmpdir": self.tmpdir,
            "attempt": launch.attempt_number,
            **dict.fromkeys(("size", "ntasks"), launch.total_tasks),
            **dict.fromkeys(("taskid", "task.id", "task.rank"), task),
            **dict.fromkeys(("task.index", "task.localid"), local),
            "node.id": launch.node_index,
            "node.name": self.host,
            "node.broker_rank": self.node_rank,
            "node.cores": idset.encode(launch.cores),
            "node.gpus": idset.encode(launch.gpus),
            "node.ncores": len(launch.cores),
        }.get(tag)
