"""Runs a job, shows its output, feeds it standard input, and exits with its exit code.

Ctrl-C twice cancels the job. Ctrl-C then Ctrl-Z leaves it running.
Here --input also takes the ranks of the tasks that are fed, such as 0 or all.

examples:
  headrace run hostname
  headrace run -n4 -l ./solve input.dat
"""

from headrace.cli.console import Args, Parser
from headrace.cli.submitting.dry_run import print_jobspec
from headrace.cli.submitting.flags import add_job_flags
from headrace.cli.submitting.foreground import attend, submit_job
from headrace.cli.submitting.on_end import add_on_end_flag
from headrace.cli.submitting.translate import translate
from headrace.client.instance import connect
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
        job = submit_job(args, instance, submission)
        return attend(args, instance, job, submission, stdin_ranks)
