"""The flags that select jobs, shared by `jobs`, `pgrep`, `pkill` and `watch`."""

import time

from headrace.cli.console import Args, Parser, comma_list
from headrace.client.listing import JobFilter
from headrace.errors import FormatError


def add_filter_flags(parser: Parser, with_all_flags: bool = True) -> None:
    add = parser.add_argument
    if with_all_flags:
        add("-a", dest="all_states", action="store_true", help="include inactive jobs")
        text = "include the jobs of all users"
        add("-A", dest="user", action="store_const", const="all", help=text)
    add("-u", "--user", help="only the jobs of this user: a name, a uid or `all`")
    text = "only jobs in these states or with these results, such as running,failed"
    add("-f", "--filter", action="append", metavar="STATE|RESULT", help=text)
    add("--name", help="only jobs with this name")
    text = "only jobs whose name matches this pattern, such as 'sim-*'"
    add("--name-glob", metavar="GLOB", help=text)
    add("-q", "--queue", action="append", help="only jobs in these queues")
    add("--dag", metavar="NAME", help="only jobs of the latest DAG of this name")
    text = "only jobs that were given one of these nodes"
    add("-i", "--include", metavar="HOSTS|RANKS", help=text)
    add(
        "--since", metavar="WHEN", help="only jobs that were active since then, such as --since=-2h"
    )


def filter_from(args: Args) -> JobFilter:
    return {
        "states": comma_list(args.filter) or (["active", "inactive"] if args.all_states else None),
        "user": args.user or ("all" if args.include else None),
        "name": args.name,
        "name_glob": args.name_glob,
        "queues": comma_list(args.queue),
        "dag": args.dag,
        "hosts": args.include,
        "since": past_time(args.since),
    }


def past_time(text: str | None) -> float | None:
    if text is None:
        return None
    if text in ("0", "0.0"):  # the epoch, and so all jobs
        return 0.0
    from headrace.cli.arguments.when import parse_when

    if (moment := parse_when(text)) > time.time():
        raise FormatError(f"--since={text} lies in the future; two hours ago is --since=-2h")
    return moment
