"""Starts an instance over the resources that it is given, with a shell or COMMAND in it.

examples:
  headrace alloc -N2 -t 1h
  headrace alloc --bg -N2     # prints the id, for `headrace proxy`
"""

import os

from headrace.cli.console import Args, Parser, UsageError, print_ids
from headrace.cli.interactive.terminal import window_size
from headrace.cli.submitting.dry_run import print_jobspec
from headrace.cli.submitting.foreground import attend, submit_job
from headrace.cli.submitting.nests import add_nest_flags, nest_submission
from headrace.cli.submitting.on_end import add_on_end_flag
from headrace.client.instance import connect, pool_of
from headrace.client.nesting.reaching import find_nest
from headrace.errors import HeadraceError


def configure(parser: Parser) -> None:
    add_nest_flags(parser)
    add_on_end_flag(parser)
    parser.flag("--bg", help="run no program; print the id once the instance takes jobs")


def run(args: Args) -> int:
    if args.bg and args.command:
        raise UsageError("--bg runs no command; use `headrace batch`")
    args.job_name = args.job_name or (None if args.command else "alloc")
    args.command = args.command or [os.environ.get("SHELL") or "/bin/sh"]
    if os.isatty(0) and os.isatty(1) and not (args.bg or args.input or args.output):
        args.setopt = [f"pty={list(window_size())}", *(args.setopt or ())]
    submission = nest_submission(args, waits=False)
    if args.dry_run:
        print_jobspec(submission.parts)
        return 0
    with connect() as instance:
        job = submit_job(args, instance, submission)
        if not args.bg:
            return attend(args, instance, job, submission, stdin_ranks="0")
        nest = find_nest(pool_of(instance), job.id, wait=True)
        if not (nest and nest["active"]):
            raise HeadraceError(job.why())
    if not args.quiet:
        print_ids([job.id], as_json=False)
    return 0
