"""Lists partitions and their nodes."""

import time
from argparse import Namespace
from collections.abc import Callable
from typing import NamedTuple

from headrace.client.cluster import NodeInfo
from headrace.client.instance import connect
from headrace.compat.slurm.commands.queries import columns, text
from headrace.compat.slurm.commands.queries.arguments import Parser
from headrace.compat.slurm.commands.queries.columns import Field, Layout
from headrace.compat.slurm.commands.queries.partitions import (
    SHORT_STATES,
    Partition,
    gres_of,
    names_of,
    partitions_of,
    state_of,
    used_cores,
)
from headrace.compat.slurm.jobs import values
from headrace.errors import FormatError
from headrace.formats.sizes import MEBIBYTE

_DEFAULT = "%#P %.5a %.10l %.6D %.6t %N"
_SUMMARY = "%#P %.5a %.10l %.16F %N"
_LONG = "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
_BY_NODE = "%#N %.6D %#P %6t"
_BY_NODE_LONG = "%#N %.6D %#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
_REASONS = "%20E %19H %N"
_TOTALS = "NDAFC"  # the fields that add up a row's nodes; the others set the rows apart


class _Row(NamedTuple):
    partition: Partition
    nodes: list[NodeInfo]


def _of_node(letter: str, name: str, title: str, value: Callable[[NodeInfo], object]) -> Field:
    """A partition has no node while its provider has brought none."""
    return Field(letter, name, title, lambda row: value(row.nodes[0]) if row.nodes else "n/a")


def _node_counts(row: _Row) -> list[int]:
    states = list(map(state_of, row.nodes))
    busy, idle = sum(bool(node.jobs) for node in row.nodes), states.count("idle")
    return [busy, idle, len(states) - busy - idle, len(states)]


def _core_counts(row: _Row) -> str:
    used, total = sum(map(used_cores, row.nodes)), sum(node.ncores for node in row.nodes)
    idle = sum(n.ncores - used_cores(n) for n in row.nodes if n.online and not n.drained)
    return f"{used}/{idle}/{total - used - idle}/{total}"


def _job_size(row: _Row) -> str:
    queue = row.partition.queue
    return f"{queue.min_size.get('nnodes', 1)}-{queue.max_size.get('nnodes', 'infinite')}"


def _gpus_used(node: NodeInfo) -> str:
    return f"gpu:{node.ngpus - len(node.free_gpus) if node.jobs else 0}"


# fmt: off
_FIELDS = [
    Field("P", "Partition", "PARTITION", lambda r: r.partition.name + "*" * r.partition.is_default),
    Field("R", "PartitionName", "PARTITION", lambda r: r.partition.name),
    Field("a", "Available", "AVAIL", lambda r: r.partition.availability[:5]),
    Field("l", "Time", "TIMELIMIT",
          lambda r: text.limit(r.partition.queue.max_duration, none="infinite")),
    Field("L", "DefaultTime", "DEFAULTTIME",
          lambda r: text.limit(r.partition.queue.default_duration, none="n/a")),
    Field("s", "Size", "JOB_SIZE", _job_size),
    Field("r", "Root", "ROOT", lambda r: "no"),
    Field("h", "OverSubscribe", "OVERSUBS", lambda r: "NO"),
    Field("g", "Groups", "GROUPS", lambda r: "all"),
    Field("N", "NodeList", "NODELIST", lambda r: names_of(r.nodes)),
    Field("D", "Nodes", "NODES", lambda r: len(r.nodes)),
    Field("A", "NodeAI", "NODES(A/I)", lambda r: "{}/{}".format(*_node_counts(r))),
    Field("F", "NodeAIOT", "NODES(A/I/O/T)", lambda r: "{}/{}/{}/{}".format(*_node_counts(r))),
    Field("C", "CPUsState", "CPUS(A/I/O/T)", _core_counts),
    _of_node("n", "NodeHost", "HOSTNAMES", lambda n: n.host),
    _of_node("o", "NodeAddr", "NODE_ADDR", lambda n: n.host),
    _of_node("t", "StateCompact", "STATE", lambda n: SHORT_STATES[state_of(n)]),
    _of_node("T", "StateLong", "STATE", state_of),
    _of_node("c", "CPUs", "CPUS", lambda n: n.ncores),
    _of_node("X", "Sockets", "SOCKETS", lambda n: len(n.sockets)),
    _of_node("Y", "Cores", "CORES", lambda n: max(n.sockets, default=0)),
    _of_node("Z", "Threads", "THREADS", lambda n: 1),
    _of_node("z", "SocketCoreThread", "S:C:T",
             lambda n: f"{len(n.sockets)}:{max(n.sockets, default=0)}:1"),
    _of_node("m", "Memory", "MEMORY", lambda n: n.memory // MEBIBYTE),
    _of_node("e", "FreeMem", "FREE_MEM", lambda n: n.free_memory // MEBIBYTE),
    _of_node("", "AllocMem", "ALLOCMEM", lambda n: (n.memory - n.free_memory) // MEBIBYTE),
    _of_node("d", "Disk", "TMP_DISK", lambda n: 0),
    _of_node("w", "Weight", "WEIGHT", lambda n: 1),
    _of_node("G", "Gres", "GRES", gres_of),
    _of_node("", "GresUsed", "GRES_USED", _gpus_used),
    _of_node("f", "Features", "AVAIL_FEATURES", lambda n: ",".join(n.properties) or "(null)"),
    _of_node("b", "Features_act", "ACTIVE_FEATURES", lambda n: ",".join(n.properties) or "(null)"),
    _of_node("E", "Reason", "REASON", lambda n: n.drain_reason or "none"),
    _of_node("H", "TimeStamp", "TIMESTAMP", lambda n: text.date(n.drained_at)),
]
# fmt: on


def main(arguments: list[str]) -> int:
    options = _parser().read(arguments)
    if options.Format:
        layout = columns.by_names(_FIELDS, options.Format)
    else:
        layout = columns.by_letters(_FIELDS, options.format or _usual(options))
    with connect() as instance:
        while True:
            rows = _rows(partitions_of(instance), layout, options)
            columns.sort(_FIELDS, rows, options.sort or "N" * options.Node)
            if (options.long or options.iterate) and not options.noheader:
                print(time.strftime("%a %b %d %H:%M:%S %Y"))
            layout.show(rows, not options.noheader)
            if not options.iterate:
                return 0
            print(flush=True)
            time.sleep(options.iterate)


def _usual(options: Namespace) -> str:
    if options.list_reasons or options.summarize:
        return _REASONS if options.list_reasons else _SUMMARY
    if options.Node:
        return _BY_NODE_LONG if options.long else _BY_NODE
    return _LONG if options.long else _DEFAULT


def _rows(partitions: list[Partition], layout: Layout, options: Namespace) -> list[_Row]:
    states = _states(options.states or (["down", "drain"] if options.list_reasons else ["all"]))
    apart = [c.field for c in layout.columns if c.field.letter not in set(_TOTALS)]
    rows: dict[object, _Row] = {}
    for partition in partitions:
        if options.partition and partition.name not in options.partition:
            continue
        nodes = [
            node
            for node in partition.nodes
            if state_of(node) in states
            and (not options.nodes or node.host in options.nodes)
            and not (options.dead if node.online else options.responding)
        ]
        shows_empty = not (options.Node or options.list_reasons)
        for some in [[node] for node in nodes] or [[]] * shows_empty:
            key = [field.value(_Row(partition, some)) for field in apart]
            key += [partition.name, some[0].rank] if options.Node else []
            held = rows.setdefault(tuple(key), _Row(partition, [])).nodes
            held += (node for node in some if all(node is not other for other in held))
    return list(rows.values())


def _states(names: list[str]) -> set[str]:
    known = {word: {state} for state, short in SHORT_STATES.items() for word in (state, short)}
    known |= {"all": set(SHORT_STATES), "drain": {"drained", "draining"}}
    known |= {word: {"allocated", "mixed"} for word in ("alloc", "allocated")}
    if unknown := {name.lower() for name in names} - known.keys():
        raise FormatError(f"Invalid node state: {min(unknown)}; known: {', '.join(SHORT_STATES)}")
    return {state for name in names for state in known[name.lower()]}


def _parser() -> Parser:
    parser = Parser("sinfo", __doc__)
    parser.names("-p --partition", "only these partitions", "PARTITION")
    parser.names("-t --states", "only nodes in these states")
    parser.hosts("-n --nodes")
    parser.value("-o --format", "such as '%%P %%.6D %%G'", "FORMAT")
    parser.value("-O --Format", "such as Partition,Nodes:6")
    parser.value("-S --sort", "letters of the format; - reverses one", "SORT")
    parser.value("-i --iterate", "again after so many seconds", type=values.count)
    parser.flag("-h --noheader", "leave out the titles")
    parser.flag("-l --long", "more fields")
    parser.flag("-N --Node", "a row for each node and partition")
    parser.flag("-s --summarize", "a row for each partition")
    parser.flag("-R --list-reasons", "why nodes are drained")
    parser.flag("-d --dead", "only nodes that do not answer")
    parser.flag("-r --responding", "only nodes that answer")
    parser.flag("-e --exact --noconvert", "the same, since unlike nodes never share a row")
    parser.flag("-a --all --hide", "the same, since no partition is hidden")
    return parser
