"""Nodes as flux-resource(1) lists them: nodes whose lines would be equal share a line."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

from headrace.cli.console import Args, Parser, UsageError, comma_list
from headrace.cli.display.table import Table, print_rows
from headrace.client.cluster import NodeInfo
from headrace.formats import hostlist, idset
from headrace.formats.sizes import encode_size
from headrace.model.resources.gpus import WHOLE, total
from headrace.model.resources.requirement import node_test, on_nodes, requirement_of
from headrace.model.resources.rset import NodeShare, describe, whole_node
from headrace.views.fields import Field, field_among
from headrace.views.ids import shown, with_ids_shown

SCHEDULER_STATES = ("free", "allocated", "down", "up", "all")

_HEALTH: dict[str, Callable[[NodeInfo], object]] = {
    "avail": lambda node: not (node.drained or node.in_prolog or node.in_epilog),
    "prolog": lambda node: node.in_prolog and not node.drained,
    **dict.fromkeys(("epilog", "housekeeping"), lambda node: node.in_epilog and not node.drained),
    "draining": lambda node: node.drained and node.jobs,
    "drained": lambda node: node.drained and not node.jobs,
    "allocated": lambda node: node.jobs,
    "online": lambda node: node.online,
    "offline": lambda node: not node.online,
}


class Row(NamedTuple):
    state: str
    members: list[tuple[NodeInfo, NodeShare]]

    @property
    def shares(self) -> tuple[NodeShare, ...]:
        return tuple(share for _, share in self.members)


def _of_node(value: Callable[[NodeInfo], Any]) -> Callable[[Row], Any]:
    return lambda row: value(row.members[0][0]) if row.members else None


def _stuck_on(node: NodeInfo) -> str:
    jobs = [node.drain_job] if node.drain_job else [*node.in_prolog, *node.in_epilog]
    return ",".join(map(shown, jobs))


_SUMMED = {
    "nnodes": Field("NNODES", lambda row: len(row.members)),
    "ncores": Field("NCORES", lambda row: sum(len(share.cores) for share in row.shares)),
    "ngpus": Field("NGPUS", lambda row: total(share.ngpus for share in row.shares)),
    "memory": Field("MEMORY", lambda row: encode_size(sum(s.memory for s in row.shares))),
    "ranks": Field("RANKS", lambda row: idset.encode(share.rank for share in row.shares)),
    "nodelist": Field("NODELIST", lambda row: hostlist.encode([s.host for s in row.shares])),
    "rlist": Field("LIST", lambda row: describe(row.shares).summary),
}
_FIELDS = _SUMMED | {
    "state": Field("STATE", lambda row: row.state),
    "statex": Field("STATE", lambda row: row.state.rstrip("*")),
    "status": Field("STATUS", _of_node(lambda node: "online" if node.online else "offline")),
    "up": Field("UP", _of_node(lambda node: "✔" if node.online else "✗")),
    "up.ascii": Field("UP", _of_node(lambda node: "y" if node.online else "n")),
    "queue": Field("QUEUE", _of_node(lambda node: ",".join(node.queues))),
    "properties": Field("PROPERTIES", _of_node(lambda node: ",".join(node.properties))),
    "propertiesx": Field(
        "PROPERTIES",
        _of_node(lambda node: ",".join(p for p in node.properties if p not in node.queues)),
    ),
    "groups": Field("GROUPS", _of_node(lambda node: ",".join(map("=".join, node.groups.items())))),
    "timestamp": Field("TIME", _of_node(lambda node: node.drained_at)),
    "reason": Field("REASON", _of_node(lambda node: with_ids_shown(node.drain_reason or ""))),
    "job": Field("JOB", _of_node(_stuck_on)),
}


def add_node_flags(parser: Parser, states: Iterable[str] = (), table: bool = True) -> None:
    add = parser.add_argument
    if states:
        text = f"show only these states, out of {', '.join(states)}"
        add("-s", "--states", action="append", metavar="STATE,...", help=text)
    text = "show only the nodes of these queues"
    add("-q", "--queue", action="append", metavar="QUEUE,...", help=text)
    add("-i", "--include", metavar="TARGETS", help="show only these hosts or ranks")
    parser.flag("--json", help="print JSON")
    if table:
        add("-o", "--format", help="a format string, with fields such as " + ", ".join(_FIELDS))
        parser.flag("-n", "--no-header", help="print no heading")
        parser.flag("--skip-empty", help="leave out states that no node is in")


def chosen_states(args: Args, known: Iterable[str], default: Iterable[str]) -> list[str]:
    states = comma_list(args.states)
    if unknown := set(states).difference(known):
        raise UsageError(f"there is no state {min(unknown)!r}; known: {', '.join(known)}")
    return states or list(default)


def chosen_nodes(args: Args, nodes: list[NodeInfo]) -> list[NodeInfo]:
    included = node_test(requirement_of(on_nodes(args.include or "all")))
    queues = set(comma_list(args.queue))
    if unknown := queues.difference(*(node.queues for node in nodes)):
        raise UsageError(f"no node belongs to a queue {min(unknown)!r}; see `headrace queue list`")
    nodes = [node for node in nodes if included(node.rank, node.host, ())]
    return [node for node in nodes if not queues or queues.intersection(node.queues)]


def whole_of(node: NodeInfo) -> NodeShare:
    whole = whole_node(node.rank, node.host, node.ncores, node.ngpus, node.memory)
    return _with_gpus(whole, enumerate(gpu["part"] for gpu in node.gpus))


def _with_gpus(share: NodeShare, fractions: Iterable[tuple[int, float]]) -> NodeShare:
    """With so much of each GPU, by id."""
    parts = {gpu: part for gpu, fraction in fractions if (part := round(fraction * WHOLE))}
    shared = tuple((gpu, part) for gpu, part in parts.items() if part < WHOLE)
    return share._replace(gpus=tuple(parts), gpu_shares=shared)


def _parts(share: NodeShare) -> Counter[int]:
    return Counter(dict.fromkeys(share.whole_gpus, WHOLE) | dict(share.gpu_shares))


def in_scheduler_state(state: str, nodes: list[NodeInfo]) -> Row:
    members = []
    for node in nodes:
        share, usable = whole_of(node), node.online and not node.drained
        if state == "free":
            share = share._replace(cores=tuple(node.free_cores), memory=node.free_memory)
            share = _with_gpus(share, enumerate(gpu["free"] for gpu in node.gpus))
        elif state == "allocated":
            cores = tuple(sorted(set(share.cores).difference(node.free_cores)))
            share = share._replace(cores=cores, memory=node.memory - node.free_memory)
            share = _with_gpus(share, enumerate(gpu["part"] - gpu["free"] for gpu in node.gpus))
        wanted = state in ("all", "allocated") or usable == (state != "down")
        if wanted and (share.cores or share.gpus):
            members.append((node, share))
    return Row(state, members)


def in_health_state(state: str, nodes: list[NodeInfo]) -> list[Row]:
    if state == "drain":
        return in_health_state("draining", nodes) + in_health_state("drained", nodes)
    chosen = [node for node in nodes if _HEALTH[state](node)]
    rows = [Row(state + "*" * (not node.online), [(node, whole_of(node))]) for node in chosen]
    return rows or [Row(state, [])]


def union(rows: Iterable[Row]) -> Row:
    """A node that is partly free and partly allocated still counts once."""
    state, members = "", dict[int, tuple[NodeInfo, NodeShare]]()
    for row in rows:
        state = state or row.state
        for node, share in row.members:
            if node.rank in members:
                other = members[node.rank][1]
                parts = (_parts(share) + _parts(other)) & _parts(whole_of(node))
                share = _with_gpus(share, ((gpu, parts[gpu] / WHOLE) for gpu in sorted(parts)))
                share = share._replace(
                    cores=tuple(sorted({*share.cores, *other.cores})),
                    memory=min(node.memory, share.memory + other.memory),
                )
            members[node.rank] = node, share
    return Row(state, [members[rank] for rank in sorted(members)])


def totals_of(row: Row) -> dict[str, Any]:
    names = ("nnodes", "ncores", "ngpus", "ranks", "nodelist")
    memory = sum(share.memory for share in row.shares)
    return {name: _SUMMED[name].value(row) for name in names} | {"memory": memory}


def print_nodes(args: Args, default_format: str, rows: list[Row], skip_empty: bool) -> None:
    table = Table(args.format or default_format, partial(field_among, _FIELDS))
    telling = [_FIELDS[name].value for name in table.names if name not in _SUMMED]
    alike: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        parts = [Row(row.state, [member]) for member in row.members]
        for part in parts or ([] if skip_empty or args.skip_empty else [row]):
            alike.setdefault(tuple(value(part) for value in telling), []).append(part)
    print_rows(table, list(map(union, alike.values())), not args.no_header)


def print_nodes_json(nodes: list[NodeInfo], **others: object) -> None:
    print(json.dumps({"nodes": [asdict(node) for node in nodes], **others}))
