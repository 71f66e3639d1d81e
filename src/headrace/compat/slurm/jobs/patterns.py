"""Slurm's file-name patterns, such as `%x-%4j.out`, as Headrace's templates."""

import os
import re
from collections.abc import Mapping

from headrace.errors import FormatError
from headrace.formats import mustache
from headrace.system.users import username

_NO_INDEX = "4294967294"  # what Slurm puts for %a outside an array
_MOST_DIGITS = 10


def as_written(text: str) -> str:
    """What a job's launch turns back into this text."""
    return mustache.TAG.sub(mustache.literal, text)


def template_of(pattern: str, known: Mapping[str, str], in_array: bool, is_script: bool) -> str:
    """`known` has the variables that are set already, as a job's are for its steps."""
    if "\\" in pattern:
        return as_written(pattern.replace("\\", ""))

    def number(name: str, width: int) -> str:
        if name in known:
            return known[name].zfill(width)
        return "{{" + f"slurm.{name}" + f".{width}" * bool(width) + "}}"

    def field(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), _MOST_DIGITS), match[2]
        job, padding = number("SLURM_JOB_ID", width), f".{width}" * bool(width)
        step = "batch" if is_script else number("SLURM_STEP_ID", width)
        if letter in "bS":
            raise FormatError(f"%{letter} in a file's name is not offered")
        return {
            "%": "%",
            "j": job,
            "A": number("SLURM_ARRAY_JOB_ID", width) if in_array else job,
            "a": number("SLURM_ARRAY_TASK_ID", width) if in_array else _NO_INDEX,
            "J": job if is_script else f"{job}.{number('SLURM_STEP_ID', 0)}",
            "s": step,
            "r": number("SLURM_RESTART_COUNT", width),
            "N": "{{node.name}}",
            "n": "0".zfill(width) if is_script else "{{node.id" + padding + "}}",
            "t": "0".zfill(width) if is_script else "{{task.id" + padding + "}}",
            "u": username(os.geteuid()),
            "x": as_written(known.get("SLURM_JOB_NAME", "")) or "{{name}}",
        }.get(letter, match[0])

    return re.sub("%([0-9]{0,9})([^0-9])", field, as_written(pattern))
