"""The books of the resources: each core and GPU is free, or held by exactly one grant."""

from collections.abc import Collection, Iterable

from headrace.formats.rset import NodeShare, ResourceSet, expiration_of
from headrace.formats.shape import Shape
from headrace.formats.text import plural
from headrace.sched.interface import Grant


class PoolNode:
    __slots__ = ("free_cores", "free_gpus", "up", "whole")

    def __init__(self, whole: NodeShare, up: bool = False) -> None:
        self.whole = whole
        self.up = up
        self.free_cores = set(whole.cores)
        self.free_gpus = set(whole.gpus)

    @property
    def idle(self) -> bool:
        return len(self.free_cores) == len(self.whole.cores)

    def room(self, shape: Shape) -> int:
        """How many of the shape's slots fit here now."""
        if not self.up or (shape.exclusive and not self.idle):
            return 0
        return _slots_in(len(self.free_cores), len(self.free_gpus), shape)

    def share(self, shape: Shape, slots: int) -> NodeShare:
        if shape.exclusive:
            return self.whole
        cores = tuple(sorted(self.free_cores)[: slots * shape.cores])
        gpus = tuple(sorted(self.free_gpus)[: slots * shape.gpus]) if shape.gpus else ()
        return NodeShare(self.whole.rank, self.whole.host, cores, gpus)


class Pool:
    def __init__(self, nodes: Iterable[NodeShare] = (), held: Iterable[Grant] = ()) -> None:
        self.nodes = {node.rank: PoolNode(node) for node in sorted(nodes)}
        self.grants: dict[int, dict[int, NodeShare]] = {}
        for grant in held:
            self.take(grant)

    def node_up(self, whole: NodeShare) -> None:
        known = self.nodes.get(whole.rank)
        if known and known.whole == whole:
            known.up = True
        else:
            self.nodes = dict(sorted({**self.nodes, whole.rank: PoolNode(whole, up=True)}.items()))

    def take(self, grant: Grant) -> None:
        self.grants[grant.id] = {share.rank: share for share in grant.resources.nodes}
        for share in grant.resources.nodes:
            node = self.nodes[share.rank]
            node.free_cores.difference_update(share.cores)
            node.free_gpus.difference_update(share.gpus)

    def free(self, grant_id: int, ranks: Collection[int]) -> None:
        shares = self.grants[grant_id]
        for rank in ranks:
            share, node = shares.pop(rank), self.nodes[rank]
            node.free_cores.update(share.cores)
            node.free_gpus.update(share.gpus)
        if not shares:
            del self.grants[grant_id]

    def find(self, shape: Shape, now: float, duration: float) -> ResourceSet | None:
        """The largest allowed size that fits now, on the lowest ranks. Takes nothing."""
        found = self._find_nodes(shape) if shape.nodes else self._find_slots(shape)
        if not found:
            return None
        shares = tuple(node.share(shape, slots) for node, slots in found)
        expiration = expiration_of(now, duration)
        return ResourceSet(shares, sum(slots for _, slots in found), now, expiration)

    def why_never(self, shape: Shape) -> str | None:
        """What the instance lacks for this shape, if anything."""
        wholes = [node.whole for node in self.nodes.values()]
        rooms = [_slots_in(len(node.cores), len(node.gpus), shape) for node in wholes]
        together = shape.slots.minimum if shape.nodes else 1
        for noun, each, counts in (
            ("core", shape.cores, [len(node.cores) for node in wholes]),
            ("GPU", shape.gpus, [len(node.gpus) for node in wholes]),
        ):
            if each * together > (most := max(counts, default=0)):
                need = plural(each * together, noun)
                return f"it needs {need} on one node, and no node has more than {most}"
            if not shape.nodes and each * shape.least_slots > sum(counts):
                need = plural(each * shape.least_slots, noun)
                return f"it needs {need}, and the instance has {sum(counts)}"
        if shape.nodes:
            fitting = sum(room >= together for room in rooms)
            if fitting < shape.nodes.minimum:
                such = " of that size" if fitting < len(rooms) else ""
                need = plural(shape.nodes.minimum, "node")
                return f"it needs {need}, and the instance has {fitting}{such}"
        elif sum(rooms) < shape.least_slots:
            need = plural(shape.least_slots, "slot")
            return f"it needs {need} of that size, and the nodes have room for {sum(rooms)}"
        return None

    def _find_slots(self, shape: Shape) -> list[tuple[PoolNode, int]]:
        rooms, total = [], 0
        for node in self.nodes.values():
            if room := node.room(shape):
                rooms.append((node, room))
                total += room
                if total >= shape.slots.maximum:
                    break
        wanted, found = shape.slots.largest_within(total), []
        for node, room in rooms:
            if wanted > 0:
                found.append((node, min(room, wanted)))
                wanted -= room
        return found

    def _find_nodes(self, shape: Shape) -> list[tuple[PoolNode, int]]:
        assert shape.nodes
        fitting = [node for node in self.nodes.values() if node.room(shape) >= shape.slots.minimum]
        chosen = fitting[: shape.nodes.largest_within(len(fitting))]
        slots = shape.slots.largest_within(min((node.room(shape) for node in chosen), default=0))
        return [(node, slots) for node in chosen]


def _slots_in(cores: int, gpus: int, shape: Shape) -> int:
    slots = cores // shape.cores
    return min(slots, gpus // shape.gpus) if shape.gpus else slots
