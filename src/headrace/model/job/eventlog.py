"""Events and eventlogs (RFC 18)."""

import json
import math
from typing import Any, NamedTuple

from headrace.errors import FormatError
from headrace.formats.text import parse_json
from headrace.formats.tree import Tree


class Event(NamedTuple):
    """One step in a job's life."""

    timestamp: float
    name: str
    context: Tree | None = None

    def to_dict(self) -> Tree:
        entry: Tree = {"timestamp": self.timestamp, "name": self.name}
        if self.context is not None:
            entry["context"] = self.context
        return entry

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), separators=(",", ":"))


def event_from_dict(entry: Any) -> Event:
    if not isinstance(entry, dict):
        raise FormatError("an event must be a JSON object")
    timestamp, name, context = entry.get("timestamp"), entry.get("name"), entry.get("context")
    if (
        isinstance(timestamp, bool)
        or not isinstance(timestamp, int | float)
        or not 0 < timestamp < math.inf
    ):
        raise FormatError("timestamp must be a number above zero")
    if not isinstance(name, str):
        raise FormatError("name must be a string")
    if not isinstance(context, dict | None):
        raise FormatError("context must be an object")
    return Event(timestamp, name, context)


def parse_eventlog(text: str) -> list[Event]:
    """Reads a JSON object a line, or one JSON array of events."""
    entries: list[tuple[str, Any]]
    if text.lstrip().startswith("["):
        array = _read(text, "the eventlog")
        entries = [(f"event {number}", entry) for number, entry in enumerate(array, 1)]
    else:
        # Not splitlines: a note may hold U+2028 and its like.
        lines = ((f"line {number}", line) for number, line in enumerate(text.split("\n"), 1))
        entries = [(place, _read(line, place)) for place, line in lines if line.strip()]
    events = []
    for place, entry in entries:
        try:
            events.append(event_from_dict(entry))
        except FormatError as error:
            raise FormatError(f"{place}: {error}") from None
    return events


def _read(text: str, place: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise FormatError(f"{place} is not JSON: {getattr(error, 'msg', error)}") from None
