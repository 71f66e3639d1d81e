"""Cancels your active jobs whose name matches a pattern. Exits 1 if there are none.

example:
  headrace pkill --filter=pending '^sim-'
"""

from headrace.cli.arguments.matching import add_matching_flags, matching_jobs
from headrace.cli.console import Args, Parser, complain
from headrace.client.instance import connect, pool_of
from headrace.formats.text import plural
from headrace.protocol import requests


def configure(parser: Parser) -> None:
    add_matching_flags(parser)
    parser.add_argument(
        "-m", "--message", default="", metavar="NOTE", help="record this note in the eventlog"
    )
    parser.flag("-w", "--wait", help="return only once the jobs are inactive")


def run(args: Args) -> int:
    with connect() as instance:
        ids = [job.id for job in matching_jobs(instance, args) if job.result is None]
        if not ids:
            complain("no active job matches")
            return 1
        reply = pool_of(instance).call_once(requests.CancelJobs(ids=ids, note=args.message))
        if args.wait:
            instance.wait(ids)
    complain(f"canceled {plural(reply['count'], 'job')}")
    return 0
