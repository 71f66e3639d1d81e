"""Lists your DAGs, the newest first.

example:
  headrace dag list --count=5
"""

import json
import time

from headrace.cli.console import Args, Parser, UsageError
from headrace.cli.display.columns import print_columns
from headrace.cli.display.dags import COUNTS, dag_as_json, state_of
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("-c", "--count", type=int, default=1000, help="at most N; 0 is all (1000)")
    parser.flag("-n", "--no-header", help="print no heading")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    if args.count < 0:
        raise UsageError("--count must be 0 or more")
    with connect() as instance:
        dags = instance.dags(limit=args.count or None)
        if args.json:
            listed = [dag_as_json(instance, dag) for dag in dags]
            print(
                json.dumps({"dags": [{k: d[k] for k in d if k != "root_causes"} for d in listed]})
            )
            return
    keys = ("total", *COUNTS)
    rows = [] if args.no_header else [["NAME", "STATE", "OPENED", *map(_heading, keys)]]
    for dag in dags:
        opened = time.strftime("%b%d-%H:%M", time.localtime(dag.t_open))
        rows.append([dag.name, state_of(dag), opened, *(str(getattr(dag, key)) for key in keys)])
    print_columns(rows, text_columns=3)


def _heading(key: str) -> str:
    return key.upper().replace("_", "-")
