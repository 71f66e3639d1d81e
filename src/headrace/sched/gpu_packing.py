"""Finds room for shares of GPUs. Each goes to the fullest that holds it, so others stay whole."""

from collections.abc import Iterator

from headrace.model.resources.amount import GPUS, covering
from headrace.model.resources.gpus import WHOLE, ShareRequest
from headrace.sched.free import FreeResources


def nodes_for(free: FreeResources, share: ShareRequest) -> list[int]:
    """Sets of nodes that may have room: by the tightest open GPU, and last with a whole one."""
    gaps = sorted(free.gaps.items())
    joining = [
        nodes for (part, memory), nodes in gaps if part >= share.part and memory >= share.memory
    ]
    large = sum(nodes for memory, nodes in free.gpus.by_memory.items() if memory >= share.memory)
    whole = sum(map(free.classes.__getitem__, covering(free.classes, GPUS.one)))
    return [*joining, whole & large & ~sum(joining)]


def pack(free: FreeResources, rank: int, share: ShareRequest) -> Iterator[tuple[int, int]]:
    """The GPU and the part of one share after another, until the node has no more room."""
    gpus, left = free.gpus.of_node.get(rank, ()), free.left_on_gpus(rank)
    if (whole := GPUS.count(free[rank])) < 0:
        return  # a reservation counts on an open GPU to become whole again
    usable = _not_held_whole(free, rank, left)
    for gpu in sorted(usable, key=lambda gpu: (left[gpu], usable[gpu], gpus[gpu].memory)):
        part = share.part_of(gpus[gpu].memory)
        if part <= left[gpu] and (left[gpu] < WHOLE or (whole := whole - 1) >= 0):
            yield from [(gpu, part)] * (left[gpu] // part)


def _not_held_whole(free: FreeResources, rank: int, left: list[int]) -> dict[int, bool]:
    """The GPUs that can be shared, and whether a job still holds each of them now.

    The plan knows how many of those held now will be free, and not which. It assumes the smallest.
    """
    gpus, held = free.gpus.of_node.get(rank, ()), free.gpus.held_whole(rank)
    usable = {gpu: False for gpu in range(len(gpus)) if gpu not in held}
    still_held = GPUS.count(free.size(rank) - free[rank] - free.opened(rank))
    first = sorted(held, key=lambda gpu: (left[gpu] == WHOLE, gpus[gpu].memory, gpu))
    return usable | dict.fromkeys(first[: max(len(held) - still_held, 0)], True)
