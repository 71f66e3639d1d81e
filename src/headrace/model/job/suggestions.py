"""How much memory and time to ask for, judging by what ended jobs of a kind have used.

`--mem=auto`, `-t auto` and `efficiency` all follow these rules.
"""

import math
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from headrace.formats.sizes import MEBIBYTE
from headrace.model.job.outcome import JobException
from headrace.model.job.states import Result
from headrace.model.job.usage import NodePeak
from headrace.model.resources.shape import Shape

OOM, TIMEOUT = "oom", "timeout"  # the failures of a job that ran out
LEAST_RUNS = 3  # before which `auto` is generous
MOST_RUNS = 100  # only the latest count
FACTOR = 2  # by which a request is raised after it ran out
LEAST_MEM = 64 * MEBIBYTE
LEAST_SECONDS = 60.0

_TIME_MARGIN = 1.5
_FAILURE_WEIGHT = 2  # an attempt that runs out wastes its cores as well as its memory
_ROUND_MINUTES = (1, 2, 3, 5, 10, 15, 20, 30, 45)


class Need(NamedTuple):
    """What one job needed."""

    mem: int  # for each slot
    seconds: float


def ran_out(failure: JobException | None) -> bool:
    return failure is not None and failure.type in (OOM, TIMEOUT)


def need_of(
    result: Result | None, failure: JobException | None, mem: int, seconds: float
) -> Need | None:
    """From what it used. A job that failed in another way, or was canceled, shows nothing."""
    kind = failure.type if failure else None
    if result is Result.COMPLETED:
        return Need(mem, seconds)
    if result is Result.FAILED and kind == OOM:
        return Need(mem * FACTOR, seconds)
    return Need(mem, seconds * FACTOR) if result is Result.TIMEOUT else None


def mem_per_slot(shape: Shape, node: NodePeak) -> int:
    """A peak is measured by the node, and --mem is by the slot."""
    if (part := shape.parts[0]).nodes:
        slots = sum(s.number.minimum * s.splits for s in part.slots if s.label)
    else:
        slots = node.ncores // part.slots[0].cores * part.slots[0].splits
    return node.peak_mem // max(slots, 1)


def suggest_mem(needs: Collection[Need]) -> int:
    """The first request with which these jobs would have reserved the least, retries included.

    So it covers them all if they are alike, and leaves a long tail to the retries.
    """
    margin = 1.1 + 1 / len(needs)  # a few jobs show little of how much they vary
    peaks = Counter(need.mem for need in needs)

    def cost(first: int) -> int:
        return sum(_cost(first, peak) * count for peak, count in peaks.items())

    return min(sorted({round_mem(peak * margin) for peak in peaks}), key=cost)


def suggest_seconds(needs: Collection[Need]) -> float:
    """More than the longest, since a limit that is too long costs little and a timeout much."""
    minutes = max(need.seconds for need in needs) * _TIME_MARGIN / 60
    rounded = next((each for each in _ROUND_MINUTES if minutes <= each), None)
    return 60.0 * (rounded or 30 * math.ceil(minutes / 30))


def round_mem(size: float) -> int:
    """Up to one of four sizes between powers of two, so that many jobs ask for the same."""
    whole = max(math.ceil(size), LEAST_MEM)
    step = 1 << whole.bit_length() - 3
    return -(-whole // step) * step


def _cost(amount: int, peak: int) -> int:
    wasted = 0
    while amount < peak:
        wasted, amount = wasted + _FAILURE_WEIGHT * amount, amount * FACTOR
    return wasted + amount
