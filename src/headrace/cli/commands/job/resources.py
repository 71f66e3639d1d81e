"""Shows what a job holds now or held earlier, and the core-seconds charged until then.

examples:
  headrace job resources --history ID
  headrace job resources --at=-10m --json ID
"""

import json
import time
from dataclasses import asdict

from headrace.cli.arguments.when import parse_when
from headrace.cli.console import Args, Parser, UsageError, about, read_id
from headrace.client.instance import connect
from headrace.model.job.held import JobResources

_LINE = "{:<19}  {:<14} {:>6} {:>6} {:>5} {:>12}  {}"  # the longest event is shrink-request


def configure(parser: Parser) -> None:
    text = "the job's id (default: the surrounding job)"
    parser.add_argument("id", nargs="?", default="self", metavar="ID", help=text)
    text = "show this moment: a date, an offset such as -10m, or a timestamp"
    parser.add_argument("--at", metavar="TIME", help=text)
    parser.flag("--history", help="print a line for each change")
    parser.flag(
        "-F", "--follow", help="like --history, and keep printing changes until the job ends"
    )
    parser.flag("-n", "--no-header", help="print no heading")
    parser.flag("--json", help="print a JSON object on each line")


def run(args: Args) -> None:
    if args.at is not None and (args.history or args.follow):
        raise UsageError("--at names one moment, so it goes with neither --history nor --follow")
    job_id, at = read_id(args.id), None if args.at is None else parse_when(args.at)
    with connect() as instance, about(job_id):
        job = instance.job(job_id)
        now = job.resources(at)  # an unknown job is refused before any output
        if not (args.json or args.no_header):
            print(
                _LINE.format(
                    "TIME", "EVENT", "NNODES", "NCORES", "NGPUS", "CORE-SECONDS", "NODELIST"
                )
            )
        changes = args.history or args.follow
        for held in job.resource_history(follow=args.follow) if changes else [now]:
            print(json.dumps(asdict(held)) if args.json else _line(held), flush=True)


def _line(held: JobResources) -> str:
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(held.timestamp))
    counts = held.nnodes, held.ncores, held.ngpus, f"{held.core_seconds:.1f}"
    borrowed = "".join(f" +{name}={units}" for name, units in held.borrowed.items())
    return _LINE.format(moment, held.event or "-", *counts, held.nodelist or "-") + borrowed
