"""Cancels jobs. A running job gets SIGTERM, and SIGKILL five seconds later.

examples:
  headrace cancel f2oLkTLb
  headrace cancel --states=pending -m 'wrong input'
"""

from headrace.cli.console import Args, Parser, UsageError, comma_list, complain, for_each
from headrace.client.instance import connect
from headrace.formats.text import plural


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the jobs to cancel")
    parser.flag("--all", help="cancel all your active jobs")
    parser.add_argument(
        "-u", "--user", help="cancel the jobs of this user, or with `all` of every user"
    )
    parser.add_argument(
        "-S", "--states", action="append", help="cancel the jobs in these states, such as pending"
    )
    text = "record this reason in each job's eventlog"
    parser.add_argument("-m", "--message", default="", metavar="NOTE", help=text)
    parser.flag("-n", "--dry-run", help="only say how many would be canceled")
    parser.flag("-q", "--quiet", help="say nothing unless there is an error")


def run(args: Args) -> int:
    if bool(args.ids) == bool(args.all or args.user or args.states):
        raise UsageError("give either job ids, or a selection with --all, --user or --states")
    with connect() as instance:
        if args.ids and not args.dry_run:
            return for_each(args.ids, lambda job_id: instance.job(job_id).cancel(args.message))
        status, active = 0, []
        if args.ids:
            status = for_each(args.ids, lambda i: active.append(not instance.job(i).info().result))
            count = sum(active)
        else:
            count = instance.cancel_all(
                states=comma_list(args.states) or ["active"],
                user=args.user,
                note=args.message,
                dry_run=args.dry_run,
            )
    if args.dry_run or not args.quiet:
        complain(f"{'would cancel' if args.dry_run else 'canceled'} {plural(count, 'job')}")
    return status
