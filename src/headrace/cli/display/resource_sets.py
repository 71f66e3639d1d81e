"""The nodes of an instance as R."""

from collections.abc import Iterable

from headrace.cli.display.nodes import in_scheduler_state, union
from headrace.client.cluster import NodeInfo
from headrace.formats import idset
from headrace.model.resources.rset import ResourceSet


def resources_in(states: Iterable[str], nodes: list[NodeInfo]) -> ResourceSet:
    row = union(in_scheduler_state(state, nodes) for state in states)
    ranks: dict[str, list[int]] = {}
    for node, _ in row.members:
        for name in node.properties:
            ranks.setdefault(name, []).append(node.rank)
    return ResourceSet(row.shares, properties={name: idset.encode(ranks[name]) for name in ranks})
