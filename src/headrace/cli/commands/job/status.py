"""Waits for jobs to end, and exits with the largest of their exit codes.

A job that did not complete never counts as 0.

example:
  headrace job status ID
"""

import json
from typing import Any

from headrace.cli.console import Args, Parser, about, complain, read_ids
from headrace.client.instance import connect
from headrace.model.job.info import JobInfo, exit_code
from headrace.model.job.outcome import describe_end
from headrace.model.job.states import RESULT_BITS
from headrace.views.ids import shown


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the jobs to wait for")
    text = "use N as the exit code of a job that an exception ended"
    parser.add_argument("-e", "--exception-exit-code", type=int, metavar="N", help=text)
    parser.flag("-j", "--json", help="print each job's result as JSON")
    parser.add_argument("-v", "--verbose", action="count", help="say how each job ended")


def run(args: Args) -> int:
    ids = read_ids(args.ids)
    with connect() as instance:
        for job_id in ids:
            with about(job_id):
                instance.job(job_id).info()
        jobs = instance.wait(ids)
    status = 0
    for job in jobs:
        fatal = job.exception and job.exception.severity == 0
        override = args.exception_exit_code if fatal else None
        status = max(status, exit_code(job) if override is None else override)
        if args.json:
            print(json.dumps(_result(job)))
        if args.verbose:
            complain(f"{shown(job.id)} {describe_end(job.exception, job.waitstatus)}")
    return status


def _result(job: JobInfo) -> dict[str, Any]:
    values = {name: getattr(job, name) for name in ("id", "t_submit", "t_run", "t_cleanup")}
    values |= {"jobid": shown(job.id), "waitstatus": job.waitstatus}
    values["result"] = job.result and RESULT_BITS[job.result]
    values["exception_occurred"] = job.exception is not None
    if job.exception:
        values |= {f"exception_{key}": value for key, value in job.exception._asdict().items()}
    return {name: value for name, value in values.items() if value is not None}
