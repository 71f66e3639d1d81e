"""How much is free on each node, indexed so that a search never visits the nodes one by one.

A set of nodes is an integer with a bit for each rank. Nodes with the same free amount form one
class, and a search looks at each class once.

Whole GPUs are an amount of their node, but a share is claimed at its own GPU. While a GPU has any
share claimed it is open, and its node has one whole GPU less. So the leftovers of several GPUs
never add up to a whole one, and whatever plans with whole GPUs need not know of shares.
"""

from collections.abc import Callable, Collection, Iterator

from headrace.model.resources.amount import (
    CORES,
    GPUS,
    MEMORY,
    NOTHING,
    UNITS,
    Amount,
    Claim,
    Place,
    SharedGpu,
    covers,
    surplus,
)
from headrace.model.resources.gpus import WHOLE, Gpu

_cores_in = CORES.count
_UNSHARED = UNITS.of(WHOLE)


class GpuTable:
    """The GPUs of all nodes. Every copy of some free resources has the same table."""

    def __init__(self) -> None:
        self.of_node: dict[int, tuple[Gpu, ...]] = {}
        self.by_memory: dict[int, int] = {}  # the nodes, by the memory of their largest GPU
        self.held_whole: Callable[[int], Collection[int]] = lambda rank: ()  # now, on that node

    def define(self, rank: int, gpus: tuple[Gpu, ...]) -> None:
        for some in filter(None, (self.of_node.get(rank), gpus)):
            memory = max(gpu.memory for gpu in some)
            if nodes := self.by_memory.pop(memory, 0) ^ 1 << rank:  # out of the old, into the new
                self.by_memory[memory] = nodes
        self.of_node[rank] = gpus


class FreeResources:
    __slots__ = (
        "_free", "_gaps", "_original", "_sharing", "_sizes", "_unindexed",
        "classes", "cores", "gpus", "idle",
    )  # fmt: skip

    def __init__(self) -> None:
        self._sizes: Claim = {}
        self._free: Claim = {}  # in a copy, only the places that differ from the original
        self._original = self._free
        self.classes: dict[Amount, int] = {}  # only of nodes with a free core
        self.idle = 0  # the nodes on which nothing is held, but for suspended jobs' memory
        self.cores = 0  # free on all nodes together
        self.gpus = GpuTable()
        self._sharing = 0  # the nodes that may have an open GPU
        self._gaps: dict[
            tuple[int, int], int
        ] = {}  # replaced and never changed, so copies share it
        self._unindexed = 0  # the nodes whose shares have changed since that was made

    def copy(self) -> "FreeResources":
        """Cheap, since it shares unchanged places. So it is stale once the original changes."""
        free = FreeResources.__new__(FreeResources)
        free._sizes, free._original = self._sizes, self._original
        free._free = {} if self._free is self._original else self._free.copy()
        free.classes, free.idle, free.cores = self.classes.copy(), self.idle, self.cores
        if self._unindexed and self._free is self._original:  # once, and not in every copy
            self._index_gaps()
        free.gpus, free._gaps = self.gpus, self._gaps
        free._sharing, free._unindexed = self._sharing, self._unindexed
        return free

    @property
    def gaps(self) -> dict[tuple[int, int], int]:
        """The nodes with open GPUs, by the most that any has left: as a part, and in bytes."""
        if self._unindexed:
            self._index_gaps()
        return self._gaps

    def __getitem__(self, place: Place) -> Amount:
        return self._free[place] if place in self._free else self._original.get(place, NOTHING)

    @property
    def changed(self) -> int:
        """In how many places a copy differs from the original."""
        return len(self._free)

    def size(self, place: Place) -> Amount:
        return self._sizes.get(place, NOTHING)

    def resize(self, place: Place, size: Amount) -> None:
        old, self._sizes[place] = self.size(place), size
        self.add({place: size - old})

    def define_gpus(self, rank: int, gpus: tuple[Gpu, ...]) -> None:
        """Their number and their parts may change only if nothing is held on the node."""
        if (old := self.gpus.of_node.get(rank, ())) == gpus:
            return
        for index in range(max(len(old), len(gpus))):
            place, size = SharedGpu(rank, index), UNITS.of(gpus[index].part if gpus[index:] else 0)
            self._free[place] = self[place] + size - self.size(place)
            self._sizes[place] = size
        self.gpus.define(rank, gpus)
        self._unindexed |= 1 << rank

    def left_on_gpus(self, rank: int) -> list[int]:
        """By id. A GPU that is not open has all its parts left, even if a job holds it whole."""
        ids = range(len(self.gpus.of_node.get(rank, ())))
        return [UNITS.count(self[SharedGpu(rank, gpu)]) for gpu in ids]

    def opened(self, place: Place) -> Amount:
        """The whole GPUs that a node lacks because they are open."""
        if not (self._sharing and isinstance(place, int) and self._sharing >> place & 1):
            return NOTHING
        pairs = zip(self.gpus.of_node[place], self.left_on_gpus(place), strict=True)
        return GPUS.one * sum(left < gpu.part == WHOLE for gpu, left in pairs)

    def add(self, claim: Claim, sign: int = 1) -> None:
        free, classes = self._free, self.classes
        for place, amount in claim.items():
            old = free[place] if place in free else self._original.get(place, NOTHING)
            new = old + amount if sign > 0 else old - amount
            if not isinstance(place, int):
                self._set_units(place, old, new)
                continue
            free[place] = new
            bit = 1 << place
            if (cores := _cores_in(old)) > 0:
                self.cores -= cores
                if others := classes[old] ^ bit:
                    classes[old] = others
                else:
                    del classes[old]
            if (cores := _cores_in(new)) > 0:
                self.cores += cores
                classes[new] = classes.get(new, 0) | bit
            size = self._sizes[place]
            if new == size or (cores == _cores_in(size) and not MEMORY.without(size - new)):
                self.idle |= bit
            elif self.idle & bit:
                self.idle ^= bit

    def holds(self, claim: Claim) -> bool:
        return all(covers(self[place], amount) for place, amount in claim.items())

    def at_most(self, claim: Claim) -> "FreeResources":
        """A copy that has no more than the claim in any of its places."""
        free = self.copy()
        free.add({place: surplus(self[place] - amount) for place, amount in claim.items()}, -1)
        return free

    def cores_on(self, nodes: int) -> int:
        return sum(_cores_in(n) * (those & nodes).bit_count() for n, those in self.classes.items())

    def open_nodes(self) -> int:
        """Those with a free core."""
        return sum(self.classes.values())

    def _set_units(self, place: str | SharedGpu, old: Amount, new: Amount) -> None:
        self._free[place] = new
        if isinstance(place, str):
            return
        self._unindexed |= 1 << place.rank
        if closes := (new == _UNSHARED) - (old == _UNSHARED):
            self._sharing |= 1 << place.rank
            self.add({place.rank: GPUS.one}, closes)

    def _index_gaps(self) -> None:
        """Only on demand, since a search for whole GPUs passes many shares and needs no gaps."""
        changed, self._unindexed = self._unindexed, 0
        self._gaps = index = {gap: n & ~changed for gap, n in self._gaps.items() if n & ~changed}
        for rank in ranks_in(changed):
            pairs = list(zip(self.gpus.of_node[rank], self.left_on_gpus(rank), strict=True))
            # A share of memory is rounded down, so all that is less than one more part would fit.
            if gaps := [(n, (n + 1) * gpu.memory // WHOLE) for gpu, n in pairs if 0 < n < WHOLE]:
                gap = max(gaps)[0], max(memory for _, memory in gaps)
                index[gap] = index.get(gap, 0) | 1 << rank
            elif all(left == WHOLE for _, left in pairs):
                self._sharing &= ~(1 << rank)


def ranks_in(nodes: int) -> Iterator[int]:
    rank = 0
    while nodes:
        step = (nodes & -nodes).bit_length()
        nodes >>= step
        rank += step
        yield rank - 1
