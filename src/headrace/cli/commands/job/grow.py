"""Asks for more nodes or slots for a running job. The request queues at the job's priority.

examples:
  headrace job grow --wait self 2
  headrace job grow --shape='slot/[core;gpu]' --same-nodes ID 1
"""

from headrace.cli.console import Args, Parser, about, read_id
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id, or `self` inside a job")
    text = "how many to add: nodes if the job was sized with -N, or else slots"
    parser.add_argument("count", type=int, metavar="N", help=text)
    parser.add_argument(
        "--shape", help="add N times this shape, instead of more of what the job has"
    )
    parser.flag("--same-nodes", help="grow only on the nodes that the job already has")
    parser.flag("--wait", help="return once the job has grown")


def run(args: Args) -> None:
    job_id = read_id(args.id)
    with connect() as instance, about(job_id):
        job = instance.job(job_id)
        job.grow(args.count, shape=args.shape, same_nodes=args.same_nodes, wait=args.wait)
