"""Arranges a directed graph in columns, so that arrows point right and seldom cross."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

Edge = tuple[int, int]

_SWEEPS = 4


class Layers(NamedTuple):
    columns: list[list[int]]  # vertices from `count` up are waypoints of long edges
    routes: dict[Edge, list[int]]  # from left to right, even for an edge that closes a cycle


def arrange(count: int, edges: Iterable[Edge]) -> Layers:
    """Vertices are numbered from 0. Edges from a vertex to itself get no route."""
    proper = [(source, target) for source, target in dict.fromkeys(edges) if source != target]
    depth = _depths(count, proper)
    columns: list[list[int]] = [[] for _ in range(max(depth, default=-1) + 1)]
    for vertex in range(count):
        columns[depth[vertex]].append(vertex)
    routes, unused = {}, count
    for edge in proper:
        left, right = sorted(edge, key=depth.__getitem__)
        route = [left]
        for column in columns[depth[left] + 1 : depth[right]]:
            column.append(unused)
            route.append(unused)
            unused += 1
        routes[edge] = [*route, right]
    _untangle(columns, routes.values())
    return Layers(columns, routes)


def _depths(count: int, edges: list[Edge]) -> list[int]:
    """Longest paths. A cycle is broken at its earliest vertex."""
    sources: dict[int, set[int]] = {vertex: set() for vertex in range(count)}
    for source, target in edges:
        sources[target].add(source)
    depth: dict[int, int] = {}
    while len(depth) < count:
        waiting = [vertex for vertex in sources if vertex not in depth]
        vertex = next((v for v in waiting if sources[v] <= depth.keys()), waiting[0])
        targets = (target for source, target in edges if source == vertex)
        placed = [depth[other] for other in (*sources[vertex], *targets) if other in depth]
        depth[vertex] = max(placed, default=-1) + 1
    return [depth[vertex] for vertex in range(count)]


def _untangle(columns: list[list[int]], routes: Iterable[list[int]]) -> None:
    """Moves each vertex to the mean height of its neighbours, sweeping right and left in turn."""
    before, after = defaultdict(list), defaultdict(list)
    for route in routes:
        for left, right in pairwise(route):
            before[right].append(left)
            after[left].append(right)
    height = {v: row - len(column) / 2 for column in columns for row, v in enumerate(column)}
    for order, neighbours in [(columns[::-1], after), (columns, before)] * _SWEEPS:
        for column in order:
            pull = {v: fmean([height[other] for other in neighbours[v] or [v]]) for v in column}
            column.sort(key=pull.__getitem__)
            height.update((v, row - len(column) / 2) for row, v in enumerate(column))
