"""The expressions of `pgrep` and `pkill`: a pattern for names, and perhaps a range of ids."""

import re
from collections.abc import Iterator
from itertools import islice

from headrace.cli.arguments.selection import add_filter_flags, filter_from
from headrace.cli.console import Args, Parser, UsageError, count, read_id
from headrace.client.instance import Instance
from headrace.errors import FormatError
from headrace.model.job.info import JobInfo


def add_matching_flags(parser: Parser) -> None:
    text = "a regular expression for the name, a range of ids FIRST..LAST, or both"
    parser.add_argument("expression", nargs="+", help=text)
    add_filter_flags(parser)
    parser.add_argument("-c", "--count", type=count, default=0, help="stop after this many matches")
    parser.add_argument(
        "--max-entries", type=count, default=0, help="look at no more than this many jobs"
    )


def matching_jobs(instance: Instance, args: Args) -> Iterator[JobInfo]:
    pattern, ids = _parse(args.expression)
    jobs = instance.iter_jobs(limit=args.max_entries or None, **filter_from(args))
    matches = (job for job in jobs if ids.start <= job.id < ids.stop and pattern.search(job.name))
    return islice(matches, args.count or None)


def _parse(words: list[str]) -> tuple[re.Pattern[str], range]:
    patterns, ranges = [], []
    for word in words:
        if (ids := _id_range(word)) is not None:
            ranges.append(ids)
        else:
            patterns.append(word.removeprefix("name:"))
    if len(patterns) > 1 or len(ranges) > 1:
        raise UsageError("give one pattern and one range of ids at most")
    try:
        return re.compile("".join(patterns)), ranges[0] if ranges else range(2**64)
    except re.error as error:
        raise FormatError(f"{patterns[0]!r} is not a regular expression: {error}") from None


def _id_range(word: str) -> range | None:
    first, dots, last = word.partition("..")
    try:
        ends = sorted((read_id(first), read_id(last))) if dots else None
    except FormatError:
        return None
    return range(ends[0], ends[1] + 1) if ends else None
