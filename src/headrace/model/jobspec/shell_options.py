"""The options under `attributes.system.shell.options` (`-o`) that Headrace honours.

Any other is refused by name: a job must never run with an option silently ignored.
"""

import base64
import binascii
import re
import signal
from collections.abc import Callable
from itertools import chain
from typing import Any

from headrace.errors import FormatError
from headrace.formats import duration, idset
from headrace.formats.rlimits import RLIMIT_NAMES
from headrace.formats.text import to_bytes
from headrace.formats.tree import Tree, get_path
from headrace.model.jobspec.check import (
    check_environment,
    check_keys,
    check_label,
    check_os_text,
    check_positive,
    expect,
    refuse,
)
from headrace.model.jobspec.inherited import check_machine_limits, read_inherited
from headrace.model.jobspec.output_limit import parse_output_limit
from headrace.model.jobspec.reactions import read_output_rules, read_retry

MAX_MAPPED_IDS = 1_000_000
MAX_OUTPUT_RULES = 100

_Check = Callable[[Any, str], None]


def check_launch_settings(jobspec: Tree) -> None:
    """Checks the options, files and reactions of a jobspec that is otherwise well formed."""
    read_files(get_path(jobspec, "attributes.system.files", {}))
    read_inherited(get_path(jobspec, "attributes.system.inherited", {}))
    read_retry(get_path(jobspec, "attributes.system.retry", {"count": 0}))
    if len(rules := get_path(jobspec, "attributes.system.on-output", [])) > MAX_OUTPUT_RULES:
        refuse("--on-output", f"a job may have {MAX_OUTPUT_RULES} of these at most")
    for rule in rules:
        check_label(rule, "--on-output")
    for rule in read_output_rules(rules):
        rule.matcher()
    options = get_path(jobspec, "attributes.system.shell.options", {})
    _check_group(options, "", _OPTIONS)
    for stream in ("output.stdout", "output.stderr", "input.stdin"):
        settings = get_path(options, stream, {})
        if settings.get("type") == "file" and "path" not in settings:
            refuse(f"-o {stream}.path", "is missing, and type=file needs it")


def read_warning(options: Tree) -> tuple[int, float] | None:
    """The signal, and how long before the time limit it comes."""
    if (warning := options.get("signal")) is None:
        return None
    seconds = duration.parse(str(warning.get("timeleft", 60)))
    return int(warning.get("signum", signal.SIGUSR1)), seconds


def read_limit_signal(options: Tree) -> int:
    """What the tasks get at the time limit."""
    return signal.SIGTERM if options.get("limit-signal") == "TERM" else signal.SIGALRM


def parse_affinity_map(text: str) -> list[list[int]]:
    """The ids for each task in `map:0-1;2-3`. An entry is an idset or a mask such as 0xc."""
    return [list(chain.from_iterable(entry)) for entry in _affinity_ranges(text)]


def _affinity_ranges(text: str) -> list[list[range]]:
    entries, ids = [], 0
    for match in re.finditer("([^;]*);", text.removeprefix("map:") + ";"):
        if re.fullmatch(rf"0x[0-9a-fA-F]{{1,{MAX_MAPPED_IDS // 4}}}", entry := match[1]):
            bits = re.finditer("1+", f"{int(entry, 16):b}"[::-1])
            entries.append([range(*run.span()) for run in bits])
        else:
            entries.append(idset.parse_ranges(entry))
        if not entries[-1]:
            raise FormatError("has an empty entry")
        if (ids := ids + sum(map(len, entries[-1]))) > MAX_MAPPED_IDS:
            raise FormatError(f"may name {MAX_MAPPED_IDS:,} ids at most")
    return entries


def read_files(files: Tree) -> list[tuple[str, int, bytes]]:
    """The name, mode and content of each file that a jobspec carries (RFC 37)."""
    contents = []
    for name, entry in files.items():
        place = f"attributes.system.files.{name}"
        check_os_text(name, place)
        if "/" in name or name in ("", ".", ".."):
            refuse(place, "a file's name must be plain, without a directory")
        check_keys(entry, place, ("mode",), ("data", "encoding", "size", "mtime", "ctime"))
        check_positive(entry["mode"], f"{place}.mode")
        data, encoding = entry.get("data", ""), entry.get("encoding")
        if encoding not in ("utf-8", "base64") and "data" in entry:
            refuse(f"{place}.encoding", f"must be utf-8 or base64, not {encoding!r}")
        expect(data, f"{place}.data", str)
        try:
            content = to_bytes(data)
            if encoding == "base64":
                content = base64.b64decode(b"".join(content.split()), validate=True)
        except (binascii.Error, ValueError):
            refuse(f"{place}.data", f"is not {encoding}")
        contents.append((name, entry["mode"] & 0o777, content))
    return contents


def _check_group(group: Any, prefix: str, known: Tree) -> None:
    expect(group, f"-o {prefix.rstrip('.')}", dict)
    for key, value in group.items():
        if key not in known:
            offered = ", ".join(prefix + name for name in known)
            refuse(f"-o {prefix}{key}", f"this option is not offered; known: {offered}")
        if isinstance(known[key], dict):
            _check_group(value, f"{prefix}{key}.", known[key])
        else:
            known[key](value, f"-o {prefix}{key}")


def _one_of(*choices: object) -> _Check:
    def check(value: Any, place: str) -> None:
        if value not in choices:
            refuse(place, f"must be {' or '.join(map(str, choices))}, not {value!r}")

    return check


def _affinity(value: Any, place: str) -> None:
    if not (isinstance(value, str) and value.startswith("map:")):
        _one_of("on", "off", "per-task", "map:LIST")(value, place)
        return
    try:
        _affinity_ranges(value)
    except FormatError as error:
        refuse(place, str(error))


def _duration(value: Any, place: str) -> None:
    try:
        duration.parse(str(value))
    except FormatError as error:
        refuse(place, str(error))


def _output_limit(value: Any, place: str) -> None:
    try:
        parse_output_limit(value)
    except FormatError as error:
        refuse(place, str(error))


def _limit(value: Any, place: str) -> None:
    if type(value) is not int or not -1 <= value < 2**63:
        refuse(place, f"must be an integer, or -1 for no limit, not {value!r}")


def _path(value: Any, place: str) -> None:
    check_os_text(value, place)
    if not value:
        refuse(place, "the path is empty")


def _taskmap(value: Any, place: str) -> None:
    check_keys(value, place, ("scheme",), ("value",))
    _one_of("block", "cyclic")(value["scheme"], f"{place}.scheme")
    if not re.fullmatch(r"([1-9][0-9]{0,8})?", str(value.get("value", ""))):
        refuse(f"{place}.value", f"must be a stride of 1 or more, not {value['value']!r}")


def _exit_timeout(value: Any, place: str) -> None:
    if value != "none":
        _duration(value, place)


def _warning(value: Any, place: str) -> None:
    check_keys(value, place, (), ("signum", "timeleft", "only"))
    _one_of("script", "jobs")(value.get("only", "script"), f"{place}.only")
    _one_of(*range(1, signal.NSIG))(value.get("signum", 1), f"{place}.signum")
    _duration(value.get("timeleft", 0), f"{place}.timeleft")


def _window(value: Any, place: str) -> None:
    sized = (
        isinstance(value, list) and [type(n) is int and 0 < n < 2**16 for n in value] == [True] * 2
    )
    if not sized and value != 1:
        refuse(place, f"must be 1, or the rows and columns as [24, 80], not {value!r}")


def _table(value: Any, place: str) -> None:
    expect(value, place, dict)


def _names(value: Any, place: str) -> None:
    if not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        refuse(place, "must be a list of strings")


def _per_resource(value: Any, place: str) -> None:
    check_keys(value, place, ("type",), ("count",))
    _one_of("node", "core")(value["type"], f"{place}.type")
    check_positive(value.get("count", 1), f"{place}.count")


_STREAM: Tree = {
    "type": _one_of("kvs", "file"),
    "path": _path,
    "label": _one_of(True, False),
    "buffer": {"type": _one_of("line", "none")},
}
_OPTIONS: Tree = {
    "cpu-affinity": _affinity,
    "gpu-affinity": _affinity,
    "env-expand": check_environment,
    # A batch timeout is the longest that data may be held back, and Headrace holds back none.
    "input": {
        "stdin": {"type": _one_of("service", "file"), "path": _path},
        "batch-timeout": _duration,
    },
    "output": {
        "stdout": _STREAM,
        "stderr": _STREAM,
        "limit": _output_limit,
        "mode": _one_of("truncate", "append"),
        "make-folders": _one_of(True, False),
        "batch-timeout": _duration,
    },
    "per-resource": _per_resource,
    "rlimit": dict.fromkeys(RLIMIT_NAMES, _limit),
    "rlimit-everywhere": check_machine_limits,
    "exit-on-error": _one_of(True, False),
    "exit-timeout": _exit_timeout,
    "instance": {"waits": _one_of(True, False), "program": _one_of(True, False), "config": _table},
    "interpreter": {"id": _path, "path": _names, "preload": _names},
    "limit-signal": _one_of("ALRM", "TERM"),
    "mpi": _one_of("none", "mpich"),
    "pmi": _one_of("simple", "pmi1", "pmi2", "pmix", "off"),
    "pty": _window,
    "signal": _warning,
    "torch": _one_of("on", "off"),
    "taskmap": _taskmap,
    "verbose": _one_of(0, 1, 2),
}
