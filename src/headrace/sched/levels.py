"""One level above the node, such as the racks, indexed so that a search does not visit each group.

A set of nodes is an integer with a bit for each rank. A group of consecutive ranks is then a field
of that integer, and one subtraction drops the lowest node of every field at once (`_thinned`).
What is left after doing so n times lies in the groups that had more than n nodes. Groups whose
ranks are mixed with others' are visited one by one.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

Capacities = Sequence[tuple[int, int]]  # how many units each of some nodes holds, and those nodes

_STEPS_A_VISIT = 4  # a visit to one group costs about as much as thinning this many times


class _Fields(NamedTuple):
    nodes: int
    lowest: int  # the first bit of each field
    highest: int


def units_within(capacities: Capacities, nodes: int) -> int:
    return sum(each * (members & nodes).bit_count() for each, members in capacities)


class Level:
    def __init__(self) -> None:
        self.groups: dict[str, int] = {}  # the nodes of each, by its name
        self.members = 0
        self._names: dict[int, str] = {}  # by rank

    def assign(self, rank: int, name: str | None) -> None:
        """Moves a node into that group, or with None out of any."""
        if self._names.get(rank) == name:
            return
        bit = 1 << rank
        if (old := self._names.pop(rank, None)) is not None:
            self.members ^= bit
            self.groups[old] ^= bit
            if not self.groups[old]:
                del self.groups[old]
        if name is not None:
            self.members |= bit
            self._names[rank], self.groups[name] = name, self.groups.get(name, 0) | bit
        vars(self).pop("_fields", None)

    def name_at(self, nodes: int) -> str:
        """Of the group that has the lowest of these members."""
        return self._names[(nodes & -nodes).bit_length() - 1]

    def touched_by(self, nodes: int, first: int = 0) -> Iterator[int]:
        """The groups with any of these nodes, by rank, but beginning with those of `first`."""
        nodes &= self.members
        while nodes:
            yield (group := self.groups[self.name_at(nodes & first or nodes)])
            nodes ^= nodes & group

    def around(self, nodes: int) -> int:
        """All nodes of the groups that these are in."""
        return sum(self.touched_by(nodes))

    def divides(self, nodes: int) -> bool:
        return bool(inside := nodes & self.members) and (
            nodes & self.groups[self.name_at(inside)] != nodes
        )

    def holding(self, nodes: int, count: int, first: int = 0) -> Iterator[int]:
        """The groups with at least `count` of these nodes."""
        left = indexed = nodes & self._fields.nodes
        for _ in range(count - 1):
            if not (left := self._thinned(left)):
                break
        groups = self.touched_by(left | nodes ^ indexed, first)
        return (group for group in groups if (group & nodes).bit_count() >= count)

    def fullest_first(self, capacities: Capacities) -> Iterator[tuple[int, int]]:
        """Each group that holds any units: how many, and its nodes."""
        nodes = sum(members for _, members in capacities)
        most = max((each for each, _ in capacities), default=0)
        measured: list[tuple[int, int]] = []

        def measure(group: int) -> None:
            heappush(measured, (-units_within(capacities, group), group))

        layers = [nodes & self._fields.nodes]
        for group in self.touched_by(nodes ^ layers[0]):
            measure(group)
        while layers[-1]:
            layers.append(self._thinned(layers[-1]))
        seen = 0
        for count in range(len(layers) - 1, 0, -1):
            for group in self.touched_by(layers[count - 1] & ~seen):
                while measured and -measured[0][0] >= count * most:  # no other can have more
                    units, fullest = heappop(measured)
                    yield -units, fullest
                seen |= group
                measure(group)
        yield from ((-units, group) for units, group in sorted(measured))

    def _thinned(self, nodes: int) -> int:
        """Without the lowest of each field. Setting its highest bit keeps a borrow within it."""
        _, lowest, highest = self._fields
        return nodes & (nodes | highest) - lowest

    @cached_property
    def _fields(self) -> _Fields:
        nodes = lowest = highest = 0
        for group in self.groups.values():
            low, high = group & -group, 1 << group.bit_length() - 1
            unmixed = (2 * high - low) & self.members == group
            if unmixed and group.bit_count() <= _STEPS_A_VISIT * len(self.groups):
                nodes, lowest, highest = nodes | group, lowest | low, highest | high
        return _Fields(nodes, lowest, highest)
