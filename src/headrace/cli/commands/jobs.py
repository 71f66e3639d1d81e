"""Lists jobs: pending ones by priority, then running and inactive ones, the latest first.

By default these are your own active jobs. With --csv, ended ones are listed too, however many.

examples:
  headrace jobs -a
  headrace jobs -a -o commands
  headrace jobs --csv --name=train > results.csv
  headrace jobs -f failed,timeout -o endreason
  headrace jobs --since=-2h -o '{id.f58} {name} {runtime!F} {max_rss}'
"""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from headrace.cli.arguments.caps import add_cap_flags, capped_pages
from headrace.cli.arguments.selection import add_filter_flags, filter_from
from headrace.cli.console import (
    Args,
    Parser,
    UsageError,
    comma_list,
    complain,
    count,
    is_small_number,
    read_ids,
)
from headrace.cli.display.color import add_color_flag, wants_color
from headrace.cli.display.csv_table import csv_format, print_csv
from headrace.cli.display.named_formats import all_formats, format_string
from headrace.cli.display.nested import INSTANCE_FIELDS, fields_in, holds_instance, within
from headrace.cli.display.table import Table, print_table
from headrace.client import listing
from headrace.client.history import stats_from
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool
from headrace.errors import UnknownJobError
from headrace.model.job.info import JobInfo
from headrace.protocol import requests
from headrace.views.fields import FIELDS, MORE_FIELDS, checked_json_keys, job_as_json, needs_details
from headrace.views.ids import shown


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="list just these jobs")
    add_filter_flags(parser)
    add_cap_flags(parser)
    add("-o", "--format", help="a format string, or the name of a format; `help` lists the names")
    add("--sort", metavar="[-]KEY,...", help="sort by these fields")
    text = "cut lines to N columns, or with 0 to the terminal's width"
    add("-w", "--width", type=int, default=-1, metavar="N", help=text)
    for flag in ("-w", "--width"):
        parser.make_value_optional(
            flag, "--width=0", lambda w: is_small_number(w.removeprefix("-"))
        )
    parser.flag("-n", "--no-header", "--suppress-header", help="print no heading")
    parser.flag("--json", help="print JSON")
    add("--attrs", action="append", metavar="KEY,...", help="print JSON with these keys and the id")
    text = "print CSV, with a column for each parameter and metric, or for the fields in -o"
    parser.flag("--csv", help=text)
    parser.flag("--stats", help="print counts of all jobs first")
    parser.flag("--stats-only", help="print just the counts, and exit 1 if no job is active")
    text = "list the jobs within batch and alloc jobs too"
    parser.flag("-R", "--recursive", "--recurse-all", help=text)
    text = "with -R, go at most N levels deep"
    add("-L", "--level", type=count, default=2**31, metavar="N", help=text)
    add_color_flag(parser)


def run(args: Args) -> int:
    if args.format == "help":
        print(
            "formats:", *(f"  {name:<10} {text}" for name, text in all_formats().items()), sep="\n"
        )
        keyed = "params.NAME", "metrics.NAME", "annotations.KEY", "sched.KEY", "user.KEY"
        print("fields:", *FIELDS, *MORE_FIELDS, *keyed, *INSTANCE_FIELDS)
        return 0
    if (args.format or "").startswith("get-config="):
        name = args.format.removeprefix("get-config=")
        print(f"[formats.{name}]\nformat = {json.dumps(format_string(name), ensure_ascii=False)}")
        return 0
    attributes = checked_json_keys(comma_list(args.attrs))
    if (args.json or args.attrs) and (args.stats or args.stats_only):
        raise UsageError("--stats has no JSON form here; `headrace job stats` prints JSON")
    if args.csv:
        _prepare_for_csv(args)
    pool = ConnectionPool(Address())
    _table(args, pool)  # a bad format is refused before a manager is started
    if args.stats or args.stats_only:
        idle = _print_stats(pool, comma_list(args.queue))
        if args.stats_only:
            return idle
    missing: list[int] = []
    pages = _by_id(pool, args.ids, missing) if args.ids else _by_filter(pool, args)
    _print(args, pool, pages, attributes, "")
    for job_id in missing:
        complain(f"{shown(job_id)}: {UnknownJobError()}")
    return bool(missing)


def _prepare_for_csv(args: Args) -> None:
    """A table of results is read later and elsewhere, so by default no job is left out of it."""
    if args.json or args.attrs or args.stats or args.stats_only or args.recursive:
        raise UsageError("--csv does not go with --json, --attrs, --stats or --recursive")
    args.all_states = True
    if args.count is listing.DEFAULT_LIMIT:
        args.count = 0
    args.found_columns = not args.format
    args.format = csv_format(args.format)


def _table(args: Args, pool: ConnectionPool) -> Table:
    return Table(format_string(args.format), fields_in(pool))


def _print(
    args: Args,
    pool: ConnectionPool,
    pages: Iterator[list[JobInfo]],
    attributes: list[str],
    path: str,
) -> None:
    table = _table(args, pool)
    keys = comma_list([args.sort or ""]) or table.sort_keys
    shown_fields = attributes or MORE_FIELDS if args.json or args.attrs else table.names
    if needs_details([*shown_fields, *keys]):
        pages = (listing.with_details(pool, page) for page in pages)
    if keys:
        pages = iter([table.sorted((job for page in pages for job in page), keys)])
    if args.json or args.attrs:
        objects = _as_json(args, pool, pages, attributes, path)
        _print_json(objects, single=len(args.ids) == 1)
        return
    if args.csv:
        print_csv(table.names, fields_in(pool), pages, not args.no_header, args.found_columns)
        return
    holders: list[JobInfo] = []

    def noting_holders(page: list[JobInfo]) -> list[JobInfo]:
        holders.extend(filter(holds_instance, page) if args.recursive else ())
        return page

    print_table(
        table,
        map(noting_holders, pages),
        not (args.no_header or path),
        wants_color(args.color),
        args.width,
    )
    for job in holders:
        for inner, inner_path in _within(args, pool, job, path):
            print(f"\n{inner_path}:")
            _print(args, inner, _by_filter(inner, args, job), attributes, inner_path)


def _as_json(
    args: Args,
    pool: ConnectionPool,
    pages: Iterable[list[JobInfo]],
    attributes: list[str],
    path: str,
) -> Iterator[dict[str, Any]]:
    for job in (job for page in pages for job in page):
        values = job_as_json(job, attributes)
        if holds_instance(job):
            for inner, inner_path in _within(args, pool, job, path):
                values["jobs"] = list(
                    _as_json(args, inner, _by_filter(inner, args, job), attributes, inner_path)
                )
        yield values


def _within(
    args: Args, pool: ConnectionPool, job: JobInfo, path: str
) -> Iterator[tuple[ConnectionPool, str]]:
    """The job's instance and its path, if it is to be listed and can be reached."""
    path = f"{path}/{shown(job.id)}".lstrip("/")
    if args.recursive and path.count("/") < args.level:
        yield from ((inner, path) for inner in within(pool, job, path))


def _print_stats(pool: ConnectionPool, queues: list[str]) -> bool:
    stats = stats_from(pool.call(requests.Stats()), queues or None)
    failed = stats.failed + stats.canceled + stats.timeout
    print(
        f"{stats.running} running, {stats.completed} completed, {failed} failed, "
        f"{stats.pending} pending, {stats.purged} inactive purged"
    )
    return not (stats.running or stats.pending)


def _by_id(pool: ConnectionPool, texts: list[str], missing: list[int]) -> Iterator[list[JobInfo]]:
    ids = read_ids(texts)
    found = list(listing.jobs_by_id(pool, ids))
    missing += [job_id for job_id, job in zip(ids, found, strict=True) if job is None]
    yield [job for job in found if job]


def _by_filter(
    pool: ConnectionPool, args: Args, holder: JobInfo | None = None
) -> Iterator[list[JobInfo]]:
    wanted = filter_from(args)
    if holder and holder.result and not wanted["states"]:  # no job within it can be active
        wanted["states"] = ["inactive"]
    return capped_pages(pool, args, wanted)


def _print_json(objects: Iterable[dict[str, Any]], single: bool) -> None:
    texts = map(json.dumps, objects)
    if single:
        sys.stdout.writelines(text + "\n" for text in texts)
        return
    first = next(texts, "")  # a refusal must come before any output
    sys.stdout.write('{"jobs": [' + first)
    sys.stdout.writelines(", " + text for text in texts)
    print("]}")
