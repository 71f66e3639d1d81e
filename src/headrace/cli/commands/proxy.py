"""Runs COMMAND or a shell in the instance of a batch or alloc job, on whichever node that is.

After the job has ended, commands that only read still work. ID/ID names a job within a job.

example:
  headrace proxy ID headrace jobs -a
"""

import contextlib
import os

from headrace.cli.console import Args, Parser, about, read_id
from headrace.cli.interactive.initial_program import run_initial_program
from headrace.client.link.address import Address
from headrace.client.link.pool import ConnectionPool
from headrace.client.nesting.reaching import find_nest, reach
from headrace.protocol import requests
from headrace.system.variables import PARENTS_VARIABLE, pointed_at


def configure(parser: Parser) -> None:
    parser.add_argument(
        "target", metavar="ID", help="a job's id, a path of ids such as ID/ID, or a URI"
    )
    parser.take_command()


def run(args: Args) -> int:
    environment, is_uri = dict(os.environ), "://" in args.target
    address = Address(args.target) if is_uri else Address()
    with contextlib.ExitStack() as stack:
        for text in () if is_uri else args.target.removeprefix("jobid:").split("/"):
            job_id, pool = read_id(text), ConnectionPool(address)
            stack.callback(pool.close)
            above = address.uri or pool.call(requests.Describe())["uri"]
            environment[PARENTS_VARIABLE] = (
                f"{above} {environment.get(PARENTS_VARIABLE, '')}".strip()
            )
            environment["FLUX_ENCLOSING_ID"] = text
            with about(job_id):
                address = stack.enter_context(reach(find_nest(pool, job_id, wait=True)))
        environment = pointed_at(address.uri, environment)
        environment.pop("FLUX_JOB_ID", None)
        if not address.uri:
            environment["HEADRACE_STATE"] = address.state_dir().path
        return run_initial_program(args.command, environment)
