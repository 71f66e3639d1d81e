"""Points in time as people write them: `-2h`, `+10m`, `2026-06-21 8am`, `yesterday`."""

import contextlib
import math
import time
from datetime import datetime

from headrace.errors import FormatError
from headrace.formats import duration


def parse_when(text: str) -> float:
    """Seconds since the epoch."""
    text = text.strip()
    if text[:1] in ("+", "-"):
        seconds = duration.parse(text[1:])
        if seconds == math.inf:
            raise FormatError(f"{text!r} is not a time")
        return time.time() + (seconds if text[0] == "+" else -seconds)
    if text.replace(".", "", 1).isdecimal() and 1e9 <= float(text) < 1e11:
        return float(text)
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text).timestamp()

    import parsedatetime

    calendar = parsedatetime.Calendar(version=parsedatetime.VERSION_CONTEXT_STYLE)
    with contextlib.suppress(ValueError, OverflowError):
        moment, understood = calendar.parseDT(text)
        if understood.hasDateOrTime:
            return float(moment.timestamp())
    raise FormatError(
        f"{text!r} is not a time; write an offset such as +10m or -2h, "
        "or a date such as '2030-06-21 8am'"
    )
