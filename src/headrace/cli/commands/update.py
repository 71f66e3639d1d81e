"""Changes an active job: the duration of any, or the name, queue, project or bank of a pending one.

examples:
  headrace update f2oLkTLb duration=+30m
  headrace update f2oLkTLb duration=2h name=final
"""

import json

from headrace.cli.console import Args, Parser, about, complain, key_and_value, read_id
from headrace.client.instance import connect
from headrace.model.jobspec.updates import resolve_updates


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")
    text = "the changes, such as duration=+1h or name=fit"
    parser.add_argument("changes", nargs="+", metavar="KEY=VALUE", help=text)
    parser.flag("-n", "--dry-run", help="print the updates as JSON, and change nothing")
    parser.flag("-v", "--verbose", help="say what was updated")
    parser.flag("--wait", help="has no effect, as it always waits; for compatibility with Flux")


def run(args: Args) -> None:
    job_id, changes = read_id(args.id), dict(map(key_and_value, args.changes))
    with connect() as instance, about(job_id):
        job = instance.job(job_id)
        updates = resolve_updates(changes, lambda: job.info().duration)
        if args.dry_run:
            print(json.dumps(updates))
            return
        job.update(**updates)
    if args.verbose:
        for path, value in updates.items():
            complain(f"updated {path} to {value}")
