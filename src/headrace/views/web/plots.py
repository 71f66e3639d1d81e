"""A series of readings as a line, in a box of 100 by 100 that the page stretches."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

Point = tuple[float, float]  # a time, and the value then

_COLUMNS = 300


class Plot(NamedTuple):
    name: str
    latest: str
    top: str
    bottom: str
    start: float
    end: float
    points: list[Point]  # in the box
    limit: float | None  # the height in the box of what the job asked for


def plot(
    name: str,
    series: Sequence[Point],
    write: Callable[[float], str] = "{:.4g}".format,
    *,
    covers: Sequence[float] = (),
    limit: float | None = None,
) -> Plot:
    """The scale takes in the series, the limit and the values that it `covers`."""
    start, end = series[0][0], series[-1][0]
    values = [value for _, value in series] + list(covers)
    low, high = min(values), max(*values, limit or -math.inf)

    def height(value: float) -> float:
        # Halved, since the difference of two finite numbers may not be finite.
        extent = high / 2 - low / 2
        return round(100 * ((high / 2 - value / 2) / extent), 2) if extent else 50

    boxed = [
        (round(100 * (when - start) / (end - start), 2) if end > start else 100, height(value))
        for when, value in series
    ]
    line = height(limit) if limit else None
    labels = write(series[-1][1]), write(high), write(low)
    return Plot(name, *labels, start, end, _thinned(boxed), line)


def _thinned(points: list[Point]) -> list[Point]:
    """Keeps the lowest, the highest and the last point of each column, so that no spike is lost."""
    kept: list[Point] = []
    for _, group in groupby(points, lambda point: int(point[0] * _COLUMNS / 100)):
        column = list(group)
        chosen = {min(column, key=itemgetter(1)), max(column, key=itemgetter(1)), column[-1]}
        kept += dict.fromkeys(point for point in column if point in chosen)
    return kept
