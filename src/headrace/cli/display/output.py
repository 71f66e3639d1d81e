"""Writes a job's output, byte for byte."""

from collections.abc import Callable, Iterable, Sequence

from headrace.client.follow.cursors import OutputChunk
from headrace.formats.lines import LineBuffer


class OutputWriter:
    def __init__(
        self, write: Callable[[str, bytes], None], label_prefix: str | None, whole_lines: bool
    ) -> None:
        """With a `label_prefix`, even an empty one, each line gets it and its task's rank."""
        self._write = write
        self._prefix = label_prefix
        self.label_width = 0  # of the rank
        self.labels: Sequence[int] = ()  # for each task, if that is not its rank
        self._by_line = whole_lines or label_prefix is not None
        self._buffers: dict[tuple[int, int, str], LineBuffer] = {}

    def show(self, chunks: Iterable[OutputChunk]) -> None:
        for chunk in chunks:
            if data := self._buffer(chunk).feed(chunk.data) if self._by_line else chunk.data:
                self._write(chunk.stream, data)

    def flush(self) -> None:
        for (_, _, stream), buffer in self._buffers.items():
            if data := buffer.flush():
                self._write(stream, data)

    def _buffer(self, chunk: OutputChunk) -> LineBuffer:
        key = chunk.attempt, chunk.task, chunk.stream
        if key not in self._buffers:
            rank = self.labels[chunk.task] if self.labels else chunk.task
            label = "" if self._prefix is None else f"{self._prefix}{rank:{self.label_width}}: "
            self._buffers[key] = LineBuffer(label.encode())
        return self._buffers[key]
