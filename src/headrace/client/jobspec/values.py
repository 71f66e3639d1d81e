"""The functions that the table of job options names, to convert a value or to apply it.

Some import what they need when they are called, since most submits call few of them.
"""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.client.jobspec.process import Limits, machine_limits_in, os_text, working_directory
from headrace.client.link.address import PathLike
from headrace.errors import FormatError
from headrace.formats import duration, idset
from headrace.formats.dependency_uri import parse_dependency, symbol_dependency
from headrace.formats.rlimits import PROPAGATED_RLIMITS
from headrace.formats.tree import Tree, copied, get_path, set_path
from headrace.model.jobspec.sizing import Size, Sizing, size_job
from headrace.system.limits import soft_limits

if TYPE_CHECKING:
    from headrace.client.jobspec.options import Option


class Draft(NamedTuple):
    """A jobspec while its options are being applied."""

    attributes: Tree
    sizing: Sizing

    @property
    def shell_options(self) -> Tree:
        shell: dict[str, Tree] = self.attributes["system"].setdefault("shell", {"options": {}})
        return shell["options"]


def time_limit(limit: float | str, _: "Option") -> float:
    if isinstance(limit, str):
        return duration.parse_time_limit(limit)
    if not isinstance(limit, int | float) or not limit >= 0:
        raise FormatError(f"time_limit must be a number of seconds, 0 or more, not {limit!r}")
    return 0 if limit == math.inf else limit


def seconds(value: float | str, option: "Option") -> float:
    try:
        value = delay(value, option)
    except FormatError as error:
        raise FormatError(f"{option.flag}: {error}") from None
    return finite(value, option)


def delay(value: float | str, _: "Option") -> float:
    return duration.parse(value) if isinstance(value, str) else value


def finite(value: object, option: "Option") -> float:
    if not (isinstance(value, int | float) and value < math.inf):
        raise FormatError(f"{option.flag} must be a finite number of seconds, not {value!r}")
    return value


def above_zero(value: object, option: "Option") -> float:
    if not (isinstance(value, int | float) and value > 0):
        raise FormatError(f"{option.flag} must be a number above zero, not {value!r}")
    return value


def above_one(value: object, option: "Option") -> float:
    if not (isinstance(value, int | float) and value > 1):
        raise FormatError(f"{option.flag} must be a number above 1, such as 2, not {value!r}")
    return value


def texts(value: Any, option: "Option") -> list[str]:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str) for item in items):
        raise FormatError(f"{option.keyword} must be a string or a list of strings, not {value!r}")
    return items


def constraints(queries: object, option: "Option") -> object:
    from headrace.model.resources.requirement import all_of, parse_query

    return all_of([parse_query(query) for query in texts(queries, option)])


def shapes(value: object, option: "Option") -> list[list[Tree]]:
    return [size_job(Size(shape=shape)).resources for shape in texts(value, option)]


def file(path: PathLike, _: "Option") -> Tree:
    return {"type": "file", "path": os_text(path)}


def warning(value: object, _: "Option") -> object:
    from headrace.formats.signals import parse_warning

    return parse_warning(str(value))


def dependencies(uris: object, option: "Option") -> list[Tree]:
    return [parse_dependency(uri) for uri in texts(uris, option)]


def symbols(names: object, option: "Option") -> list[Tree]:
    return [symbol_dependency(option.keyword, name) for name in texts(names, option)]


def begin_time(moment: float, _: "Option") -> list[Tree]:
    return [{"scheme": "begin-time", "value": f"{moment:.3f}"}]


def exit_codes(codes: str | int | Iterable[int], _: "Option") -> str:
    if isinstance(codes, str):  # an idset must ascend, but people list exit codes in any order
        codes = [code for part in codes.split(",") for code in idset.parse(part.strip(), 256)]
    return idset.encode([codes] if isinstance(codes, int) else codes)


def set_directory(draft: Draft, path: PathLike | None) -> None:
    draft.attributes["system"]["cwd"] = working_directory(path)


def label_files(draft: Draft, wanted: bool) -> None:
    """Captured output needs nothing here: it is labelled when it is shown."""
    if wanted:
        for stream in get_path(draft.shell_options, "output", {}).values():
            stream["label"] = True


def unbuffer(draft: Draft, wanted: bool) -> None:
    if wanted:
        set_path(draft.shell_options, "output.stdout.buffer.type", "none")
        set_path(draft.shell_options, "output.stderr.buffer.type", "none")
        set_path(draft.shell_options, "output.batch-timeout", 0.05)
        set_path(draft.shell_options, "input.batch-timeout", 0.0)


def lay_out_tasks(draft: Draft, taskmap: str | None) -> None:
    if taskmap is not None:
        scheme, _, stride = taskmap.partition(":")
        draft.shell_options["taskmap"] = {"scheme": scheme, "value": stride}
    if draft.sizing.per_resource:
        draft.shell_options["per-resource"] = draft.sizing.per_resource


def set_rlimits(draft: Draft, limits: Mapping[str, int] | None) -> None:
    if limits is None:
        limits = Limits(soft_limits(PROPAGATED_RLIMITS))
    if limits:
        draft.shell_options["rlimit"] = dict(limits)
    asked = limits.asked if isinstance(limits, Limits) else limits
    if would_stay_behind := [name for name in machine_limits_in(limits) if name in asked]:
        draft.shell_options["rlimit-everywhere"] = would_stay_behind


def set_shell_options(draft: Draft, settings: Mapping[str, Any] | None) -> None:
    shell_options = draft.shell_options  # every jobspec has this table, even if it is empty
    for key, value in (settings or {}).items():
        set_path(shell_options, key, copied(value))


def set_attributes(draft: Draft, settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        set_path(draft.attributes, attribute_path(key), copied(value))


def attribute_path(key: str) -> str:
    """Where a --setattr key goes, below `attributes`."""
    key = key.removeprefix("attributes.")
    if key.startswith("."):
        return key[1:]
    return key if key.partition(".")[0] in ("system", "user") else f"system.{key}"
