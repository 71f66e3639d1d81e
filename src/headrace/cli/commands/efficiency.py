"""Compares what ended jobs asked for with what they used, by name, and suggests flags.

It counts your jobs that completed, or ran out of memory or time. Amounts are medians, apart from
MEM-MAX and TIME-MAX, and memory is for each slot, as in --mem.

examples:
  headrace efficiency
  headrace efficiency --dag=study --since=-1d --json
"""

import json

from headrace.cli.arguments.selection import add_filter_flags, filter_from
from headrace.cli.console import Args, Parser
from headrace.cli.display.columns import print_columns
from headrace.client.efficiency import Efficiency
from headrace.client.instance import connect
from headrace.formats import duration
from headrace.formats.sizes import encode_size

_HEADING = "NAME JOBS RAN-OUT CORES CORES-USED MEM MEM-USED MEM-MAX LIMIT TIME TIME-MAX SUGGESTED"


def configure(parser: Parser) -> None:
    add_filter_flags(parser)
    parser.flag("--json", help="print JSON, with sizes in bytes and times in seconds")
    parser.flag("-n", "--no-header", help="print no heading")


def run(args: Args) -> None:
    with connect() as instance:
        rows = instance.efficiency(**filter_from(args))
    if args.json:
        print(json.dumps({"efficiency": [row._asdict() for row in rows]}))
        return
    lines = [] if args.no_header else [_HEADING.split()]
    print_columns([*lines, *map(_cells, rows)], text_columns=1, ends_in_text=True)


def _cells(row: Efficiency) -> list[str]:
    return [
        row.name,
        *map(str, (row.jobs, row.ran_out, row.cores)),
        f"{row.cores_used:.1f}",
        encode_size(row.mem) if row.mem else "-",
        *map(encode_size, (row.mem_used, row.max_mem_used)),
        duration.encode(row.time_limit) if row.time_limit else "-",
        *map(duration.encode, (row.runtime, row.max_runtime)),
        row.flags,
    ]
