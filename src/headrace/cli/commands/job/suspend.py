"""Stops all processes of running jobs, until `job resume`.

Their cores serve others meanwhile, and their time limits pause. They keep their memory and GPUs.

example:
  headrace job suspend ID
"""

from headrace.cli.console import Args, Parser, for_each
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the jobs to suspend")
    parser.add_argument("-m", "--message", default="", help="record this note in the eventlog")


def run(args: Args) -> int:
    with connect() as instance:
        return for_each(args.ids, lambda job_id: instance.job(job_id).suspend(args.message))
