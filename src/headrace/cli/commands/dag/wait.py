"""Closes a DAG and waits for its jobs. If one failed or was canceled, says why and exits 1.

example:
  headrace dag wait study
"""

import json
import sys

from headrace.cli.console import Args, Parser
from headrace.client.dags import Dag, close_to_wait
from headrace.client.instance import connect
from headrace.formats import duration
from headrace.formats.text import printable
from headrace.views.dags import dag_as_json, describe_dag


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the name of the DAG")
    parser.add_argument("-t", "--timeout", metavar="DURATION", help="give up after this long")
    parser.flag("--progress", help="show the progress bar even off a terminal")
    parser.flag("-q", "--quiet", help="show no progress bar and no summary")
    parser.flag("--json", help="print the final status as JSON")


def run(args: Args) -> int:
    timeout = duration.parse(args.timeout) if args.timeout else None
    with connect() as instance:
        dag = instance.dag(args.name)
        try:
            if args.progress or (sys.stderr.isatty() and not args.quiet):
                _show_progress(dag, timeout)
            status = dag.wait(timeout)
        except TimeoutError:
            raise TimeoutError(f"timed out after {args.timeout}: the DAG has active jobs") from None
        if args.json:
            print(json.dumps(dag_as_json(instance, status)))
        elif not (status.success or args.quiet):
            print(describe_dag(instance, status), file=sys.stderr)
    return not status.success


def _show_progress(dag: Dag, timeout: float | None) -> None:
    from headrace.cli.display.progress import ProgressBar

    close_to_wait(dag)
    first = dag.status()
    with ProgressBar(printable(first.name), first.total) as bar:
        for status in dag.progress(timeout):
            bar.set_total(status.total)  # its jobs may add to it
            bar.show(status.ended, status.failed + status.canceled + status.knock_on)
