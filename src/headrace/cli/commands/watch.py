"""Shows the output of jobs until they have all ended, and exits with their largest exit code.

examples:
  headrace watch --active --progress
  headrace watch -l --dag=study --all
"""

from headrace.cli.arguments.selection import add_filter_flags, filter_from
from headrace.cli.console import Args, Parser, UsageError, about, complain, count, read_ids
from headrace.cli.submitting.logs import Logs
from headrace.cli.submitting.waiting import wait_for
from headrace.client.instance import connect, pool_of
from headrace.formats.text import plural


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the jobs to watch")
    parser.flag("-a", "--active", help="watch all your active jobs")
    text = "watch all your jobs, inactive ones too"
    parser.add_argument("-A", "--all", dest="all_states", action="store_true", help=text)
    add_filter_flags(parser, with_all_flags=False)
    parser.add_argument("-c", "--count", type=count, default=0, help="watch at most this many jobs")
    parser.flag("-l", "--label-io", help="put the job's id and the task's rank before each line")
    parser.flag("--progress", help="show a progress bar")
    parser.flag("--jps", help="show jobs per second in the progress bar")
    parser.add_argument("-v", "--verbose", action="count", default=0, help="say how each job ended")
    parser.set_defaults(watch=True, unbuffered=False)


def run(args: Args) -> int:
    wanted = filter_from(args)
    if bool(args.ids) == bool(args.active or any(wanted.values())):
        raise UsageError("give either job ids, or a selection such as --active or --all")
    with connect() as instance:
        ids = list(dict.fromkeys(read_ids(args.ids)))
        for job_id in ids:
            with about(job_id):
                instance.job(job_id).info()
        if not ids:
            ids = sorted(
                job["id"] for job in instance.select([], limit=args.count or None, **wanted)
            )
        if args.verbose:
            complain(f"watching {plural(len(ids), 'job')}")
        return wait_for(args, pool_of(instance).address, dict.fromkeys(ids), Logs())
