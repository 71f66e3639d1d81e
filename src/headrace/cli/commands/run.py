"""Runs a job, shows its output, feeds it standard input, and exits with its exit code.

Ctrl-C twice cancels the job. Ctrl-C then Ctrl-Z leaves it running.

examples:
  headrace run hostname
  headrace run -n4 -l ./solve input.dat
"""

import sys

from headrace.cli.attachment import Attachment
from headrace.cli.console import Args, Parser, shown, warn
from headrace.cli.submitting.bulk import print_jobspec
from headrace.cli.submitting.flags import add_job_flags
from headrace.cli.submitting.on_end import add_on_end_flag, submit_follow_up
from headrace.cli.submitting.translate import translate
from headrace.client.instance import connect, pool_of
from headrace.client.submission import submit_one
from headrace.formats import idset


def configure(parser: Parser) -> None:
    add_job_flags(parser)
    add_on_end_flag(parser)


def run(args: Args) -> int:
    stdin_ranks = None
    if args.input == "all":
        args.input = None
    elif args.input and idset.resembles(args.input):
        idset.parse_ranges(args.input)
        stdin_ranks, args.input = args.input, None
    submission = translate(args)
    if args.dry_run:
        print_jobspec(submission.parts)
        return 0
    with connect() as instance:
        job_id = submit_one(pool_of(instance), submission, warn)
        if args.on_end:
            submit_follow_up(pool_of(instance).address, args.on_end, submission, [job_id])
        if args.verbose:
            print(f"jobid: {shown(job_id)}", file=sys.stderr)
        return Attachment(
            instance=instance,
            job=instance.job(job_id),
            label=args.label_io,
            unbuffered=args.unbuffered,
            feeds_input=args.input is None,
            stdin_ranks=stdin_ranks,
            show_events=args.verbose > 1,
            show_exec=args.verbose > 2,
            until=args.wait_event,
            owns_job=True,
        ).run()
