"""The values of Slurm's options, as its manual pages spell them."""

import math
import re
import time
from datetime import datetime, timedelta

from headrace.errors import FormatError
from headrace.formats import duration, idset
from headrace.formats.signals import signal_number
from headrace.formats.sizes import parse_size
from headrace.model.job.urgency import DEFAULT, EXPEDITE

_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_UNITS = {"": 1, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
_DATES = ("%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y")


def count(text: str, least: int = 1) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or int(text) < least:
        raise FormatError(f"{text!r} is not a number of {least} or more")
    return int(text)


def integer(text: str) -> int:
    return -count(text[1:], 0) if text.startswith("-") else count(text, 0)


def nice(given: int) -> int:
    """`True` is the option without a value."""
    return 100 if given is True else given


def urgency(nice: int) -> int:
    """Each doubling of the nice value takes one off."""
    return max(1, min(DEFAULT - int(math.copysign(nice.bit_length(), nice)), EXPEDITE - 1))


def node_range(text: str) -> tuple[int, int]:
    least, _, most = text.partition("-")
    return count(least), count(most or least, count(least))


def memory(text: str) -> int:
    """Bytes. A bare number is mebibytes."""
    return parse_size(text + "M" if text.isdecimal() else text)


def time_limit(text: str) -> float:
    """Seconds, or 0 for none. Unlike `-t`, Slurm has a meaning for `10:30`: minutes and seconds."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return 0.0
    if not (match := re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)):
        return float(duration.parse_time_limit(text))
    parts = list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return int(match[1] or 0) * 86400.0 + seconds


def moment(text: str) -> float:
    """A time of day that has passed means tomorrow's."""
    word, now = text.lower().replace(" ", ""), datetime.now()
    if match := re.fullmatch(r"now(?:([-+][0-9]{1,9})([a-z]*?)s?)?", word):
        if (match[2] or "") in _UNITS:
            return time.time() + int(match[1] or 0) * _UNITS[match[2] or ""]
    elif word in ("today", "tomorrow"):
        day = now + timedelta(days=word == "tomorrow")
        return datetime.combine(day, datetime.min.time()).timestamp()
    word = f"{_HOURS[word]}:00" if word in _HOURS else word
    dated = (f"{date}{join}{clock}" for date in _DATES for join in "T-" for clock in _CLOCKS)
    for form in (*_CLOCKS, *_DATES, *dated):
        try:
            found = datetime.strptime(word, form)
        except ValueError:
            continue
        if form in _CLOCKS:
            found = datetime.combine(now, found.time())
            found += timedelta(days=found < now)
        return found.timestamp()
    raise FormatError(f"{text!r} is not a time such as 16:00, now+1hour or 2030-06-21T08:00")


def array(text: str) -> tuple[list[range], int | None]:
    """The indexes, and how many may run at once."""
    spans, percent, at_once = text.partition("%")
    ranges: list[range] = []
    total = 0
    for span in spans.removeprefix("[").removesuffix("]").split(","):
        if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]+))?)?", span)):
            raise FormatError(f"{span!r} is not a number or a range such as 1-9 or 1-9:2")
        some = range(int(match[1]), int(match[2] or match[1]) + 1, count(match[3] or "1"))
        if not some or (total := total + len(some)) > idset.MAX_EXPANDED:
            raise FormatError(f"{text!r:.60} must name from 1 to {idset.MAX_EXPANDED:,} ids")
        if len(ranges) + (1 if some.step == 1 else len(some)) > idset.MAX_RANGES:
            raise FormatError(f"{text!r:.60} may name {idset.MAX_RANGES:,} ids at most with a step")
        ranges += [some] if some.step == 1 else (range(n, n + 1) for n in some)
    return list(idset.joined(ranges)), (count(at_once, 0) or None) if percent else None


def gpus(text: str) -> tuple[int, str]:
    """The number and the model in `2` or `a100:2`."""
    model, _, number = text.rpartition(":")
    if "," in model:
        raise FormatError("a job takes one model of GPU")
    return count(number, 0), model


def gres(text: str) -> dict[str, tuple[int, str]]:
    """The number and the type of each name in `gpu:a100:2,tmp:10G`."""
    found: dict[str, tuple[int, str]] = {}
    for entry in () if text.lower() == "none" else text.split(","):
        name, *rest = entry.removeprefix("gres:").removeprefix("gres/").split(":")
        number = rest.pop() if rest and re.fullmatch("[0-9]+[kmgtp]?b?", rest[-1], re.I) else "1"
        if not name or name in found or len(rest) > 1:
            raise FormatError(f"{text!r} is not a list of NAME[:TYPE][:COUNT], with each name once")
        found[name] = count(number, 0) if number.isdecimal() else parse_size(number), "".join(rest)
    return found


def licenses(text: str) -> dict[str, int]:
    pairs = (entry.partition(":") for entry in text.split(","))
    return {name: count(number or "1") for name, _, number in pairs}


def warning(text: str) -> tuple[bool, int, int]:
    """Of `[B:]SIGNAL[@SECONDS]`: whether it is for the script, the signal, and the seconds."""
    scope, _, rest = text.upper().rpartition(":")
    if scope.strip("BR"):
        raise FormatError(f"{text!r} is not of the form [B:]SIGNAL[@SECONDS]")
    name, _, seconds = rest.partition("@")
    return "B" in scope, signal_number(name), count(seconds or "60", 0)


def constraint(text: str) -> str:
    """As a query for --requires."""
    if re.search(r"[\[\]*]", text):
        raise FormatError("counts and brackets are not offered; & | and parentheses are")
    return text.replace(",", "&")


def task_map(text: str) -> str:
    """How tasks are dealt to nodes. The later levels, within a node, are always in blocks."""
    first = re.split("[:,]", text.lower())[0]
    if first.startswith("plane="):
        return f"cyclic:{count(first[6:])}"
    if first not in ("*", "block", "cyclic"):
        raise FormatError("block, cyclic and plane=SIZE are offered")
    return first.replace("*", "block")


def binding(text: str) -> str:
    """Of --cpu-bind or --gpu-bind, as the value of `-o cpu-affinity` or `-o gpu-affinity`."""
    kind, _, listed = re.sub("^(v|verbose|q|quiet)(,|$)|,(v|verbose)$", "", text).partition(":")
    if kind in ("map_cpu", "map_gpu") and re.fullmatch("[0-9]+(,[0-9]+)*", listed):
        return "map:" + listed.replace(",", ";")
    if kind in ("mask_cpu", "mask_gpu"):
        return "map:" + ";".join("0x" + mask.removeprefix("0x") for mask in listed.split(","))
    if kind in ("no", "none"):
        return "off"
    if kind.removesuffix("s") in ("", "core", "thread", "rank", "closest", "single", "per_task"):
        return "per-task"
    raise FormatError(f"{text!r} is not offered; none, cores, closest, a map and a mask are")
