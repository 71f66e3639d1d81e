"""Lists the attributes of the instance."""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect
from headrace.compat.flux.attributes import attributes_of


def configure(parser: Parser) -> None:
    parser.flag("-v", "--values", help="show their values too")


def run(args: Args) -> None:
    with connect() as instance:
        for name, value in sorted(attributes_of(instance, is_around_us=True).items()):
            print(f"{name:<40}{value}" if args.values else name)
