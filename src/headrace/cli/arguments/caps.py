"""The flags that limit a listing's length, shared by `jobs` and `job list`."""

import sys
from collections.abc import Iterator

from headrace.cli.console import Args, Parser, complain, count
from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import DEFAULT_LIMIT, JobFilter, list_pages
from headrace.formats.text import plural
from headrace.model.job.info import JobInfo


def add_cap_flags(parser: Parser) -> None:
    add = parser.add_argument
    text = "list at most N jobs (default: 1000), or with 0 all of them"
    add("-c", "--count", type=count, default=DEFAULT_LIMIT, metavar="N", help=text)
    add("--max-pending", type=count, metavar="N", help="list at most N pending jobs")
    text = "list at most N running jobs, or with `all` every one, beyond --count"
    add("--max-running", type=_count_or_all, metavar="N", help=text)
    add("--max-inactive", type=count, metavar="N", help="list at most N inactive jobs")


def capped_pages(pool: ConnectionPool, args: Args, wanted: JobFilter) -> Iterator[list[JobInfo]]:
    def say_it_was_cut() -> None:
        sys.stdout.flush()
        complain(f"the list was cut at {plural(args.count, 'job')}; --count=0 lists them all")

    wanted["max_pending"], wanted["max_running"] = args.max_pending, args.max_running
    wanted["max_inactive"] = args.max_inactive
    return list_pages(pool, args.count or None, wanted, say_it_was_cut)


def _count_or_all(text: str) -> int | str:
    return text if text == "all" else count(text)
