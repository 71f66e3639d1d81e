"""Prints the whole seconds until a job's time limit, or 4294967295 if it has none.

example:
  headrace job timeleft ID
"""

import json
import math
import os
import time

from headrace.cli.console import Args, Parser, about, read_id
from headrace.client.instance import connect
from headrace.formats import duration

_NO_LIMIT = 2**32 - 1


def configure(parser: Parser) -> None:
    text = "the job's id (default: the surrounding job or instance)"
    parser.add_argument("id", nargs="?", metavar="ID", help=text)
    parser.flag("-H", "--human", help="print a duration such as 1.5h")
    parser.flag("--json", help="print the seconds as JSON, with null for no limit")


def run(args: Args) -> None:
    seconds = math.inf
    if args.id or "FLUX_JOB_ID" in os.environ:
        job_id = read_id(args.id or "self")
        with connect() as instance, about(job_id):
            seconds = instance.job(job_id).time_left()
    elif "HEADRACE_URI" in os.environ:  # a batch script, or the command of `start`
        with connect() as instance:
            seconds = max(0, (instance.uptime()["expiration"] or math.inf) - time.time())
    if args.json:
        print(json.dumps({"seconds": None if seconds == math.inf else seconds}))
    elif args.human:
        print("infinity" if seconds == math.inf else duration.encode(seconds))
    else:  # 0 is printed only when the time is up
        print(max(1, int(min(seconds, _NO_LIMIT))) if seconds else 0)
