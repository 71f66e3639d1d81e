"""Points in time as people write them: `-2h`, `2030-06-21 8am`, `last Monday`, `in an hour`.

A time is an offset, a timestamp, ISO 8601, or a day and a time of day in either order. Every word
must be understood, and a time that does not exist or has two readings is refused.
"""

import calendar
import contextlib
import math
import re
import time
from collections.abc import Iterable
from datetime import date, datetime, timedelta

from headrace.errors import FormatError
from headrace.formats import duration

_MAX_LENGTH = 500
# Flux reads times with parsedatetime. The hours here and the defaults in `_day` are its own.
_HOURS = {"midnight": 0, "morning": 6, "noon": 12, "afternoon": 13, "eod": 17, "evening": 18}
_HOURS |= {"night": 21, "tonight": 21}
_CLOCK = re.compile(
    rf"\b(\d\d?(?::\d\d){{0,2}} ?[ap]m?|\d\d?(?::\d\d){{1,2}}|{'|'.join(_HOURS)})\b"
    r"(?: ?([-+]\d\d:?\d\d|utc|gmt|z)\b)?"
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p", "%I:%M:%S%p")
_WITHOUT_YEAR = ("%m/%d", "%d/%m", "%m-%d", "%d-%m", "%d %b", "%d %B", "%b %d", "%B %d")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_FILLER = re.compile(r"\b(?:at|on|of|the|and)\b|(?<=\d)(?:st|nd|rd|th)\b|,")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_STEPS = {"last": -1, "this": 0, "next": 1}
_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1, "last": -1, "this": 0, "": 0}
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def parse_when(text: str) -> float:
    """Seconds since the epoch."""
    text = " ".join(text.split())
    if len(text) > _MAX_LENGTH:
        raise FormatError(f"the time {text!r:.60} has more than {_MAX_LENGTH} characters")
    if text[:1] in ("+", "-"):
        seconds = duration.parse(text[1:])
        if seconds == math.inf:
            raise FormatError(f"{text!r} is not a time")
        return time.time() + (seconds if text[0] == "+" else -seconds)
    stamp = text.removeprefix("@")
    if stamp.replace(".", "", 1).isdecimal() and 1e9 <= float(stamp) < 1e11:
        return float(stamp)
    try:
        return _timestamp(_moment(text), text)
    except FormatError:
        raise
    except (ValueError, OverflowError):
        raise FormatError(
            f"{text!r} is not a time; write an offset such as +10m or -2h, "
            "or a date such as '2030-06-21 8am'"
        ) from None


def _moment(text: str) -> datetime:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    now = datetime.fromtimestamp(time.time())
    rest = _FILLER.sub(" ", text.lower())
    clock = _CLOCK.search(rest)
    local_zones = [name.lower() for name in time.tzname]
    words = [word for word in _CLOCK.sub(" ", rest, count=1).split() if word not in local_zones]
    if not clock:
        if words in ([], ["last"], ["this"]):  # these name a day only as in `last night`
            raise ValueError(text)
        return _day(words, now, text)
    hour = f"{_HOURS[clock[1]]}:00" if clock[1] in _HOURS else clock[1].replace(" ", "")
    zone = "+0000" if (clock[2] or "").isalpha() else clock[2] or ""
    forms = [form + "%z" for form in _CLOCKS] if zone else _CLOCKS
    [reading] = _readings(re.sub("[ap]$", r"\g<0>m", hour) + zone, forms)
    return datetime.combine(_day(words, now, text), reading.timetz())


def _day(words: list[str], now: datetime, text: str) -> datetime:
    """The day, at the time that is meant if the text gives no time of day."""
    phrase, nine = " ".join(words), now.replace(hour=9, minute=0, second=0, microsecond=0, fold=0)
    if phrase in _NEAR_DAYS:
        return nine + timedelta(_NEAR_DAYS[phrase])
    if len(words) == 1 and (weekday := _weekday(phrase)) is not None:
        return now + timedelta((weekday - now.weekday()) % 7 or 7)
    if len(words) == 2 and words[0] in _STEPS:
        step, unit = _STEPS[words[0]], words[1]
        if (weekday := _weekday(unit)) is not None:
            ahead = weekday - now.weekday()
            return nine + timedelta(-(-ahead % 7 or 7) if step < 0 else ahead + 7 * step)
        if unit == "hour":
            return nine.replace(hour=now.hour) + timedelta(hours=step)
        if unit in ("day", "week"):
            return nine + timedelta(step * (7 if unit == "week" else 1))
        if unit == "month":
            return _months_later(nine.replace(day=1), step)
        if unit == "year":
            return nine.replace(year=now.year + step, month=1, day=1)
    return _date(words, now, text) or _relative(words, now)


def _date(words: list[str], now: datetime, text: str) -> datetime | None:
    """With a year, its midnight. Without one, the next such day, at the present time of day."""
    weekday = _weekday(words[0])
    phrase = " ".join(words if weekday is None else words[1:])
    days = _readings(phrase, (*_DATES, *_NAMED_MONTHS))
    for form in "%m/%d/%Y", "%m/%d/%y", "%d/%m/%Y":  # with a year and slashes, the month is first
        days = days or _readings(phrase, [form])
    if not days:
        forms, upcoming = [f"{form} %Y" for form in _WITHOUT_YEAR], set[date]()
        for year in now.year, now.year + 1:
            upcoming |= {day.date() for day in _readings(f"{phrase} {year}", forms)}
        within = now.date(), _months_later(now, 12).date()
        days = [datetime.combine(d, now.time()) for d in upcoming if within[0] <= d < within[1]]
    if len(days) > 1:
        choices = " or ".join(day.date().isoformat() for day in sorted(days))
        raise FormatError(f"the date in {text!r} is ambiguous; write {choices}")
    if days and weekday not in (None, days[0].weekday()):
        raise FormatError(f"{days[0].date()} is a {days[0]:%A}; correct the day in {text!r}")
    return days[0] if days else None


def _relative(words: list[str], now: datetime) -> datetime:
    """`now`, `in an hour`, `2 days ago` or `90 minutes from now`."""
    numbers = {"a": "1", "an": "1"} | {word: str(n) for n, word in enumerate(_NUMBERS, 1)}
    phrase = " ".join(numbers.get(word, word) for word in words)
    sign = -1 if phrase.endswith(" ago") and not phrase.startswith("in ") else 1
    phrase = phrase.removesuffix(" ago" if sign < 0 else " from now").removeprefix("in ")
    if match := re.fullmatch(r"(\d+) ?(month|year)s?", phrase):
        return _months_later(now, sign * int(match[1]) * (12 if match[2] == "year" else 1))
    if not phrase[-1:].isalpha():  # a bare number might be a year, an hour or seconds
        raise ValueError(phrase)
    try:
        seconds = 0 if phrase == "now" else duration.parse(phrase)
    except FormatError:
        raise ValueError(phrase) from None
    return datetime.fromtimestamp(now.timestamp() + sign * seconds).astimezone()


def _timestamp(moment: datetime, text: str) -> float:
    """A change of the clocks skips some local times, and repeats others."""
    first, second = (moment.replace(fold=fold).timestamp() for fold in (0, 1))
    if first == second:
        return first
    readings = [datetime.fromtimestamp(stamp).astimezone() for stamp in sorted((first, second))]
    named = [one for one in readings if str(one.tzname()).lower() in text.lower().split()]
    if first < second and len(named) == 1:
        return named[0].timestamp()
    choices = " or ".join(one.isoformat(timespec="minutes") for one in readings)
    if first > second:
        raise FormatError(f"{text!r} is skipped when the clocks go forward; write {choices}")
    raise FormatError(f"{text!r} comes twice when the clocks go back; write {choices}")


def _weekday(word: str) -> int | None:
    return next((n for n, name in enumerate(_WEEKDAYS) if word[2:] and name.startswith(word)), None)


def _months_later(moment: datetime, months: int) -> datetime:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    return moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))


def _readings(text: str, forms: Iterable[str]) -> list[datetime]:
    found = set()
    for form in forms:
        with contextlib.suppress(ValueError):
            found.add(datetime.strptime(text, form))
    return list(found)
