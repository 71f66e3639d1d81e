"""Lists jobs for a program to read: a JSON object a line, with just the attributes asked for.

It selects and orders jobs as `jobs` does.

example:
  headrace job list -a --attrs=name,result
"""

import json
import sys

from headrace.cli.arguments.caps import add_cap_flags, capped_pages
from headrace.cli.arguments.selection import add_filter_flags, filter_from
from headrace.cli.console import Args, Parser, comma_list
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool
from headrace.client.listing import with_details
from headrace.views.fields import checked_json_keys, job_as_json, needs_details

_USUAL = ("name", "state", "result")


def configure(parser: Parser) -> None:
    add_filter_flags(parser)
    add_cap_flags(parser)
    text = f"the keys besides the id, or `all` (default: {','.join(_USUAL)})"
    parser.add_argument("--attrs", action="append", metavar="KEY,...", help=text)


def run(args: Args) -> None:
    keys = checked_json_keys(comma_list(args.attrs) or _USUAL)
    pool = ConnectionPool(Address())
    for page in capped_pages(pool, args, filter_from(args)):
        if not keys or needs_details(keys):
            with_details(pool, page)
        sys.stdout.writelines(json.dumps(job_as_json(job, keys)) + "\n" for job in page)
