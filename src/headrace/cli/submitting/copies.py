"""The copies that `--cc` and `--bcc` ask for."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from headrace.cli.console import Args, UsageError
from headrace.cli.submitting.braces import split_at_copy_number
from headrace.cli.submitting.logs import LogPaths
from headrace.cli.submitting.translate import translate
from headrace.client.jobspec.process import os_text
from headrace.client.submission import Submission
from headrace.errors import FormatError
from headrace.formats import idset
from headrace.formats.tree import Tree


class Planned(NamedTuple):
    submission: Submission
    logs: LogPaths
    wait_event: str | None


class Planner:
    """Makes submissions from flags, reusing the last jobspec if only the command differs."""

    def __init__(self, translate: Callable[[Args], Submission] = translate) -> None:
        self._translate = translate
        self._latest: tuple[dict[str, object], Submission] | None = None

    def copies(self, args: Args, row: Tree | None = None) -> Iterator[Planned]:
        """`row` is parameters besides those of --param."""
        ranges = _copy_ranges(args)
        flags_vary = any(
            "{cc}" in str(v) for key, v in vars(args).items() if v and key != "command"
        )
        words = [list(map(os_text, split_at_copy_number(word))) for word in args.command]
        flags = base = None
        for number in (n for span in ranges for n in span) if ranges else [None]:
            text = "{cc}" if number is None else str(number)
            if flags is None or base is None or flags_vary:
                flags = rewritten(args, partial(_numbered, text))
                base = self._translated(flags)
            command = list(map(text.join, words))
            copy = None if args.cc is None else number
            params = row | (base.parts.params or {}) if row else base.parts.params
            parts = base.parts._replace(command=command, copy=copy, params=params)
            logs = flags.log, flags.log_stderr
            yield Planned(Submission(parts, base.urgency, base.flags), logs, flags.wait_event)

    def _translated(self, args: Args) -> Submission:
        flags = vars(args) | {"command": bool(args.command)}
        if self._latest is None or self._latest[0] != flags:
            self._latest = flags, self._translate(args)
        return self._latest[1]


def _numbered(number: str, text: str) -> str:
    return number.join(split_at_copy_number(text))


def _copy_ranges(args: Args) -> list[range]:
    if args.cc is not None and args.bcc is not None:
        raise UsageError("give --cc or --bcc, not both")
    text = args.bcc if args.cc is None else args.cc
    if text is None:
        return []
    try:
        ranges = idset.parse_ranges(text)
    except FormatError as error:
        raise FormatError(f"--cc: {error}") from None
    if not 0 < sum(map(len, ranges)) <= idset.MAX_EXPANDED:
        raise FormatError(f"--cc must name from 1 to {idset.MAX_EXPANDED:,} ids, as in --cc=1-100")
    return ranges


def count_copies(args: Args) -> int:
    return sum(map(len, _copy_ranges(args))) or 1


def rewritten(args: Args, rewrite: Callable[[str], str]) -> Args:
    """The flags and the command, with every piece of text passed through `rewrite`."""
    values: dict[str, object] = {}
    for key, value in vars(args).items():
        if isinstance(value, list):
            values[key] = list(map(rewrite, value))
        else:
            values[key] = rewrite(value) if isinstance(value, str) else value
    result = Args()
    vars(result).update(values)
    return result
