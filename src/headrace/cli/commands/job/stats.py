"""Prints, as JSON, how many jobs there are in each state and with each result."""

import json
from typing import Any

from headrace.cli.console import Args, Parser
from headrace.client.history import Stats
from headrace.client.instance import connect


def configure(parser: Parser) -> None:
    parser.flag("--json", help="print JSON, as is always so")


def run(args: Args) -> None:
    with connect() as instance:
        stats = instance.stats()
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
