"""Prints what jobs have held and used, running ones so far. The totals outlive a purge.

examples:
  headrace usage --by=dag --since=-7d
  headrace usage --by=name --csv > usage.csv
"""

import csv
import json
import sys

from headrace.cli.arguments.selection import past_time
from headrace.cli.console import Args, Parser
from headrace.cli.display.columns import print_columns
from headrace.client.history import Usage
from headrace.client.instance import connect
from headrace.formats.text import printable

# A spreadsheet runs a cell that begins with one of these, or with their full-width forms.
_FORMULA_OPENERS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def configure(parser: Parser) -> None:
    text = "what to total by (default: user)"
    parser.add_argument("--by", choices=("user", "name", "queue", "dag"), default="user", help=text)
    text = "count only the jobs that were active since then, such as --since=-7d"
    parser.add_argument("--since", metavar="WHEN", help=text)
    text = "the format of the output (default: table)"
    parser.add_argument(
        "-o", "--format", choices=("table", "json", "csv"), default="table", help=text
    )
    for name in ("json", "csv"):
        text = f"the same as --format={name}"
        parser.add_argument(f"--{name}", dest="format", action="store_const", const=name, help=text)
    parser.flag("-n", "--no-header", help="print no heading")


def run(args: Args) -> None:
    with connect() as instance:
        rows = instance.usage(args.by, since=past_time(args.since))
    heading = [args.by, *Usage._fields[1:]]
    if args.format == "json":
        print(json.dumps({"usage": [dict(zip(heading, row, strict=True)) for row in rows]}))
    elif args.format == "csv":
        # Text is always quoted, so that no separator of any locale can split it.
        writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        if not args.no_header:
            print(",".join(heading))
        writer.writerows((_inert(key), *amounts) for key, *amounts in rows)
    else:
        lines = [] if args.no_header else [[name.upper().replace("_", "-") for name in heading]]
        lines += [[key or "-", str(jobs), *(f"{s:.1f}" for s in rest)] for key, jobs, *rest in rows]
        print_columns(lines, text_columns=1)


def _inert(text: str) -> str:
    text = printable(text)
    return "'" + text if text.lstrip().startswith(_FORMULA_OPENERS) else text
