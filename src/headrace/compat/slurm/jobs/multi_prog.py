"""The file of `srun --multi-prog`, as one shell command that chooses by its task's rank."""

import re
import shlex

from headrace.client.files import naming, read_text
from headrace.errors import FormatError
from headrace.formats import idset


def command_for(path: str, arguments: list[str]) -> list[str]:
    lines = ["rank=$SLURM_PROCID"]
    text = read_text(path).replace("\\\n", "")
    with naming(path):
        for line in text.splitlines():
            try:
                ranks, *words = shlex.split(line, comments=True) or [""]
            except ValueError as error:
                raise FormatError(f"{line!r}: {error}") from None
            if ranks and not words:
                raise FormatError(f"{line!r} names no program")
            lines += _branches(ranks, words) if ranks else ()
    lines.append('echo "srun: error: no program is given for task $rank" >&2; exit 1')
    return ["/bin/sh", "-c", "\n".join(lines), "sh", *arguments]


def _branches(ranks: str, words: list[str]) -> list[str]:
    """`%t` is the task's rank, and `%o` its place among these ranks."""
    fields = {"%t": "${rank}", "%o": "${offset}"}
    command = " ".join(
        "".join(fields.get(part) or shlex.quote(part) for part in re.split("(%[to])", word))
        for word in words
    )
    if ranks == "*":
        return [f'offset=$rank; exec {command} "$@"']
    branches, before = [], 0
    for span in (span for part in ranks.split(",") for span in idset.parse_ranges(part)):
        test = f"[ $rank -ge {span.start} ] && [ $rank -lt {span.stop} ]"
        offset = f"offset=$((rank - {span.start} + {before}))"
        branches.append(f'{test} && {offset} && exec {command} "$@"')
        before += len(span)
    return branches
