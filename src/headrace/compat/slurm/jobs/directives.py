"""A script's `#SBATCH` lines."""

import re
import shlex
from typing import NamedTuple

from headrace.compat.slurm.jobs.options import Given, read_words
from headrace.errors import FormatError


class Directives(NamedTuple):
    given: Given
    warnings: list[str]


def read_sbatch(script: str) -> Directives | None:
    """None if there is no such line."""
    given, warnings = Given(), list[str]()
    commands_began = False
    for number, line in enumerate(map(str.strip, script.split("\n")), 1):
        if not re.match(r"#SBATCH\s", line):
            commands_began |= bool(line) and not line.startswith("#")
        elif commands_began:
            warnings.append(f"line {number}: #SBATCH after the first command is ignored")
        else:
            try:
                given |= _read_line(line[7:].replace("\xa0", " "))
            except ValueError as error:
                raise FormatError(f"line {number}: #SBATCH {error}") from None
    return Directives(given, warnings) if given or warnings else None


def _read_line(text: str) -> Given:
    words = shlex.split(re.sub(r"""("[^"]*"|'[^']*')|\s#.*""", r"\1", text))
    given, rest = read_words("sbatch", words)
    if rest[:1] in (["hetjob"], ["packjob"]):
        raise FormatError(f"{rest[0]}: heterogeneous jobs are not offered; see --resources-shape")
    if rest:
        raise FormatError(f"{rest[0]!r} is not an option")
    return given
