"""`flux.job.JobspecV1`: a jobspec that is changed in place, and checked when it is submitted."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, NoReturn, Self

from headrace.client.jobspec.building import nest_options
from headrace.client.jobspec.jobspec import Jobspec
from headrace.client.jobspec.process import os_text
from headrace.client.jobspec.values import attribute_path
from headrace.compat.flux.api.refusals import Partial, not_offered, refuse_keywords
from headrace.formats import duration
from headrace.formats.tree import Tree, copied, get_path, set_path

_OPTIONS = "system.shell.options"
_SETTINGS = ("duration", "environment", "cwd", "name", "queue", "bank")
_STREAM_KEYWORDS = {"input": "stdin", "output": "stdout", "error": "stderr"}


def _seconds(limit: float | str | timedelta) -> float:
    if isinstance(limit, timedelta):
        return limit.total_seconds()
    seconds = duration.parse(limit) if isinstance(limit, str) else limit
    return 0 if seconds == math.inf else seconds


def _variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {os_text(name): os_text(value) for name, value in environment.items()}


def _attribute(path: str, convert: Any) -> Any:
    return property(
        lambda self: get_path(self.attributes, path),
        lambda self, value: self.setattr(path, convert(value)),
    )


def _stream(path: str) -> Any:
    def to_file(self: "JobspecV1", file: str) -> None:
        self.setattr_shell_option(f"{path}.type", "file")
        self.setattr_shell_option(f"{path}.path", os_text(file))

    return property(lambda self: get_path(self.attributes, f"{_OPTIONS}.{path}.path"), to_file)


class _PartialClass(type):
    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(not_offered(f"{cls.__name__}.{name}"))


class JobspecV1(Partial, metaclass=_PartialClass):
    duration = _attribute("system.duration", _seconds)
    environment = _attribute("system.environment", _variables)
    cwd = _attribute("system.cwd", lambda path: os_text(os.path.abspath(path)))
    name = _attribute("system.job.name", str)
    queue = _attribute("system.queue", str)
    bank = _attribute("system.bank", str)
    stdin = _stream("input.stdin")
    stdout = _stream("output.stdout")
    stderr = _stream("output.stderr")

    def __init__(self, resources: list[Tree], tasks: list[Tree], **sections: Any) -> None:
        self.jobspec: Tree = {"resources": resources, "tasks": tasks, "version": 1, **sections}
        self.resources, self.tasks = resources, tasks
        self.attributes: Tree = self.jobspec.setdefault("attributes", {"system": {"duration": 0}})

    @classmethod
    def from_command(
        cls,
        command: Iterable[str],
        num_tasks: int | None = 1,
        cores_per_task: int | None = 1,
        gpus_per_task: int | None = None,
        num_nodes: int | None = None,
        exclusive: bool = False,
        **settings: Any,
    ) -> Self:
        known = (*_SETTINGS, *_STREAM_KEYWORDS)
        refuse_keywords("JobspecV1", {key: None for key in settings if key not in known})
        made = Jobspec.from_command(
            command,
            ntasks=num_tasks,
            cores_per_task=cores_per_task,
            gpus_per_task=gpus_per_task,
            nodes=num_nodes,
            exclusive=exclusive,
        )
        jobspec = cls(**made.to_dict())
        for key, value in settings.items():
            if value is not None:
                setattr(jobspec, _STREAM_KEYWORDS.get(key, key), value)
        return jobspec

    @classmethod
    def from_nest_command(
        cls,
        command: Iterable[str],
        num_slots: int = 1,
        cores_per_slot: int = 1,
        gpus_per_slot: int | None = None,
        num_nodes: int | None = None,
        *,
        exclusive: bool = False,
        conf: Tree | None = None,
        **settings: Any,
    ) -> Self:
        """The command runs once, in an instance of its own that ends with it."""
        size = num_slots, cores_per_slot, gpus_per_slot, num_nodes, exclusive
        jobspec = cls.from_command(command, *size, **settings)
        for name, value in nest_options(conf or {}, waits=False).items():
            jobspec.setattr_shell_option(name, value)
        return jobspec

    def getattr(self, key: str) -> Any:
        value = get_path(self.attributes, attribute_path(key), self)
        if value is self:
            raise KeyError(key)
        return value

    def setattr(self, key: str, val: object) -> None:
        set_path(self.attributes, attribute_path(key), copied(val))

    def setattr_shell_option(self, key: str, val: object) -> None:
        self.setattr(f"{_OPTIONS}.{key}", val)

    def dumps(self, **options: Any) -> str:
        return json.dumps(self.jobspec, **options)


def checked(jobspec: JobspecV1 | str | bytes) -> Jobspec:
    if isinstance(jobspec, str | bytes):
        document = Jobspec(json.loads(jobspec)).to_dict()
    elif isinstance(jobspec, JobspecV1):
        document = Jobspec(jobspec.jobspec).to_dict()
    else:
        raise TypeError(f"a jobspec is a JobspecV1 or its JSON, not {type(jobspec).__name__}")
    # The submitter's FLUX_URI would be wrong in a nested instance or on another node.
    document["attributes"]["system"]["environment"].pop("FLUX_URI", None)
    return Jobspec(document)
