"""Finds the line of a program's output that says what went wrong, and what such lines share."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

_LONGEST = 300
_LINES_WEIGHED = 5
_VARIANTS_OF_A_VALUE = 4  # fewer different words in one place are more likely different causes
_ANY_WORD = "<*>"

# A terminal's escape codes, and the task's rank that --label-io adds.
_DECORATION = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|^\d+: ", re.MULTILINE)
# Stack frames, rulers, and what runtimes and launchers add to every failure.
_NOISE = re.compile(
    r"""[\W\d_]*$ | at\ \S+ | \#\d+\ | File\ " | \.\.\.\ \d+\ more | Traceback\ \(most
    | note:\ run\ with | Execution\ halted | Calls:\  | Node\.js\ v | exit\ status\ \d
    | g?make(\[\d+\])?:\  | srun:\ error:\ \S+\ task | Error\ termination | Backtrace""",
    re.VERBOSE,
)
_ALARM = re.compile(
    r"error\b|exception\b|\b(fatal|panic|abort|fail|assert|segmentation|killed|denied|invalid"
    r"|cannot|can't|could not|couldn't|unable|no such|not found|no space|out of memory|exceeded"
    r"|refused|timed out)",
    re.IGNORECASE,
)
_WARNING = re.compile(r"warn", re.IGNORECASE)
_VALUES = re.compile(
    r"""(?P<path>
        (?<![\w./~-]) (?: (?:~|\.\.?)?/[\w.] | [\w.+-]+/[\w.+-]+/ ) [\w./+=@%~-]*
      | (?<![\w./+-]) [\w./+-]+ \.[a-z][a-z0-9]{0,4} (?![\w(]|\.\w))
    | (?P<id>
        \b0x[0-9a-fA-F]+\b | \b(?=[a-f-]*\d)(?=[\d-]*[a-f])[0-9a-f]{8,}(?:-[0-9a-f]{4,})*\b
      | \bƒ\w+ | \bf(?=[a-z]*[A-Z\d])[1-9A-HJ-NP-Za-km-z]{5,}\b)
    | (?P<n> (?:(?<!\w)[-+])? \d+(?:[.,:]\d+)*(?:[eE][-+]?\d+)?)""",
    re.VERBOSE,
)


def telling_line(output: str, *, alarms_only: bool = False) -> str | None:
    """The last line that reads like an error, if it is near the end, or else the very last."""
    stripped = (line.strip()[:_LONGEST] for line in _DECORATION.sub("", output).splitlines())
    last = [line for line in stripped if not _NOISE.match(line)][-_LINES_WEIGHED:]
    for line in reversed(last):
        if _ALARM.search(line) and not _WARNING.search(line):
            return line
    return last[-1] if last and not alarms_only else None


@lru_cache(maxsize=1024)
def generalized(line: str) -> str:
    """With `<path>`, `<id>` and `<n>` in the place of what differs from one run to the next."""
    return " ".join(_VALUES.sub(lambda match: f"<{match.lastgroup}>", line).split())


def common_patterns(lines: Iterable[str]) -> dict[str, str]:
    """A pattern for each line. Where many differ in one word, such as a name, that is `<*>`."""
    patterns = {line: line for line in lines}
    variants: dict[str, list[str]] = defaultdict(list)
    for line in patterns:
        words = line.split()
        for place in range(len(words)):
            others = [*words[:place], _ANY_WORD, *words[place + 1 :]]
            # In `error: X`, X is the message, unless it is quoted.
            if len(words) > 2 or (place and words[place][0] in "'\""):
                variants[" ".join(others)].append(line)
    for pattern, alike in sorted(variants.items(), key=lambda item: len(item[1])):
        if len(alike) >= _VARIANTS_OF_A_VALUE:
            patterns |= dict.fromkeys(alike, pattern)
    return patterns
