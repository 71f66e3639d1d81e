"""Sets the urgency of pending jobs: 0 to 31, or hold (0), default (16) or expedite (31).

Name one job, or select many. They are your own unless --user says otherwise.

examples:
  headrace job urgency ID hold
  headrace job urgency --name=sweep 10
"""

from headrace.cli.console import Args, Parser, UsageError, about, complain, read_id
from headrace.client.instance import connect
from headrace.formats.text import plural


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="the job's id")
    add("urgency", metavar="URGENCY", help="0 to 31, hold, default or expedite")
    add("-u", "--user", help="all pending jobs of this user: a name, a uid or `all`")
    add("--dag", metavar="NAME", help="all pending jobs of the latest DAG of this name")
    add("--name", help="all pending jobs with this name")
    parser.flag("-v", "--verbose", help="print the urgency that the job had before")


def run(args: Args) -> None:
    selects = (args.user, args.dag, args.name) != (None, None, None)
    if selects == (args.id is not None):
        raise UsageError("give an urgency, and either a job's id or --user, --dag or --name")
    if selects and args.verbose:
        raise UsageError("--verbose goes with a job's id")
    if selects:
        with connect() as instance:
            count = instance.set_urgencies(
                args.urgency, user=args.user, dag=args.dag, name=args.name
            )
        complain(f"set the urgency of {plural(count, 'job')}")
        return
    job_id = read_id(args.id)
    with connect() as instance, about(job_id):
        before = instance.job(job_id).set_urgency(args.urgency)
    if args.verbose:
        complain(f"old urgency: {before}")
