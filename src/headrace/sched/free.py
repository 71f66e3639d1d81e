"""How much is free on each node, indexed so that a search never visits the nodes one by one.

Sets of nodes are integers with a bit for each rank. Nodes with the same free amounts form one
class, and a search looks at each class once.
"""

from collections.abc import Iterator

Amount = tuple[int, int, int]  # cores, GPUs and bytes of memory; of a pool, just its units
Place = int | str  # a node's rank, or a counted pool's name
Claim = dict[Place, Amount]

NOTHING: Amount = (0, 0, 0)


class FreeResources:
    __slots__ = ("_below", "_free", "_sizes", "classes", "cores", "idle")

    def __init__(self) -> None:
        self._sizes: Claim = {}
        self._free: Claim = {}
        self._below = self._free
        self.classes: dict[Amount, int] = {}  # only of nodes with a free core
        self.idle = 0
        self.cores = 0  # free on all nodes together

    def copy(self) -> "FreeResources":
        """Costs what has changed, not what there is. It is stale once the first room changes."""
        room = FreeResources.__new__(FreeResources)
        room._sizes, room._below = self._sizes, self._below
        room._free = {} if self._free is self._below else self._free.copy()
        room.classes, room.idle, room.cores = self.classes.copy(), self.idle, self.cores
        return room

    def __getitem__(self, place: Place) -> Amount:
        return self._free.get(place) or self._below.get(place, NOTHING)

    @property
    def changed(self) -> int:
        return len(self._free)

    def size(self, place: Place) -> Amount:
        return self._sizes.get(place, NOTHING)

    def resize(self, place: Place, size: Amount) -> None:
        old, self._sizes[place] = self.size(place), size
        self.add({place: (size[0] - old[0], size[1] - old[1], size[2] - old[2])})

    def add(self, claim: Claim, sign: int = 1) -> None:
        for place, (cores, gpus, memory) in claim.items():
            free = self[place]
            self.set(
                place, (free[0] + sign * cores, free[1] + sign * gpus, free[2] + sign * memory)
            )

    def set(self, place: Place, amount: Amount) -> None:
        old, self._free[place] = self[place], amount
        if isinstance(place, str):
            return
        bit, classes = 1 << place, self.classes
        if old[0] > 0:
            self.cores -= old[0]
            if others := classes[old] ^ bit:
                classes[old] = others
            else:
                del classes[old]
        if amount[0] > 0:
            self.cores += amount[0]
            classes[amount] = classes.get(amount, 0) | bit
        if amount == self._sizes[place]:
            self.idle |= bit
        elif self.idle & bit:
            self.idle ^= bit

    def holds(self, claim: Claim) -> bool:
        return all(
            wanted <= free or not wanted
            for place, amount in claim.items()
            for wanted, free in zip(amount, self[place], strict=True)
        )

    def open_nodes(self) -> int:
        """Those with a free core."""
        return sum(self.classes.values())


def plus(first: Amount, second: Amount) -> Amount:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def ranks_in(nodes: int) -> Iterator[int]:
    rank = 0
    while nodes:
        step = (nodes & -nodes).bit_length()
        nodes >>= step
        rank += step
        yield rank - 1
