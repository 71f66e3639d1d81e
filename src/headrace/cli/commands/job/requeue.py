"""Sends a running job SIGTERM to checkpoint, and queues it again at no retry's cost.

example, to move a job off a node:
  headrace resource drain 3 && headrace job requeue ID
"""

from headrace.cli.console import Args, Parser, about, read_id
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id, or `self` inside a job")
    parser.add_argument("-m", "--message", default="", help="record this note in the eventlog")


def run(args: Args) -> None:
    job_id = read_id(args.id)
    with connect() as instance, about(job_id):
        instance.job(job_id).requeue(args.message)
