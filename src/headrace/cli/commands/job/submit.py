"""Queues a jobspec file, in YAML or JSON, and prints the job's id.

A version 2 file with several tasks becomes a DAG with a job for each, whole or not at all.
A jobspec that names no directory or no environment gets those of this command.

example:
  headrace job submit --dry-run flow.yaml
"""

from headrace.cli.console import Args, Parser, comma_list, print_ids, warn
from headrace.cli.submitting.dry_run import print_jobspec
from headrace.cli.submitting.on_end import add_on_end_flag, submit_follow_up
from headrace.client.instance import connect, pool_of
from headrace.client.jobspec.files import read_jobs
from headrace.client.jobspec.jobspec import parts_of
from headrace.client.jobspec.paths import PathCheck
from headrace.client.submission import Submission, submit_all
from headrace.model.job.urgency import parse_flags, parse_urgency


def configure(parser: Parser) -> None:
    text = "the jobspec file (default: standard input)"
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help=text)
    text = "0 to 31, or hold (0), default (16) or expedite (31)"
    parser.add_argument("-u", "--urgency", default="default", help=text)
    text = "with `waitable`, the job's result is kept for `job wait`"
    parser.add_argument("-f", "--flags", action="append", help=text)
    add_on_end_flag(parser)
    parser.flag("--dry-run", help="check the file and print it as JSON; needs no instance")


def run(args: Args) -> None:
    (jobspecs, dag), urgency = read_jobs(args.file), parse_urgency(args.urgency)
    parse_flags(flags := comma_list(args.flags))
    if args.dry_run:
        for jobspec in jobspecs:
            print_jobspec(parts_of(jobspec))
        return
    submissions = [Submission(parts_of(jobspec), urgency, tuple(flags)) for jobspec in jobspecs]
    check = PathCheck(warn)
    for submission in submissions:
        check.see(submission.parts)
    with connect() as instance:
        pool = pool_of(instance)
        with pool.borrow() as connection:
            ids = [
                job_id for batch in submit_all(connection, submissions, warn) for job_id in batch
            ]
        print_ids(ids, as_json=False)
        if args.on_end:
            submit_follow_up(pool.address, args.on_end, submissions[0], ids)
        if dag:
            instance.dag(dag).close()
