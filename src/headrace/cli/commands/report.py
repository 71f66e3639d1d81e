"""Writes one self-contained HTML page: timeline, utilisation, DAGs and failures.

example:
  headrace report --dag=study -o study.html
"""

from headrace.cli.arguments.when import parse_when
from headrace.cli.console import Args, Parser
from headrace.client.instance import connect
from headrace.views.gather.report import gather
from headrace.views.page.page import render
from headrace.views.page.saving import save


def configure(parser: Parser) -> None:
    text = "write the page to FILE, or with - to standard output"
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help=text)
    parser.add_argument("--dag", metavar="NAME", help="show only your latest DAG of this name")
    parser.add_argument(
        "--since", metavar="WHEN", help="leave out the jobs that ended before this time"
    )


def run(args: Args) -> None:
    since = None if args.since is None else parse_when(args.since)

    def page() -> str:
        with connect() as instance:
            return render(gather(instance, dag=args.dag, since=since))

    save(args.output, page)
