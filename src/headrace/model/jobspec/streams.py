"""Where a job's standard streams lead, and the paths by which a process names its own."""

import re
from typing import NamedTuple

from headrace.formats.tree import Tree, get_path
from headrace.model.jobspec.calls import is_call

_STANDARD = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


def descriptor_named(path: str | None) -> int | None:
    """As the path of a job's stream, 0 to 2 stand for the job's own streams."""
    if path and (match := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", path)):
        return int(match[1])
    return _STANDARD.get(path or "")


class OutputStreams(NamedTuple):
    """Each field is by the stream's descriptor, 1 or 2."""

    paths: dict[int, str | None]  # templates, or None for what is captured
    captured_as: dict[int, int]
    labelled: dict[int, bool]


def read_output_streams(options: Tree) -> OutputStreams:
    stdout = get_path(options, "output.stdout", {})
    stderr = get_path(options, "output.stderr", {})
    if "path" not in stderr and "type" not in stderr:
        stderr = stdout | stderr
    paths, captured_as = {1: file_of(stdout), 2: file_of(stderr)}, {1: 1, 2: 2}
    for stream, path in paths.items():  # in a shell's order, as in `>f 2>&1`
        if (target := descriptor_named(path)) is not None and target in (1, 2):
            paths[stream] = paths[target] if target < stream else None
            captured_as[stream] = captured_as[target]
    labelled = {1: bool(stdout.get("label")), 2: bool(stderr.get("label"))}
    return OutputStreams(paths, captured_as, labelled)


def printed_paths(system: Tree) -> list[str | None]:
    """Where all that a job prints goes, stdout first. A call's stdout is its result instead."""
    paths = read_output_streams(get_path(system, "shell.options", {})).paths
    return [paths[2]] if is_call(system) else [paths[1], paths[2]]


def file_of(stream: Tree) -> str | None:
    return stream.get("path") if stream.get("type", "file") == "file" else None
