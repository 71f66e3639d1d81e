"""Asks for more nodes, slots or pools for a running job. The request queues at its priority.

examples:
  headrace job grow --wait self 2
  headrace job grow --wait --resource storage=100 --for 5m self
  headrace job grow --shape='slot/[core;gpu]' --same-nodes ID 1
"""

from headrace.cli.console import Args, Parser, UsageError, about, read_id, read_pools
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id, or `self` inside a job")
    text = "how many to add: nodes if the job was sized with -N, or else slots"
    parser.add_argument("count", type=int, nargs="?", metavar="N", help=text)
    text = "add N times this shape, or else one, instead of more of what the job has"
    parser.add_argument("--shape", help=text)
    parser.flag("--same-nodes", help="grow only on the nodes that the job already has")
    text = "add units of a pool; may be repeated"
    parser.add_argument("--resource", action="append", metavar="NAME=N", help=text)
    text = "give it all back this long after it came"
    parser.add_argument("--for", dest="duration", metavar="DURATION", help=text)
    text = "withdraw the request if it has waited this long"
    parser.add_argument("--timeout", metavar="DURATION", help=text)
    parser.flag("--cancel", help="withdraw the request that waits")
    parser.flag("--wait", help="return once the job has grown")


def run(args: Args) -> None:
    pools, count = read_pools(args.resource), args.count
    if count is None and args.shape:
        count = 1
    asks = count is not None or pools
    if args.cancel and any((asks, args.duration, args.timeout, args.same_nodes, args.wait)):
        raise UsageError("--cancel takes only the job's id")
    if not (asks or args.cancel):
        raise UsageError("give a count, --shape, --resource or --cancel")
    job_id = read_id(args.id)
    with connect() as instance, about(job_id):
        if args.cancel:
            instance.job(job_id).cancel_growth()
            return
        instance.job(job_id).grow(
            count,
            shape=args.shape,
            same_nodes=args.same_nodes,
            resources=pools,
            duration=args.duration,
            give_up_after=args.timeout,
            wait=args.wait,
        )
