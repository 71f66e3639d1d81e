"""Prints the ids of your latest jobs, the newest first.

examples:
  headrace job last 4
  headrace job last '[::-1]'
"""

import re

from headrace.cli.console import Args, Parser, UsageError, print_ids
from headrace.client.instance import connect
from headrace.errors import RefusedError

_INDEX = r"(-?[0-9]{1,18})?"


def configure(parser: Parser) -> None:
    text = "how many ids to print (default: 1), or a Python slice such as [2:5]"
    parser.add_argument("which", nargs="?", default="1", metavar="N|[SLICE]", help=text)
    parser.flag("--json", help="print a JSON array")


def run(args: Args) -> None:
    chosen = _slice(args.which)
    from_the_front = all(
        part is None or part >= 0 for part in (chosen.start, chosen.stop, chosen.step)
    )
    with connect() as instance:
        jobs = instance.last(chosen.stop if from_the_front else None)
    if not jobs and chosen.stop != 0:
        raise RefusedError("you have submitted no job to this instance")
    print_ids([job.id for job in jobs[chosen]], args.json)


def _slice(text: str) -> "slice[int | None, int | None, int | None]":
    if re.fullmatch(r"[0-9]{1,18}", text):
        return slice(int(text))
    if match := re.fullmatch(r"\[(-?[0-9]{1,18})\]", text):
        return slice(int(match[1]), int(match[1]) + 1 or None)
    match = re.fullmatch(rf"\[{_INDEX}:{_INDEX}(?::{_INDEX})?\]", text)
    if not match or int(match[3] or 1) == 0:
        raise UsageError(f"{text!r} is neither a number nor a slice such as [0:4]")
    return slice(*(None if part is None else int(part) for part in match.groups()))
