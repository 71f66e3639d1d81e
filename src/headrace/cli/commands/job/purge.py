"""Removes inactive jobs for good, with their events and output, and gives the space back.

Without --force it only says how many. `usage` keeps their totals.

examples:
  headrace job purge --force --age-limit=30d
  headrace job purge --force --num-limit=100000
"""

from headrace.cli.console import Args, Parser, UsageError, count, read_ids
from headrace.client.instance import connect, pool_of
from headrace.formats import duration
from headrace.protocol import requests


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="remove just these jobs")
    parser.add_argument(
        "--age-limit", metavar="DURATION", help="remove the jobs that ended longer ago than this"
    )
    parser.add_argument(
        "--num-limit", type=count, metavar="N", help="remove all but the N latest jobs"
    )
    parser.flag("-f", "--force", help="remove the jobs, instead of only counting them")


def run(args: Args) -> None:
    if bool(args.ids) == (args.age_limit is not None or args.num_limit is not None):
        raise UsageError("give either job ids, or --age-limit and/or --num-limit")
    request = requests.Purge(
        ids=read_ids(args.ids) or None,
        age_limit=None if args.age_limit is None else min(duration.parse(args.age_limit), 1e12),
        num_limit=args.num_limit,
        dry_run=not args.force,
    )
    with connect() as instance:
        reply = pool_of(instance).call_once(request)
    if args.force:
        print(f"purged {reply['count']} inactive jobs, {reply['inactive']} remaining")
    else:
        print(f"use --force to purge {reply['count']} of {reply['inactive']} inactive jobs")
