"""`flux.job.JobspecV1`: a jobspec that is changed in place, and checked when it is submitted."""

import base64
import json
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import IO, Any, NoReturn, Self

from headrace.cli.submitting.rules import (
    apply_env_rules,
    apply_rlimit_rules,
    file_entry,
    stored_file,
)
from headrace.cli.submitting.scripts import as_stored
from headrace.client.files import naming, read_text
from headrace.client.jobspec.building import build_template, nest_options
from headrace.client.jobspec.jobspec import Jobspec
from headrace.client.jobspec.process import os_text
from headrace.client.jobspec.values import attribute_path
from headrace.compat.flux.api.refusals import Partial, not_offered, refuse_keywords
from headrace.formats import duration
from headrace.formats.count import parse_count
from headrace.formats.directives import read_directives
from headrace.formats.text import to_bytes
from headrace.formats.tree import Tree, copied, get_path, merged, set_path
from headrace.model.jobspec.check import check_jobspec
from headrace.model.jobspec.sizing import Size

_OPTIONS = "system.shell.options"
_OUTPUTS = ("output.stdout", "output.stderr")
# The keywords of `apply_options` that are job options, by Flux's names for them.
_JOB_OPTIONS = {
    **{name: name for name in ("time_limit", "requires", "signal", "taskmap", "attributes")},
    "dependency": "dependencies",
    "shell_options": "options",
}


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


def _section(key: str) -> Any:
    return property(
        lambda self: self.jobspec[key], lambda self, new: self.jobspec.update({key: new})
    )


def _switch(paths: Iterable[str], on: object, off: object) -> Any:
    def turn(self: "JobspecV1", wanted: bool) -> None:
        for path in paths:
            self.setattr_shell_option(path, on if wanted else off)

    return property(
        lambda self: any(get_path(self.attributes, f"{_OPTIONS}.{path}") == on for path in paths),
        turn,
    )


class _PartialClass(type):
    def __getattr__(cls, name: str) -> NoReturn:
        raise AttributeError(not_offered(f"{cls.__name__}.{name}"))


class JobspecV1(Partial, metaclass=_PartialClass):
    resources, tasks = _section("resources"), _section("tasks")
    attributes, version = _section("attributes"), _section("version")
    duration = _attribute("system.duration", _seconds)
    environment = _attribute("system.environment", _variables)
    env_expand = _attribute(f"{_OPTIONS}.env-expand", _variables)
    rlimits = _attribute(f"{_OPTIONS}.rlimit", dict)
    cwd = _attribute("system.cwd", lambda path: os_text(os.path.abspath(path)))
    name = _attribute("system.job.name", str)
    queue = _attribute("system.queue", str)
    bank = _attribute("system.bank", str)
    input = stdin = _stream("input.stdin")
    output = stdout = _stream("output.stdout")
    error = stderr = _stream("output.stderr")
    label_io = _switch([f"{stream}.label" for stream in _OUTPUTS], True, False)
    unbuffered = _switch([f"{stream}.buffer.type" for stream in _OUTPUTS], "none", "line")

    def __init__(self, resources: list[Tree], tasks: list[Tree], **sections: Any) -> None:
        self.jobspec: Tree = {"resources": resources, "tasks": tasks, "version": 1, **sections}
        self.jobspec.setdefault("attributes", {"system": {"duration": 0}})

    def __setattr__(self, name: str, value: object) -> None:
        """Another name is no error, since Flux takes it too and Snakemake sets `cpus_per_task`."""
        if type(self) is JobspecV1 and name != "jobspec" and not _is_setting(name):
            problem = not_offered(f"JobspecV1.{name}")
            warnings.warn(f"{problem}, so setting it does not change the job", stacklevel=2)
        super().__setattr__(name, value)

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
        made = Jobspec.from_command(
            command,
            ntasks=num_tasks,
            cores_per_task=cores_per_task,
            gpus_per_task=gpus_per_task,
            nodes=num_nodes,
            exclusive=exclusive,
        )
        return cls(**made.to_dict())._with(settings)

    @classmethod
    def per_resource(
        cls,
        command: Iterable[str],
        ncores: int | None = None,
        nnodes: int | None = None,
        per_resource_type: str | None = None,
        per_resource_count: int | None = None,
        gpus_per_node: int | None = None,
        exclusive: bool = False,
        **settings: Any,
    ) -> Self:
        if per_resource_type not in ("node", "core") and (per_resource_type or per_resource_count):
            raise ValueError(f"per_resource_type must be node or core, not {per_resource_type!r}")
        if ncores is None and nnodes is None:
            raise ValueError("per_resource needs ncores or nnodes")
        count = 1 if per_resource_count is None else per_resource_count
        made = Jobspec.from_command(
            command,
            cores=ncores,
            nodes=nnodes,
            tasks_per_node=count if per_resource_type == "node" else None,
            tasks_per_core=count if per_resource_type == "core" else None,
            gpus_per_node=gpus_per_node,
            exclusive=exclusive,
        )
        return cls(**made.to_dict())._with(settings)

    @classmethod
    def from_nest_command(
        cls,
        command: Iterable[str],
        num_slots: int | None = 1,
        cores_per_slot: int | None = 1,
        gpus_per_slot: int | None = None,
        num_nodes: int | None = None,
        *,
        exclusive: bool = False,
        conf: Tree | None = None,
        **settings: Any,
    ) -> Self:
        """The command runs once, in an instance of its own that ends with it."""
        size = num_slots, cores_per_slot, gpus_per_slot, num_nodes, exclusive
        return cls.from_command(command, *size, **settings)._nested(conf)

    @classmethod
    def from_batch_command(
        cls,
        script: str,
        jobname: str | None = None,
        args: Iterable[str] | None = None,
        *size: Any,
        **settings: Any,
    ) -> Self:
        """`script` is its text. The rest is as for `from_nest_command`."""
        if not script.startswith("#!"):
            raise ValueError("a batch script must begin with #!, as in #!/bin/sh")
        settings = {"name": jobname, "input": os.devnull} | settings
        jobspec = cls.from_nest_command(["{{tmpdir}}/script", *(args or ())], *size, **settings)
        jobspec.setattr_shell_option("instance.waits", True)
        jobspec.add_file("script", as_stored(script), perms=0o700)
        return jobspec

    @classmethod
    def from_submit(cls, command: Iterable[str], **options: Any) -> Self:
        """The keywords are named after the flags of `submit`."""
        size: Any = {key: options.pop(key) for key in Size._fields if key in options}
        return cls(**Jobspec.from_command(command, **size).to_dict()).apply_options(**options)

    @classmethod
    def from_alloc(cls, command: Iterable[str] | None = None, **options: Any) -> Self:
        """With no command, the instance stays until it is shut down."""
        conf, flags = options.pop("conf", None), _by_slots(options)
        jobspec = cls.from_submit(command or ["alloc"], **flags)._nested(conf)
        jobspec.setattr_shell_option("instance.program", bool(command))
        return jobspec

    @classmethod
    def from_batch(
        cls,
        script: str | None = None,
        *,
        content: str | None = None,
        args: Iterable[str] = (),
        **options: Any,
    ) -> Self:
        if (script is None) == (content is None):
            raise ValueError("give either the path of a script, or its text as content=")
        text = content if content is not None else read_text(script or "")
        if read_directives(text):
            raise ValueError(not_offered("reading a script's directives, as `flux batch` does,"))
        own = {"name": os.path.basename(script or "batch"), "output": "flux-{{id}}.out"}
        command = ["{{tmpdir}}/script", *args]
        jobspec = cls.from_alloc(command, **own | {"input": os.devnull} | options)
        jobspec.setattr_shell_option("instance.waits", True)
        jobspec.add_file("script", as_stored(text), perms=0o700)
        return jobspec

    @classmethod
    def from_yaml_stream(cls, yaml_stream: str | bytes | IO[Any]) -> Self:
        from headrace.model.jobspec.reading import parse_jobspec_text  # needs ruamel.yaml

        text = yaml_stream if isinstance(yaml_stream, str | bytes) else yaml_stream.read()
        check_jobspec(document := parse_jobspec_text(os.fsdecode(text)))
        return cls(**document)

    @classmethod
    def from_yaml_file(cls, filename: str) -> Self:
        with naming(filename):
            return cls.from_yaml_stream(read_text(filename))

    def apply_options(self, **options: Any) -> Self:
        """Takes the attributes, and the flags of `submit` that do not give the size."""
        given = {key: value for key, value in options.items() if value is not None}
        if rules := given.pop("env", None):
            self.environment, tagged = apply_env_rules(rules, self.environment or dict(os.environ))
            if tagged:
                self.env_expand = (self.env_expand or {}) | tagged
        if rules := given.pop("rlimit", None):
            self.rlimits = apply_rlimit_rules(rules)
        for name, entry in map(file_entry, given.pop("add_file", ())):
            self._store(name, entry)
        ours: Any = {name: given.pop(key) for key, name in _JOB_OPTIONS.items() if key in given}
        added = build_template(ours | {"rlimits": {}})["attributes"]
        plain = build_template({})["attributes"]
        for key in ("duration", "cwd"):  # which a template has whether they were given or not
            if added["system"][key] == plain["system"][key]:
                del added["system"][key]
        if earlier := get_path(self.attributes, "system.dependencies"):
            added["system"]["dependencies"] = earlier + added["system"].get("dependencies", [])
        self.attributes = merged(self.attributes, added)
        return self._with(given)

    def add_file(
        self, path: str, data: str | bytes | Tree, perms: int = 0o600, encoding: str | None = None
    ) -> None:
        """`data` is the content, or without a newline or an `encoding`, a file to read."""
        if isinstance(data, str) and "\n" not in data and encoding is None:
            self._store(path, file_entry(data)[1])
            return
        if encoding == "base64" and not isinstance(data, dict):
            data = base64.b64decode(data)
        text = json.dumps(data) if isinstance(data, dict) else data
        self._store(path, stored_file(to_bytes(text) if isinstance(text, str) else text, perms))

    def resource_walk(self) -> Iterator[tuple[Tree | None, Tree, int]]:
        """Each vertex, after its parent, and with how many of it the job has in all."""
        return _walk(None, self.resources, 1)

    def resource_counts(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for _, vertex, count in self.resource_walk():
            counts[vertex["type"]] += count
        return dict(counts)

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

    def _with(self, settings: dict[str, Any]) -> Self:
        given = {key: value for key, value in settings.items() if value is not None}
        refuse_keywords("JobspecV1", {key: None for key in given if not _is_setting(key)})
        for key, value in given.items():
            setattr(self, key, value)
        return self

    def _nested(self, conf: Tree | None) -> Self:
        for name, value in nest_options(conf or {}, waits=False).items():
            self.setattr_shell_option(name, value)
        return self

    def _store(self, name: str, entry: Tree) -> None:
        self.attributes.setdefault("system", {}).setdefault("files", {})[name] = entry


def _is_setting(name: str) -> bool:
    return isinstance(vars(JobspecV1).get(name), property)


def _by_slots(options: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("slot", "task"): value for key, value in options.items()}


def _walk(
    parent: Tree | None, vertices: list[Tree], times: int
) -> Iterator[tuple[Tree | None, Tree, int]]:
    for vertex in vertices:
        count = times * parse_count(vertex["count"]).minimum
        yield parent, vertex, count
        yield from _walk(vertex, vertex.get("with", []), count)


def validate_jobspec(jobspec: JobspecV1 | str | bytes) -> tuple[int, None]:
    """Raises ValueError if it is malformed."""
    checked(jobspec)
    return 1, None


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
