"""Which NUMA domain each core and GPU of a node lies in."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

UNKNOWN = -1


class NumaMap(NamedTuple):
    """Both by logical id. Both are empty if the node has just one domain."""

    cores: tuple[int, ...] = ()
    gpus: tuple[int, ...] = ()


UNIFORM = NumaMap()


def numa_map(cores: Sequence[int], gpus: Sequence[int]) -> NumaMap:
    several = len({*cores, *gpus} - {UNKNOWN}) > 1
    return NumaMap(tuple(cores), tuple(gpus)) if several else UNIFORM


def by_domain(
    ids: Iterable[int], domains: Sequence[int], every: Iterable[int]
) -> dict[int, list[int]]:
    """`domains` has that of each id. The result has a list for each of `every`."""
    found: dict[int, list[int]] = {domain: [] for domain in sorted(set(every))}
    for unit in ids:
        found[domains[unit]].append(unit)
    return found
