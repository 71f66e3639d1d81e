"""Counts a DAG's jobs, and explains its root causes apart from the failures that only follow.

example:
  headrace dag status study
"""

import json

from headrace.cli.console import Args, Parser
from headrace.client.instance import connect
from headrace.views.dags import dag_as_json, describe_dag


def configure(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="the name of the DAG")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    with connect() as instance:
        status = instance.dag(args.name).status()
        print(
            json.dumps(dag_as_json(instance, status))
            if args.json
            else describe_dag(instance, status)
        )
