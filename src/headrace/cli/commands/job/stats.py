"""Prints, as JSON, how many jobs there are in each state and with each result.

example:
  headrace job stats --prometheus > headrace.tmp && mv headrace.tmp textfiles/headrace.prom
"""

import json
from typing import Any

from headrace.cli.console import Args, Parser
from headrace.cli.display.prometheus import metric_lines
from headrace.client.history import Stats
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print JSON, which is the default")
    text = "print metrics for Prometheus, including the cores and GPUs in use"
    forms.add_argument("--prometheus", action="store_true", help=text)


def run(args: Args) -> None:
    with connect() as instance:
        stats = instance.stats()
    if args.prometheus:
        print("\n".join(metric_lines(stats)))
        return
    queues = [{"name": name, **_counts(queue)} for name, queue in sorted(stats.queues.items())]
    print(json.dumps(_counts(stats) | {"queues": queues}))


def _counts(stats: Stats) -> dict[str, Any]:
    return {
        "job_states": stats.states | {"total": sum(stats.states.values())},
        "successful": stats.completed,
        "failed": stats.failed,
        "canceled": stats.canceled,
        "timeout": stats.timeout,
        "inactive_purged": stats.purged,
    }
