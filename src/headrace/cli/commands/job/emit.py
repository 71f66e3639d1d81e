"""Delivers a symbol before the surrounding job ends, and sends the message of that name.

The job need not have declared the symbol with --makes.

example:
  headrace submit --makes=server sh -c './serve & ./wait-until-up; headrace job emit server; wait'
"""

from headrace.cli.console import Args, Parser, UsageError, about, read_id
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    text = "the symbol, after the job's id if it is not the surrounding job"
    parser.add_argument("words", nargs="+", metavar="[ID] SYMBOL", help=text)


def run(args: Args) -> None:
    if len(args.words) > 2:
        raise UsageError("give one symbol, after the job's id if this is outside the job")
    job_id = read_id(args.words[0] if len(args.words) == 2 else "self")
    with connect() as instance, about(job_id):
        instance.job(job_id).emit(args.words[-1])
