"""Names the policy that is loaded, and exits 1 if scheduling is suspended.

example:
  headrace sched status --json
"""

import json

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect, pool_of
from headrace.formats.text import printable
from headrace.protocol import requests


def configure(parser: Parser) -> None:
    parser.flag("--json", help="print JSON")


def run(args: Args) -> int:
    with connect() as instance:
        facts = pool_of(instance).call(requests.DescribeQueues(names=None))["scheduler"]
    parts = [facts["policy"], f"queue depth {facts['queue_depth'] or 'unlimited'}"]
    parts += [f"aging {facts['aging']}"] if facts["aging"] else []
    parts += [f"suspended: {facts['fault']}"] if facts["fault"] else []
    print(json.dumps(facts) if args.json else printable(", ".join(parts)))
    return bool(facts["fault"])
