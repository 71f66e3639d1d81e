"""Lets suspended jobs go on, as soon as the cores that they had are free.

example:
  headrace job resume ID
"""

from headrace.cli.console import Args, Parser, for_each, warn
from headrace.client.instance import connect
from headrace.client.job import Job


def configure(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the jobs to resume")


def run(args: Args) -> int:
    with connect() as instance:
        return for_each(args.ids, lambda job_id: _resume(instance.job(job_id)))


def _resume(job: Job) -> None:
    job.resume()
    if job.info().activity == "suspended":
        warn(job.why())
