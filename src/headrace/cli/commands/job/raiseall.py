"""Raises an exception on all your active jobs. Without --force it only counts them.

example:
  headrace job raiseall -f --severity=0 --states=pending obsolete the mesh has changed
"""

from headrace.cli.arguments.all_jobs import act_on_all, add_all_flags
from headrace.cli.console import Args, Parser, comma_list


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("type", metavar="TYPE", help="the exception's type, in one word")
    add("note", nargs="*", metavar="NOTE", help="record this in each eventlog")
    text = "the exception's severity, from 0, which ends a job, to 7 (default)"
    add("-s", "--severity", type=int, default=7, metavar="N", help=text)
    add("-S", "--states", action="append", help="choose the jobs in these states, such as pending")
    add_all_flags(parser)


def run(args: Args) -> int:
    return act_on_all(
        args,
        comma_list(args.states) or ["active"],
        lambda job: job.raise_exception(
            args.type, severity=args.severity, note=" ".join(args.note)
        ),
    )
