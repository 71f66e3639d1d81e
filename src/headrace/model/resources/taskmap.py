"""Which node each task runs on, and how PMI_process_mapping tells it to MPI (RFC 13)."""

from collections.abc import Sequence

from headrace.formats import taskmap
from headrace.model.resources.layout import TaskGroup

MAX_VALUE_BYTES = 1024


def node_of_each_task(layout: Sequence[Sequence[TaskGroup]]) -> list[int]:
    placed = ((r, node) for node, groups in enumerate(layout) for g in groups for r in g.ranks)
    return [node for _, node in sorted(placed)]


def process_mapping(layout: Sequence[Sequence[TaskGroup]]) -> str:
    """Empty, which means unknown, if it is too long for a value."""
    text = taskmap.encode_pmi(node_of_each_task(layout))
    return text if len(text) < MAX_VALUE_BYTES else ""
