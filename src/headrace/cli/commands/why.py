"""Says in one sentence what a job waits for, or why it failed.

With --failed it groups your failed jobs by their cause, and says what to do about each.

examples:
  headrace why ID
  headrace why --failed --dag=study
  headrace rerun $(headrace why --failed --cause=f2oLkTLb)
"""

import json
import shlex

from headrace.cli.arguments.selection import past_time
from headrace.cli.console import Args, Parser, UsageError, for_each, print_ids, read_id
from headrace.client.failures import FailureCause
from headrace.client.instance import connect, pool_of
from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.formats.text import plural, printable
from headrace.protocol import requests
from headrace.views.failures import describe_command, failures_as_json, failures_as_lines
from headrace.views.ids import shown, with_ids_shown


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="the jobs to explain")
    parser.flag("--failed", help="explain all your failed jobs that have not been rerun, by cause")
    add("--dag", metavar="NAME", help="with --failed, only those of this DAG")
    add("--since", metavar="WHEN", help="with --failed, only those that ended since then, as -12h")
    text = "with --failed, print just the ids of the jobs with the Nth cause, or with this job's"
    add("--cause", metavar="N|ID", help=text)
    parser.flag(
        "--json", help="print JSON, with separate keys for the root cause, stderr and the estimate"
    )


def run(args: Args) -> int:
    if bool(args.ids) == args.failed:
        raise UsageError("give either the ids of jobs, or --failed")
    if args.failed:
        return _explain_failures(args)
    if (args.dag, args.since, args.cause) != (None, None, None):
        raise UsageError("--dag, --since and --cause go with --failed")

    def say(job_id: JobID) -> None:
        facts, job = pool_of(instance).call(requests.Why(id=job_id)), instance.job(job_id).info()
        facts["why"] = with_ids_shown(facts["why"])
        if args.json:
            root_cause = facts["root_cause"] and shown(facts["root_cause"])
            more = {"root_cause": root_cause, "command": job.command, "cc": job.cc}
            print(json.dumps({"id": job_id, "jobid": shown(job_id), **facts, **more}))
        else:
            command = f"; it is {describe_command(job)}" if job.command else ""
            print(facts["why"] + printable(command))

    with connect() as instance:
        return for_each(args.ids, say)


def _explain_failures(args: Args) -> int:
    since = past_time(args.since)
    with connect() as instance:
        causes = instance.failures(dag=args.dag, since=since)
    given = {"dag": args.dag, "since": args.since}
    flags = (f"--{flag}={value}" for flag, value in given.items() if value is not None)
    asked = shlex.join(["headrace", "why", "--failed", *flags])
    if args.cause is not None:
        print_ids(list(_chosen(causes, args.cause).jobs), args.json)
    elif args.json:
        print(json.dumps(failures_as_json(causes, asked)))
    else:
        print(*map(printable, failures_as_lines(causes, asked)), sep="\n")
    return 0


def _chosen(causes: list[FailureCause], text: str) -> FailureCause:
    if text.isdecimal():
        numbered = {str(number): cause for number, cause in enumerate(causes, 1)}
        if text in numbered:
            return numbered[text]
        raise RefusedError(f"--cause={text}: the failures have {plural(len(causes), 'cause')}")
    job_id = read_id(text)
    for cause in causes:
        if job_id in cause.jobs:
            return cause
    raise RefusedError(f"--cause={text}: it is not among the failures; it may have been rerun")
