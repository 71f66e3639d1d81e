"""Which node each task runs on, as PMI_process_mapping tells it to MPI (RFC 13)."""

from collections.abc import Sequence
from itertools import groupby

from headrace.model.resources.layout import TaskGroup

MAX_VALUE_BYTES = 1024


def process_mapping(layout: Sequence[Sequence[TaskGroup]]) -> str:
    """Empty, which means unknown, if it is too long for a value."""
    placed = ((r, node) for node, groups in enumerate(layout) for g in groups for r in g.ranks)
    blocks: list[list[int]] = []  # the first node, how many nodes, and the tasks on each
    for node, run in groupby(node for _, node in sorted(placed)):
        tasks = sum(1 for _ in run)
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, tasks):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, tasks])
    text = "(vector,{})".format(",".join("({},{},{})".format(*block) for block in blocks))
    return text if len(text) < MAX_VALUE_BYTES else ""
