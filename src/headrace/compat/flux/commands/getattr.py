"""Prints one attribute of the instance. `flux lsattr` lists them.

example:
  flux getattr size
"""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect
from headrace.compat.flux.attributes import attributes_of
from headrace.errors import RefusedError


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the attribute")


def run(args: Args) -> None:
    with connect() as instance:
        values = attributes_of(instance, is_around_us=True)
    if args.name not in values:
        known = ", ".join(sorted(values))
        raise RefusedError(f"this instance has no attribute {args.name!r}; it has {known}")
    print(values[args.name])
