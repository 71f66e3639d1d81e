"""Lists queues with their state, time limits, and the sizes that a job may have in them.

example:
  headrace queue list -o '{queue} {limits.timelimit!F} {resources.free.ncores}'
"""

import json
import math
import os
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from headrace.cli.commands.queue.shared import scheduling_of
from headrace.cli.console import Args, Parser, comma_list
from headrace.cli.display.nodes import SCHEDULER_STATES, in_scheduler_state, totals_of
from headrace.cli.display.table import Table, print_rows
from headrace.client.cluster import NodeInfo, QueueInfo
from headrace.client.instance import connect
from headrace.errors import FormatError
from headrace.views.fields import Field, field_among

_FORMAT = (
    "?+:{queuem:<8} ?+:{parent:<6} {enabled:>2} {started:>2} {defaults.timelimit!F:>8} "
    "{limits.timelimit!F:>8} {limits.range.effective.nnodes:>10} "
    "{limits.range.effective.ncores:>10} {limits.range.effective.ngpus:>10}"
)


class _Row(NamedTuple):
    queue: QueueInfo
    nodes: list[NodeInfo]

    def have(self, state: str, kind: str) -> int:
        return int(totals_of(in_scheduler_state(state, self.nodes))[kind])

    def least(self, kind: str) -> int:
        return self.queue.min_size.get(kind, 0)

    def most(self, kind: str) -> float:
        return self.queue.max_size.get(kind, math.inf)

    def range(self, kind: str, effective: bool = False) -> str:
        most = min(self.most(kind), self.have("all", kind)) if effective else self.most(kind)
        return f"{self.least(kind)}-{most}"

    def mark(self, marks: str) -> str:
        return marks[2 if self.queue.started and self.queue.blocked else self.queue.started]


_FIELDS = {
    "queue": Field("QUEUE", lambda row: row.queue.name),
    "queuem": Field(
        "QUEUE", lambda row: row.queue.name and row.queue.name + "*" * row.queue.default
    ),
    "parent": Field("PARENT", lambda row: row.queue.parent),
    "submission": Field("SUBMIT", lambda row: "enabled" if row.queue.enabled else "disabled"),
    "scheduling": Field("SCHED", lambda row: scheduling_of(row.queue)),
    "enabled": Field("EN", lambda row: "✗✔"[row.queue.enabled]),
    "enabled.ascii": Field("EN", lambda row: "ny"[row.queue.enabled]),
    "started": Field("ST", lambda row: row.mark("✗✔⏸")),
    "started.ascii": Field("ST", lambda row: row.mark("nyp")),
    "defaults.timelimit": Field("TDEFAULT", lambda row: row.queue.default_duration or math.inf),
    "limits.timelimit": Field("TLIMIT", lambda row: row.queue.max_duration or math.inf),
}
for _kind in ("nnodes", "ncores", "ngpus"):
    _noun = _kind[1:].upper()
    _FIELDS |= {
        f"limits.min.{_kind}": Field(f"MIN{_noun}", partial(_Row.least, kind=_kind)),
        f"limits.max.{_kind}": Field(f"MAX{_noun}", partial(_Row.most, kind=_kind)),
        f"limits.range.{_kind}": Field(_kind.upper(), partial(_Row.range, kind=_kind)),
        f"limits.range.effective.{_kind}": Field(
            _kind.upper(), partial(_Row.range, kind=_kind, effective=True)
        ),
    } | {
        f"resources.{state}.{_kind}": Field(
            f"{state.upper()}-{_noun}", partial(_Row.have, state=state, kind=_kind)
        )
        for state in SCHEDULER_STATES
    }


def configure(parser: Parser) -> None:
    parser.add_argument(
        "-q", "--queue", action="append", metavar="QUEUE,...", help="list only these queues"
    )
    parser.add_argument("-o", "--format", help="a format string, with the fields of flux-queue(1)")
    parser.flag("-n", "--no-header", help="print no heading")
    parser.flag("--json", help="print JSON")


def run(args: Args) -> None:
    text = args.format or os.environ.get("FLUX_QUEUE_LIST_FORMAT_DEFAULT") or "default"
    if text == "help":
        print("formats:", f"  default    {_FORMAT}", sep="\n")
        print("fields:", *_FIELDS)
        return
    if "{" not in text and text != "default":
        raise FormatError(f"there is no format {text!r}; `-o help` lists the fields for your own")
    table = Table(_FORMAT if text == "default" else text, partial(field_among, _FIELDS))
    with connect() as instance:
        queues, nodes = instance.queues(*comma_list(args.queue)), instance.nodes()
    if args.json:
        print(json.dumps({"queues": list(map(asdict, queues))}))
        return
    rows = [
        _Row(queue, [n for n in nodes if (queue.parent or queue.name) in ("", *n.queues)])
        for queue in queues
    ]
    print_rows(table, rows, not args.no_header)
