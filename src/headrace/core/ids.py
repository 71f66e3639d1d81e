"""Issues job ids. They always rise, whatever the clock does."""

_TIMESTAMP_SHIFT = 24  # RFC 19: milliseconds, then 14 bits of generator and 10 of sequence


class IdGenerator:
    def __init__(self, epoch: float, last: int = 0) -> None:
        self._epoch = epoch
        self._last = last

    def take(self, now: float, count: int) -> range:
        first = max(self._last + 1, int((now - self._epoch) * 1000) << _TIMESTAMP_SHIFT)
        self._last = first + count - 1
        return range(first, first + count)
