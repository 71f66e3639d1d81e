"""Gives back some of a running job's nodes, slots or pools, but never the place of task 0.

examples:
  headrace job shrink --wait ID 2
  headrace job shrink --ranks=3-4 ID
  headrace job shrink self --resource storage=100
  headrace job shrink self --confirm
"""

from headrace.cli.console import Args, Parser, UsageError, about, read_id, read_pools
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id, or `self` inside a job")
    text = "how many nodes or slots to give back, the latest first"
    parser.add_argument("count", type=int, nargs="?", metavar="N", help=text)
    parser.add_argument(
        "--ranks", metavar="IDSET", help="give back all that the job has on these nodes"
    )
    text = "give back units of a pool; may be repeated"
    parser.add_argument("--resource", action="append", metavar="NAME=N", help=text)
    parser.flag(
        "--confirm", help="confirm that the program no longer uses what a pending shrink takes"
    )
    parser.flag("--wait", help="return once the resources are free")


def run(args: Args) -> None:
    pools = read_pools(args.resource)
    if [args.count is not None, args.ranks is not None, bool(pools), args.confirm].count(True) != 1:
        raise UsageError("give one of a count, --ranks, --resource and --confirm")
    job_id = read_id(args.id)
    with connect() as instance, about(job_id):
        if args.confirm:
            instance.job(job_id).confirm_shrink()
        else:
            instance.job(job_id).shrink(
                args.count, ranks=args.ranks, resources=pools, wait=args.wait
            )
