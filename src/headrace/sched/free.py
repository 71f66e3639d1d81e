"""How much is free on each node, indexed so that a search never visits the nodes one by one.

A set of nodes is an integer with a bit for each rank. Nodes with the same free amount form one
class, and a search looks at each class once.
"""

from collections.abc import Iterator

from headrace.model.resources.amount import CORES, NOTHING, Amount, Claim, Place, covers

_cores_in = CORES.count


class FreeResources:
    __slots__ = ("_free", "_original", "_sizes", "classes", "cores", "idle")

    def __init__(self) -> None:
        self._sizes: Claim = {}
        self._free: Claim = {}  # in a copy, only the places that differ from the original
        self._original = self._free
        self.classes: dict[Amount, int] = {}  # only of nodes with a free core
        self.idle = 0  # the nodes on which nothing is held
        self.cores = 0  # free on all nodes together

    def copy(self) -> "FreeResources":
        """Cheap, since it shares unchanged places. So it is stale once the original changes."""
        free = FreeResources.__new__(FreeResources)
        free._sizes, free._original = self._sizes, self._original
        free._free = {} if self._free is self._original else self._free.copy()
        free.classes, free.idle, free.cores = self.classes.copy(), self.idle, self.cores
        return free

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

    def add(self, claim: Claim, sign: int = 1) -> None:
        free, classes = self._free, self.classes
        for place, amount in claim.items():
            old = free[place] if place in free else self._original.get(place, NOTHING)
            free[place] = new = old + amount if sign > 0 else old - amount
            if isinstance(place, str):
                continue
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
            if new == self._sizes[place]:
                self.idle |= bit
            elif self.idle & bit:
                self.idle ^= bit

    def holds(self, claim: Claim) -> bool:
        return all(covers(self[place], amount) for place, amount in claim.items())

    def open_nodes(self) -> int:
        """Those with a free core."""
        return sum(self.classes.values())


def ranks_in(nodes: int) -> Iterator[int]:
    rank = 0
    while nodes:
        step = (nodes & -nodes).bit_length()
        nodes >>= step
        rank += step
        yield rank - 1
