"""Lists your DAGs, the newest first.

example:
  headrace dag list --count=5
"""

import json
import sys
import time

from headrace.cli.console import Args, Parser, complain, count
from headrace.cli.display.columns import print_columns
from headrace.client.dags import DagStatus
from headrace.client.instance import connect
from headrace.formats.text import plural
from headrace.views.dags import COUNTS, dag_summary, state_of


def configure(parser: Parser) -> None:
    text = "list at most this many (default: 1000), or with 0 all of them"
    parser.add_argument("-c", "--count", type=count, default=1000, help=text)
    parser.flag("-n", "--no-header", help="print no heading")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    with connect() as instance:
        dags = instance.dags(limit=args.count + 1 if args.count else None)
    _print(args, dags[: args.count or None])
    if 0 < args.count < len(dags):
        sys.stdout.flush()
        complain(f"the list was cut at {plural(args.count, 'DAG')}; --count=0 lists them all")


def _print(args: Args, dags: list[DagStatus]) -> None:
    if args.json:
        print(json.dumps({"dags": list(map(dag_summary, dags))}))
        return
    keys = ("total", *COUNTS, "number")
    rows = [] if args.no_header else [["NAME", "STATE", "OPENED", *map(_heading, keys)]]
    for dag in dags:
        opened = time.strftime("%b%d-%H:%M", time.localtime(dag.t_open))
        rows.append([dag.name, state_of(dag), opened, *(str(getattr(dag, key)) for key in keys)])
    print_columns(rows, text_columns=3)


def _heading(key: str) -> str:
    return key.upper().replace("_", "-")
