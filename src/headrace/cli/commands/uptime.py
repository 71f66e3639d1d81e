"""Says how long the manager has been up, and how large the instance is.

example:
  headrace uptime --json
"""

import json
import time

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect
from headrace.formats import duration
from headrace.system.users import username


def configure(parser: Parser) -> None:
    parser.flag("--json", help="print JSON, with the pids, the URI and the state directory")


def run(args: Args) -> None:
    with connect() as instance:
        facts = instance.uptime()
    if args.json:
        print(json.dumps(facts))
        return
    phase = "run" if facts["phase"] == "running" else "shutdown"
    age = duration.encode(max(0, time.time() - facts["started_at"]))
    parts = [f"{phase} {age}", f"owner {username(facts['owner'])}", f"depth {facts['depth']}"]
    parts.append(f"size {facts['size']}")
    if offline := facts["size"] - len(facts["agents"]):
        parts.append(f"{offline} offline")
    print(time.strftime(" %H:%M:%S"), ",  ".join(parts))
