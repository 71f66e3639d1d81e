"""Finds where the last lines of an output begin, by reading back from its end."""

from collections.abc import Callable

FIRST_BYTES = 2**14
_BLOCK_BYTES = 2**20


def most_bytes(lines: int) -> int:
    """How far back to look, since a progress bar may print gigabytes without ending a line."""
    return 2**20 + 2**12 * lines


def start_of_tail(read: Callable[[int, int], bytes], size: int, lines: int) -> int:
    """The offset of the last `lines` of `size` bytes. `read` takes an offset and a size."""
    if not lines:
        return size
    floor, step = max(0, size - most_bytes(lines)), FIRST_BYTES
    end = size - 1  # a newline at the very end begins no line
    while end > floor:
        start = max(floor, end - step)
        block = read(start, end - start)
        if (found := block.count(b"\n")) >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        end, lines, step = start, lines - found, min(4 * step, _BLOCK_BYTES)
    return floor
