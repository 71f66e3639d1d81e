"""A script's `#SBATCH` lines, as the flags of `batch` that mean the same."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats import duration, idset
from headrace.formats.sizes import parse_size

_SHORT = {
    "-N": "--nodes",
    "-n": "--ntasks",
    "-c": "--cpus-per-task",
    "-G": "--gpus",
    "-t": "--time",
    "-J": "--job-name",
    "-o": "--output",
    "-e": "--error",
    "-a": "--array",
    "--tasks-per-node": "--ntasks-per-node",
}
_IN_PATHS = {"j": "{{id}}", "J": "{{id}}", "A": "{{id}}", "a": "{cc}", "x": "{{name}}", "%": "%"}
_IN_PATHS["N"] = "{{node.name}}"


class Sbatch(NamedTuple):
    words: list[str]
    warnings: list[str]
    ntasks: int | None  # as Slurm would count them; a slot may hold several
    cpus: int | None


def read_sbatch(script: str) -> Sbatch | None:
    """None if there is no such line."""
    given: dict[str, Any] = {}
    warnings: list[str] = []
    commands_began = False
    for number, line in enumerate(map(str.strip, script.split("\n")), 1):
        if not re.match(r"#SBATCH\s", line):
            commands_began |= bool(line) and not line.startswith("#")
        elif commands_began:
            warnings.append(f"line {number}: #SBATCH after the first command is ignored")
        else:
            try:
                warnings += [f"line {number}: {note}" for note in _read_line(line[7:], given)]
            except ValueError as error:
                raise FormatError(f"line {number}: {error}") from None
    if not (given or warnings):
        return None
    size, ntasks = _size(given)
    named = {"--time": "--time-limit", **{n: n for n in ("--job-name", "--output", "--error")}}
    words = [f"{flag}={given[name]}" for name, flag in named.items() if name in given]
    words += size + given.get("--array", [])
    return Sbatch(words, warnings, ntasks, given.get("--cpus-per-task"))


def _read_line(text: str, given: dict[str, Any]) -> Iterator[str]:
    """Adds the line's options to `given`, and yields warnings."""
    for name, value in _options(text.replace("\xa0", " ")):
        if name == "--exclusive" and value is None:
            given[name] = True
        elif name not in _READERS or (name == "--gres" and not _is_one_gpu_kind(value or "")):
            yield f"#SBATCH {name}{f'={value}' if value else ''} is not understood, and is ignored"
        elif not value:
            raise FormatError(f"#SBATCH {name} needs a value")
        else:
            try:
                given[name] = _READERS[name](value)
            except FormatError as error:
                raise FormatError(f"#SBATCH {name}: {error}") from None
            if _READERS[name] is _gpus and not re.fullmatch(r"(gpu:?)?[0-9]*", value):
                yield f"#SBATCH {name}={value}: the kind of GPU is ignored"
            if _READERS[name] is _path:
                for field in re.findall("%[0-9]*.", value):
                    if field[1:] not in _IN_PATHS:
                        yield f"#SBATCH {name}: {field} is not understood, and is {_path(field)}"


def _options(text: str) -> Iterator[tuple[str, str | None]]:
    words = shlex.split(re.sub(r"""("[^"]*"|'[^']*')|\s#.*""", r"\1", text))
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            raise FormatError(f"{word!r} is not an option")
        name, _, value = word.partition("=") if word[:2] == "--" else (word[:2], "", word[2:])
        if word == name and words and not words[0].startswith("-"):
            value = words.pop(0)
        yield _SHORT.get(name, name), value or None


def _size(given: dict[str, Any]) -> tuple[list[str], int | None]:
    """Slurm gives GPUs and memory to nodes or to the job, and a jobspec gives them to slots."""
    span, tasks = given.get("--nodes"), given.get("--ntasks")
    nodes, cpus = span and span[0], given.get("--cpus-per-task", 1)
    if per_node := given.get("--ntasks-per-node"):
        nodes = nodes or _ceiling(tasks or 1, per_node)
        tasks = tasks or nodes * per_node
    if "--exclusive" in given:
        nodes = nodes or 1
    whole_nodes = nodes and not tasks and "--cpus-per-task" not in given
    slots, hosts = tasks or nodes or 1, nodes or 1
    if hosts > slots:
        raise FormatError(f"#SBATCH asks for {hosts} nodes, and for fewer tasks")
    gpus = given.get("--gpus") or hosts * given.get("--gpus-per-node", given.get("--gres", 0))
    gpus = gpus or slots * given.get("--gpus-per-task", 0)
    memory = hosts * given.get("--mem", 0) or slots * cpus * given.get("--mem-per-cpu", 0)
    memory = memory or gpus * given.get("--mem-per-gpu", 0)
    if gpus % slots:  # tasks share a GPU, so a slot is all that the job has on a node
        slots, cpus = hosts, cpus * _ceiling(slots, hosts)
    flags = {
        "--nodes": f"{span[0]}-{span[1]}" if whole_nodes and span and span[1] > nodes else nodes,
        "--ntasks": not whole_nodes and (tasks or nodes) and slots,
        "--cores-per-task": (cpus > 1 or "--cpus-per-task" in given) and cpus,
        "--gpus-per-task": _ceiling(gpus, slots),
        "--mem": memory and f"{_ceiling(memory, slots)}B",
    }
    words = [f"{flag}={value}" for flag, value in flags.items() if value]
    return words + ["--exclusive"] * ("--exclusive" in given), tasks


def _ceiling(amount: int, parts: int) -> int:
    return -(-amount // parts)


def _number(text: str, least: int = 1) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) < least:
        raise FormatError(f"{text!r} is not a number of {least} or more")
    return int(text)


def _nodes(text: str) -> tuple[int, int]:
    least, _, most = text.partition("-")
    return _number(least), _number(most or least, _number(least))


def _is_one_gpu_kind(gres: str) -> bool:
    return bool(re.fullmatch(r"gpu(:[^,]*)?", gres))


def _gpus(text: str) -> int:
    """`2`, `a100:2`, `gpu`, `gpu:2` or `gpu:a100:2`."""
    count = text.rpartition(":")[2]
    return 1 if text.startswith("gpu") and count[:1].isalpha() else _number(count, 0)


def _memory(text: str) -> int:
    return parse_size(text + "M" if text.isdecimal() else text)


def _time(text: str) -> str:
    """Unlike `-t`, Slurm has a meaning for `10:30`: minutes and seconds."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return "inf"
    if not (match := re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)):
        return f"{duration.parse_time_limit(text)}s"
    parts = list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return f"{int(match[1] or 0) * 86400 + seconds}s"


def _path(text: str) -> str:
    return re.sub("%[0-9]*(.)", lambda match: _IN_PATHS.get(match[1], match[0]), text)


def _array(text: str) -> list[str]:
    spans, percent, at_once = text.partition("%")
    ranges: list[range] = []
    count = 0
    for span in spans.split(","):
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]+))?)?", span)):
            raise FormatError(f"{span!r} is not a number or a range such as 1-9 or 1-9:2")
        some = range(int(match[1]), int(match[2] or match[1]) + 1, _number(match[3] or "1"))
        if not some or (count := count + len(some)) > idset.MAX_EXPANDED:
            raise FormatError(f"{text!r:.60} must name from 1 to {idset.MAX_EXPANDED:,} ids")
        if len(ranges) + (1 if some.step == 1 else len(some)) > idset.MAX_RANGES:
            raise FormatError(f"{text!r:.60} may name {idset.MAX_RANGES:,} ids at most with a step")
        ranges += [some] if some.step == 1 else (range(n, n + 1) for n in some)
    ids = ",".join(f"{r[0]}-{r[-1]}" if r[1:] else str(r[0]) for r in idset.joined(ranges))
    return [f"--cc={ids}", *([f"--throttle={_number(at_once)}"] if percent else ())]


_READERS: dict[str, Callable[[str], object]] = {
    "--nodes": _nodes,
    **dict.fromkeys(("--ntasks", "--ntasks-per-node", "--cpus-per-task"), _number),
    **dict.fromkeys(("--gpus", "--gpus-per-node", "--gpus-per-task", "--gres"), _gpus),
    **dict.fromkeys(("--mem", "--mem-per-cpu", "--mem-per-gpu"), _memory),
    **dict.fromkeys(("--output", "--error"), _path),
    "--time": _time,
    "--job-name": str,
    "--array": _array,
}
