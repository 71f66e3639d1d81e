"""Points in time as people write them: `-2h`, `+10m`, `2026-06-21 8am`, `yesterday`."""

import contextlib
import math
import re
import time
from datetime import datetime

from headrace.errors import FormatError
from headrace.formats import duration

_MAX_LENGTH = 500
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y"),
)
_CLOCK = re.compile(
    r"\b(?P<clock>\d\d?(?::\d\d){0,2} ?[ap]m|\d\d?(?::\d\d){1,2}|noon|midnight)\b"
    r"(?: ?(?P<zone>[-+]\d\d:?\d\d|utc|gmt|z)\b)?"
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p", "%I:%M:%S%p")
_FILLER = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|(?<=\d)(?:st|nd|rd|th)\b|,")


def parse_when(text: str) -> float:
    """Seconds since the epoch."""
    text = " ".join(text.split())
    if len(text) > _MAX_LENGTH:  # parsedatetime's cost grows faster than the text
        raise FormatError(f"the time {text!r:.60} has more than {_MAX_LENGTH} characters")
    if text[:1] in ("+", "-"):
        seconds = duration.parse(text[1:])
        if seconds == math.inf:
            raise FormatError(f"{text!r} is not a time")
        return time.time() + (seconds if text[0] == "+" else -seconds)
    stamp = text.removeprefix("@")
    if stamp.replace(".", "", 1).isdecimal() and 1e9 <= float(stamp) < 1e11:
        return float(stamp)
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    # parsedatetime passes over what it cannot read, and would take a year for a time of day.
    dated = re.search(r"\b\d{4}\b(?! (?:sec|min|hour|day))|\d[/.-]\d+[/.-]\d", text)
    moment = _with_year(text) if dated else _in_words(text)
    if moment is None and re.match(r"\d\d?/\d\d?/\d\d(?: |$)", text):  # a year of two digits
        moment = _in_words(text)
    if moment is None:
        raise FormatError(
            f"{text!r} is not a time; write an offset such as +10m or -2h, "
            "or a date such as '2030-06-21 8am'"
        )
    return moment


def _with_year(text: str) -> float | None:
    rest = _FILLER.sub(" ", text.lower())
    clock, zone = "0:00", ""
    if match := _CLOCK.search(rest):
        clock = {"noon": "12:00", "midnight": "0:00"}.get(match["clock"], match["clock"])
        zone = "+0000" if (match["zone"] or "").isalpha() else match["zone"] or ""
        rest = rest.replace(match[0], " ")
    local_zones = [name.lower() for name in time.tzname]
    days = _readings(" ".join(word for word in rest.split() if word not in local_zones), _DAYS)
    if len(days) > 1 and "/" in rest:  # the month comes first
        days = [day for day in days if day.month == int(rest.partition("/")[0].split()[-1])]
    if len(days) > 1:
        choices = " or ".join(day.date().isoformat() for day in days)
        raise FormatError(f"the date in {text!r} is ambiguous; write {choices}")
    clocks = _readings(clock.replace(" ", "") + zone, [c + "%z" * bool(zone) for c in _CLOCKS])
    with contextlib.suppress(IndexError, ValueError, OverflowError):
        return datetime.combine(days[0], clocks[0].timetz()).timestamp()
    return None


def _readings(text: str, formats: tuple[str, ...] | list[str]) -> list[datetime]:
    found = set()
    for form in formats:
        with contextlib.suppress(ValueError):
            found.add(datetime.strptime(text, form))
    return sorted(found)


def _in_words(text: str) -> float | None:
    import parsedatetime

    calendar = parsedatetime.Calendar(version=parsedatetime.VERSION_CONTEXT_STYLE)
    with contextlib.suppress(ValueError, OverflowError):
        moment, understood = calendar.parseDT(text)
        if understood.hasDateOrTime:
            _refuse_unread(text, [found[-1] for found in calendar.nlp(text) or ()])
            return float(moment.timestamp())
    return None


def _refuse_unread(text: str, phrases: list[str]) -> None:
    """A mistyped `tomorow 9am` must not become 9am today."""
    read = set(re.findall(r"[a-z]+", " ".join(phrases).lower()))
    read |= {"at", "on", "in", "and", "from", "now", "the", "of"}
    if phrases and set(re.findall(r"[a-z]+", text.lower())) - read:
        raise ValueError(text)
