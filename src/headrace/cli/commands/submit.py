"""Queues a job, and prints its id once it is on disk.

examples:
  headrace submit -n4 -t 30m ./solve input.dat
  headrace submit --cc=1-1000 --wait --progress ./simulate --seed={cc}
"""

from headrace.cli.console import Args, Parser
from headrace.cli.submitting.bulk import submit_copies
from headrace.cli.submitting.copies import Planner
from headrace.cli.submitting.flags import add_bulk_flags, add_job_flags
from headrace.cli.submitting.on_end import add_on_end_flag


def configure(parser: Parser) -> None:
    add_job_flags(parser)
    add_bulk_flags(parser)
    add_on_end_flag(parser)


def run(args: Args) -> int:
    return submit_copies(args, Planner())
