"""How far a reader has come in each source of a job's output, as a text that it can keep."""

import json
from dataclasses import dataclass, field

from headrace.errors import FormatError

# The states of a file.
UNREAD = 0
BEHIND = 1  # it had more than the page could take
OPEN = 2  # read to its end, while the job may write more
DONE = 3  # nothing more will be read from it
SHARED = 4  # it is the file of another node too, and is read there
UNREADABLE = 5  # the reader has been told, and it is tried again while the job is active


@dataclass(slots=True)
class FilePlace:
    state: int = UNREAD
    offset: int = 0
    identity: int = -1  # until the file has been seen


@dataclass(slots=True)
class Cursor:
    tail: int | None = None  # the lines with which each source begins, until all have been seen
    captured: int | None = None  # the manager's cursor, once that output has been looked at
    next_file: int = 0  # at which the last page was full
    files: list[FilePlace] = field(default_factory=list)
    held: dict[str, bytes] = field(default_factory=dict)  # by source, the start of a character

    def encode(self) -> str:
        files = [(place.state, place.offset, place.identity) for place in self.files]
        held = {source: data.hex() for source, data in self.held.items()}
        fields = self.tail, self.captured, self.next_file, files, held
        return json.dumps(fields, separators=(",", ":"))


def decode_cursor(text: str) -> Cursor:
    """The text may have been through a browser, so nothing in it is trusted."""
    try:
        tail, captured, next_file, files, held = json.loads(text)
        return Cursor(
            None if tail is None else _count(tail),
            None if captured is None else _count(captured),
            _count(next_file),
            [FilePlace(_count(state), _count(at), _count(who + 1) - 1) for state, at, who in files],
            {source: bytes.fromhex(data) for source, data in held.items()},
        )
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise FormatError("that is not a cursor in a job's output") from None


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**62:
        raise ValueError
    return value
