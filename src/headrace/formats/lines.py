"""Cuts a stream of bytes at line ends, so that the lines of several tasks do not mix."""

_LONGEST_HELD_BYTES = 2**20


class LineBuffer:
    def __init__(self, label: bytes = b"") -> None:
        self._label = label
        self._held = b""
        self._mid_line = False

    def feed(self, data: bytes) -> bytes:
        """The lines that are now whole, each behind the label. A very long one comes in parts."""
        data = self._held + data
        cut = data.rfind(b"\n") + 1
        if len(data) - cut > _LONGEST_HELD_BYTES:
            cut = len(data)
        self._held = data[cut:]
        return self._labelled(data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._labelled(held)

    def _labelled(self, data: bytes) -> bytes:
        if not (data and self._label):
            return data
        opening = b"" if self._mid_line else self._label
        self._mid_line = not data.endswith(b"\n")
        return opening + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]
