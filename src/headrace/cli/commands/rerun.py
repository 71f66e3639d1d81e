"""Submits ended jobs again, with the jobs that failed because of them, and prints the new ids.

Each new job replaces its original in dependencies, as a producer of symbols, and in its DAG.

examples:
  headrace rerun f2oLkTLb
  headrace rerun --failed --dag study
"""

from headrace.cli.console import Args, Parser, UsageError, complain, print_ids, read_ids
from headrace.client.instance import connect, pool_of
from headrace.formats.text import plural
from headrace.protocol import requests


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the ended jobs to submit again")
    parser.flag(
        "--failed", help="rerun all your jobs that failed or timed out and have not been rerun"
    )
    parser.flag("--canceled", help="with --failed, rerun canceled jobs too")
    parser.add_argument(
        "--dag", metavar="NAME", help="with --failed, rerun only the jobs of this DAG"
    )
    parser.flag("-n", "--dry-run", help="print the ids of the jobs that would be rerun")
    parser.flag("--json", help="print the ids as a JSON array")
    parser.flag("--quiet", help="print no ids")


def run(args: Args) -> None:
    if bool(args.ids) == args.failed or (args.ids and (args.dag or args.canceled)):
        raise UsageError("give either job ids, or --failed with perhaps --dag and --canceled")
    ids = read_ids(args.ids) or None
    with connect() as instance:
        reruns = pool_of(instance).call_once(
            requests.Rerun(ids=ids, dag=args.dag, canceled=args.canceled, dry_run=args.dry_run)
        )["reruns"]
    if not args.quiet:
        print_ids([new or original for original, new in reruns], args.json)
    if args.dry_run or not reruns:
        complain(f"would rerun {plural(len(reruns), 'job')}" if reruns else "nothing has failed")
