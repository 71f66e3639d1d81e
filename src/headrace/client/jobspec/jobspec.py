"""The public `Jobspec`."""

import json
import os
import resource
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Unpack

from headrace.client.files import naming, read_text
from headrace.client.jobspec.building import build_template
from headrace.client.jobspec.options import JobOptions
from headrace.client.jobspec.params import as_params
from headrace.client.jobspec.process import inherited_environment, os_text, working_directory
from headrace.client.link.address import PathLike
from headrace.errors import FormatError
from headrace.formats.rlimits import PROPAGATED_RLIMITS
from headrace.formats.tree import Tree, copied
from headrace.model.jobspec.check import check_command, check_jobspec
from headrace.model.jobspec.parts import JobspecParts, join_jobspec, split_jobspec
from headrace.system.limits import RLIMIT_NUMBERS

_PROPAGATED = [RLIMIT_NUMBERS[name] for name in PROPAGATED_RLIMITS]
_encode = json.JSONEncoder(default=os.fspath).encode


class Jobspec:
    """A request to run one program (RFC 14 and 25). It never changes once it is made."""

    __slots__ = ("_parts",)

    # The last options and their template, cached because an ensemble's jobs mostly share one.
    _latest: ClassVar[tuple[object, Tree]] = (None, {})

    def __init__(self, document: Mapping[str, Any]) -> None:
        """Checks a jobspec. One without a directory or an environment gets this process's."""
        check_jobspec(plain := dict(document) if isinstance(document, Mapping) else document)
        plain = copied(plain)
        system = plain["attributes"].setdefault("system", {})
        if "cwd" not in system:
            system["cwd"] = working_directory()
        system.setdefault("environment", inherited_environment())
        self._parts = split_jobspec(plain)

    @classmethod
    def from_command(
        cls, command: Iterable[PathLike | bytes], **options: Unpack[JobOptions]
    ) -> "Jobspec":
        """By default: one task on one core, with this process's directory, variables and limits."""
        if isinstance(command, str | bytes):
            raise FormatError(
                f"a command is a list of arguments, such as ['sh', '-c', {command!r}]"
            )
        check_command(arguments := [os_text(argument) for argument in command], "command")
        if (params := options.pop("params", None)) is not None:
            params = as_params(params)
        env = options.pop("env", None)
        environment = (
            inherited_environment()
            if env is None
            else {os_text(name): os_text(value) for name, value in env.items()}
        )
        cwd = working_directory(options.get("cwd"))
        ingredients = _fingerprint(options), cwd, list(map(resource.getrlimit, _PROPAGATED))
        made_of, template = cls._latest
        if made_of != ingredients:
            template = build_template(options)
            cls._latest = ingredients, template
        jobspec = cls.__new__(cls)
        jobspec._parts = JobspecParts(template, environment, arguments, params=params)
        return jobspec

    @classmethod
    def from_text(cls, text: str) -> "Jobspec":
        """Reads JSON or YAML."""
        from headrace.model.jobspec.reading import parse_jobspec_text  # YAML is slow to import

        return cls(parse_jobspec_text(text))

    @classmethod
    def from_file(cls, path: PathLike) -> "Jobspec":
        text = read_text(path)
        with naming(path):
            return cls.from_text(text)

    def to_dict(self) -> dict[str, Any]:
        document: Tree = copied(join_jobspec(self._parts))
        return document

    def to_json(self) -> str:
        return json.dumps(join_jobspec(self._parts), allow_nan=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Jobspec) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return f"<Jobspec {self._parts.command}>"


def parts_of(jobspec: Jobspec) -> JobspecParts:
    return jobspec._parts


def _fingerprint(options: JobOptions) -> object:
    """A cache key. It is JSON, since two different paths may have the same `repr`."""
    try:
        return _encode(options) if options else ""
    except (TypeError, ValueError, RecursionError):
        return object()
