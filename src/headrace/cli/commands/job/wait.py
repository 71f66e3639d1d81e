"""Waits for a job that was submitted with --flags=waitable, and takes its result, once.

Exits 0 if it succeeded, 1 if it failed, and 2 if there is no such job left. `job status` waits
for any job, as often as you like.

example:
  headrace job wait --all
"""

from headrace.cli.console import Args, Parser, UsageError, complain, read_id
from headrace.client.instance import connect
from headrace.errors import FormatError
from headrace.model.job.outcome import describe_end
from headrace.views.ids import shown


def configure(parser: Parser) -> None:
    parser.add_argument(
        "id", nargs="?", metavar="ID", help="the job to wait for (default: the next one to end)"
    )
    parser.flag("-a", "--all", help="wait for all waitable jobs")
    parser.flag("-v", "--verbose", help="also report the jobs that succeeded")


def run(args: Args) -> int:
    if args.id and args.all:
        raise UsageError("give a job id or --all, not both")
    try:
        job_id = read_id(args.id) if args.id else None
    except FormatError as error:  # 1 would say that the job has failed
        raise UsageError(str(error)) from None
    status = 0
    with connect() as instance:
        while job := instance.reap(job_id):
            if not (args.id or args.all):
                print(shown(job.id))
            if args.verbose or not job.success:
                complain(f"{shown(job.id)} {describe_end(job.exception, job.waitstatus)}")
            status |= not job.success
            if not args.all:
                return status
    if args.all:
        return status
    if job_id is None:
        raise UsageError("there are no more waitable jobs")
    raise UsageError(
        f"{shown(job_id)} is not waitable, or its result has been taken; "
        "`headrace job status` waits for any job"
    )
