"""A DAG's boxes and arrows as SVG."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from headrace.model.graph import Box, Graph
from headrace.views.drawing.layout import Edge, arrange
from headrace.views.markup import counted, escaped, shortened
from headrace.views.status import LABELS

_MOST_BOXES = 120
_MOST_ARROWS = 400
_LONGEST_LINE = 44
_CHARACTER_WIDTH = 7.3  # of the monospaced font that page.css gives the diagram
_WIDEST_FITTED = 1600  # a wider one scrolls, since shrunk it could not be read
_MARGIN = 12
_ROW_GAP = 22


class _Frame(NamedTuple):
    left: float
    right: float
    middle: float
    height: float


def draw(graph: Graph) -> str:
    boxes = graph.boxes[:_MOST_BOXES]
    labels: dict[Edge, list[str]] = {}
    for source, target, label in graph.arrows:
        if max(source, target) < len(boxes):
            labels.setdefault((source, target), []).append(label)
    cut = len(graph.boxes) > len(boxes) or len(labels) > _MOST_ARROWS
    arrows = {
        edge: shortened(", ".join(filter(None, labels[edge])), 24)
        for edge in list(labels)[:_MOST_ARROWS]
    }
    columns, routes = arrange(len(boxes), arrows)
    label_lengths: Counter[int] = Counter()  # by the vertex that the label is right of
    for edge, route in routes.items():
        label_lengths[route[0]] = max(label_lengths[route[0]], len(arrows[edge]))
    frames = _frames(boxes, columns, label_lengths)
    width = max((frame.right for frame in frames.values()), default=0) + _MARGIN
    height = max((f.middle + f.height / 2 for f in frames.values()), default=0) + 12
    fit = " fit" if width <= _WIDEST_FITTED else ""
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    parts = [f'<div class="scroll"><svg class="dag{fit}" {size}>']
    for edge, label in arrows.items():
        if edge in routes:
            route = routes[edge]
            parts += _arrow([frames[vertex] for vertex in route], route[0] != edge[0], label)
        else:
            parts += _loop(frames[edge[0]], label)
    parts += (_box(box, frames[index]) for index, box in enumerate(boxes))
    parts.append("</svg></div>")
    if cut:
        parts.append(
            f'<p class="note">Only the first part is drawn, of {len(graph.boxes):,} boxes and '
            f"{counted(len(graph.arrows), 'arrow')}. <code>headrace dag graph</code> has all.</p>"
        )
    return "".join(parts)


def _lines(box: Box) -> list[str]:
    return [shortened(line, _LONGEST_LINE) for line in box.lines]


def _frames(
    boxes: list[Box], columns: list[list[int]], label_lengths: Counter[int]
) -> dict[int, _Frame]:
    """A waypoint is a flat frame as wide as its column, so that arrows pass between the boxes."""
    widths = {i: 28 + _CHARACTER_WIDTH * max(map(len, _lines(b))) for i, b in enumerate(boxes)}
    heights = {index: 54 if box.counts else 28 for index, box in enumerate(boxes)}
    totals = [sum(heights.get(v, 0) + _ROW_GAP for v in column) for column in columns]
    frames, left = {}, float(_MARGIN)
    for column, total in zip(columns, totals, strict=True):
        right = left + max(widths.get(vertex, 0) for vertex in column)
        top = _ROW_GAP + (max(totals) - total) / 2
        for vertex in column:
            height = heights.get(vertex, 0)
            frames[vertex] = _Frame(left, right, top + height / 2, height)
            top += height + _ROW_GAP
        left = right + max(48, 24 + _CHARACTER_WIDTH * max(label_lengths[v] for v in column))
    return frames


def _box(box: Box, frame: _Frame) -> str:
    left, right, middle, height = frame
    top, centre = middle - height / 2, (left + right) / 2
    parts = [
        f'<g class="{box.kind} {box.status}"><title>{escaped(": ".join(box.lines))}</title>',
        f'<rect class="frame" x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" '
        f'height="{height}" rx="{14 if box.kind == "symbol" else 6}"/>',
    ]
    for row, line in enumerate(_lines(box)):
        place = f'x="{centre:.1f}" y="{top + 18 + 17 * row:.1f}"'
        parts.append(f'<text class="{"tally" if row else "name"}" {place}>{escaped(line)}</text>')
    x = left + 10
    for kind in filter(box.counts.__getitem__, LABELS):
        share = (right - left - 20) * box.counts[kind] / box.counts.total()
        place = f'x="{x:.1f}" y="{top + height - 11:.1f}" width="{max(share, 2):.1f}" height="4"'
        parts.append(f'<rect class="share {kind}" {place}/>')
        x += share
    return "".join([*parts, "</g>"])


def _arrow(route: list[_Frame], backward: bool, label: str) -> Iterator[str]:
    # An arrow that points back runs lower, clear of its opposite.
    route = [frame._replace(middle=frame.middle + 9 * backward) for frame in route]
    path = f"M{route[0].right:.1f} {route[0].middle:.1f}"
    for one, other in pairwise(route):
        bend = (one.right + other.left) / 2
        path += f"H{one.right:.1f}C{bend:.1f} {one.middle:.1f} {bend:.1f} {other.middle:.1f} "
        path += f"{other.left:.1f} {other.middle:.1f}"
    yield f'<path class="arrow{" back" * backward}" d="{path}"/>'
    if backward:
        yield f'<path class="head" d="M{route[0].right:.1f} {route[0].middle:.1f}l8 -4v8z"/>'
    else:
        yield f'<path class="head" d="M{route[-1].left:.1f} {route[-1].middle:.1f}l-8 -4v8z"/>'
    one, other = route[:2]
    y = (one.middle + other.middle) / 2 + (14 if backward else -6)
    yield _label((one.right + other.left) / 2, y, label)


def _loop(frame: _Frame, label: str) -> Iterator[str]:
    x, y = frame.right - 22, frame.middle - frame.height / 2
    yield f'<path class="arrow" d="M{x - 20:.1f} {y:.1f}c0 -20 20 -20 20 -6"/>'
    yield f'<path class="head" d="M{x:.1f} {y:.1f}l-4 -8h8z"/>'
    yield _label(x - 26 - len(label) * _CHARACTER_WIDTH / 2, y - 6, label)


def _label(x: float, y: float, label: str) -> str:
    return label and f'<text class="label" x="{x:.1f}" y="{y:.1f}">{escaped(label)}</text>'
