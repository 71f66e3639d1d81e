"""Prints the ids of your active jobs whose name matches a pattern. Exits 1 if there are none.

examples:
  headrace pgrep '^sim-'
  headrace pgrep -a -o full f2oLkTLb..f3Zq1TLb
"""

from headrace.cli.arguments.matching import add_matching_flags, matching_jobs
from headrace.cli.console import Args, Parser, print_ids
from headrace.cli.display.color import add_color_flag, wants_color
from headrace.cli.display.named_formats import format_string
from headrace.cli.display.table import Table, print_table
from headrace.client.instance import connect, pool_of
from headrace.client.listing import with_details
from headrace.views.fields import needs_details


def configure(parser: Parser) -> None:
    add_matching_flags(parser)
    text = "print in this format, as `jobs` does; `full` is the default format of `jobs`"
    parser.add_argument("-o", "--format", help=text)
    parser.flag("-n", "--no-header", "--suppress-header", help="print no heading")
    parser.flag("--json", help="print the ids as a JSON array")
    add_color_flag(parser)


def run(args: Args) -> int:
    plain = args.json or args.format in (None, "default")
    name = "default" if args.format == "full" else args.format
    table = None if plain else Table(format_string(name))
    with connect() as instance:
        jobs = list(matching_jobs(instance, args))
        if table and needs_details(table.names):
            with_details(pool_of(instance), jobs)
    if table is None:
        print_ids([job.id for job in jobs], args.json)
    elif jobs:
        print_table(table, [jobs], not args.no_header, wants_color(args.color))
    return not jobs
