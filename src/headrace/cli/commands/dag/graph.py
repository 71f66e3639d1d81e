"""Draws a DAG's jobs and symbols. In a DAG of more than 40 jobs, like jobs are drawn as one.

example:
  headrace dag graph --format=dot study | dot -Tsvg > study.svg
"""

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the name of the DAG")
    text = "the language of the drawing (default: mermaid)"
    parser.add_argument("-f", "--format", choices=("mermaid", "dot"), default="mermaid", help=text)
    for name in ("mermaid", "dot"):
        text = f"the same as --format={name}"
        parser.add_argument(f"--{name}", dest="format", action="store_const", const=name, help=text)


def run(args: Args) -> None:
    with connect() as instance:
        print(instance.dag(args.name).graph(args.format), end="")
