"""Lists jobs: pending ones by priority, then running and inactive ones, the latest first.

By default these are your own active jobs.

examples:
  headrace jobs -a
  headrace jobs -f failed,timeout -o endreason
  headrace jobs --since=-2h -o '{id.f58} {name} {runtime!F} {max_rss}'
"""

import json
import sys
import time
from collections.abc import Iterable, Iterator

from headrace.cli.console import Args, Parser, UsageError, comma_list, complain, read_id, shown
from headrace.cli.display.color import add_color_flag, paint, wants_color
from headrace.cli.display.fields import FIELDS, job_as_json
from headrace.cli.display.table import Table, sort_jobs
from headrace.client import listing
from headrace.client.address import Address
from headrace.client.pool import ConnectionPool
from headrace.errors import FormatError, UnknownJobError
from headrace.formats.jobinfo import JobInfo
from headrace.formats.states import Result

_OPENING = "{id.f58:>12} ?:{queue:<8.8} +:{username:<8} {name:<10.10+} "
FORMATS = {
    "default": _OPENING + "{status_abbrev:>2.2} {ntasks:>6} {nnodes:>6h} "
    "{contextual_time!F:>8h} {contextual_info}",
    "long": _OPENING + "{status:>9.9} {ntasks:>6} {nnodes:>6h} {t_submit!d:%b%d %R::>12} "
    "{t_remaining!F:>12h} {contextual_time!F:>8h} {contextual_info}",
    "deps": "{id.f58:>12} ?:{queue:<8.8} {name:<10.10+} {urgency:<3} {priority:<12} "
    "{state:<8.8} {dependencies}",
    "endreason": _OPENING + "{status_abbrev:>2.2} {t_inactive!d:%b%d %R::>12h} {inactive_reason}",
}
_COLORS = {
    Result.COMPLETED: "green",
    Result.FAILED: "red",
    Result.TIMEOUT: "red",
    Result.CANCELED: "grey",
}


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="list just these jobs")
    add("-a", dest="all_states", action="store_true", help="inactive jobs too")
    add("-A", dest="user", action="store_const", const="all", help="the jobs of all users")
    add("-u", "--user", help="a name, a uid or all")
    add("-f", "--filter", action="append", metavar="STATE|RESULT", help="such as running,failed")
    add("--name", help="jobs of this name")
    add("-q", "--queue", action="append", help="jobs of these queues")
    add("--since", metavar="WHEN", help="jobs active since then, such as --since=-2h")
    add("-c", "--count", type=int, default=1000, metavar="N", help="at most N; 0 is all (1000)")
    add("-o", "--format", default="default", help="a format string or name; `help` lists them")
    add("--sort", metavar="[-]KEY,...", help="sort by these fields")
    parser.flag("-n", "--no-header", "--suppress-header", help="print no heading")
    parser.flag("--json", help="print JSON")
    add_color_flag(parser)


def run(args: Args) -> int:
    if args.format == "help":
        print("formats:", *(f"  {name:<10} {text}" for name, text in FORMATS.items()), sep="\n")
        print("fields:", *FIELDS, "annotations.KEY", "sched.KEY", "user.KEY")
        return 0
    if "{" not in args.format and args.format not in FORMATS:
        raise FormatError(f"there is no format {args.format!r}; known: {', '.join(FORMATS)}")
    table = Table(FORMATS.get(args.format, args.format))
    pool = ConnectionPool(Address())
    missing: list[int] = []
    pages = _by_id(pool, args.ids, missing) if args.ids else _by_filter(pool, args)
    if keys := comma_list([args.sort or ""]) or table.sort_keys:
        sort_jobs(jobs := [job for page in pages for job in page], keys)
        pages = iter([jobs])
    if args.json:
        _print_json(pages, single=len(args.ids) == 1)
    else:
        _print_table(table, pages, args)
    for job_id in missing:
        complain(f"{shown(job_id)}: {UnknownJobError()}")
    return bool(missing)


def _by_id(pool: ConnectionPool, texts: list[str], missing: list[int]) -> Iterator[list[JobInfo]]:
    ids = [read_id(text) for text in texts]
    found = list(listing.jobs_by_id(pool, ids))
    missing += [job_id for job_id, job in zip(ids, found, strict=True) if job is None]
    yield [job for job in found if job]


def _by_filter(pool: ConnectionPool, args: Args) -> Iterator[list[JobInfo]]:
    if args.count < 0:
        raise UsageError("--count must be 0 or more")
    since = None
    if args.since:
        from headrace.cli.when import parse_when

        if (since := parse_when(args.since)) > time.time():
            raise FormatError(f"--since={args.since} lies in the future")
    everything = args.all_states or since is not None
    pages = listing.list_pages(
        pool,
        args.count + 1 if args.count else None,  # one more shows whether the list was cut
        statuses=comma_list(args.filter) or (["active", "inactive"] if everything else ["active"]),
        userid=listing.userid_of(args.user),
        name=args.name,
        queues=comma_list(args.queue),
        since=since,
    )
    listed = 0
    for page in pages:
        yield page[: args.count - listed] if args.count else page
        listed += len(page)
    if args.count and listed > args.count:
        sys.stdout.flush()
        complain(f"the list was cut at {args.count} jobs; --count=0 lists them all")


def _print_table(table: Table, pages: Iterable[list[JobInfo]], args: Args) -> None:
    color = wants_color(args.color)
    for number, page in enumerate(pages):
        if number == 0:
            table.fit(page)
            if not args.no_header:
                print(table.heading())
        for job in page:
            row = table.row(job)
            print(paint(row, _COLORS[job.result]) if color and job.result else row)


def _print_json(pages: Iterable[list[JobInfo]], single: bool) -> None:
    texts = (json.dumps(job_as_json(job)) for page in pages for job in page)
    if single:
        sys.stdout.writelines(text + "\n" for text in texts)
        return
    first = next(texts, "")  # a refusal must come before any output
    sys.stdout.write('{"jobs": [' + first)
    sys.stdout.writelines(", " + text for text in texts)
    print("]}")
