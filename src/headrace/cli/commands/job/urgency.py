"""Sets a pending job's urgency: 0 to 31, or hold (0), default (16) or expedite (31).

example:
  headrace job urgency ID hold
"""

from headrace.cli.console import Args, Parser, about, complain, read_id
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")
    parser.add_argument("urgency", metavar="URGENCY", help="0 to 31, hold, default or expedite")
    parser.flag("-v", "--verbose", help="print the urgency that the job had before")


def run(args: Args) -> None:
    job_id = read_id(args.id)
    with connect() as instance, about(job_id):
        before = instance.job(job_id).set_urgency(args.urgency)
    if args.verbose:
        complain(f"old urgency: {before}")
