"""Durations such as `1.5h` (RFC 23), and the usual others: `1h30m`, `90 min`, `1:30:00`."""

import math
import re

from headrace.errors import FormatError

_MAX_LENGTH = 500
_UNIT_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_DECIMAL = r"\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_HEXADECIMAL = r"\+?0[xX][0-9a-fA-F]+(?:\.[0-9a-fA-F]*)?(?:[pP][-+]?[0-9]{1,3})?"
_WORD_SECONDS = {
    word: seconds
    for words, seconds in (
        ("ms msec", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    )
    for word in words.split()
}
_TERM = r"([0-9]{1,12}(?:\.[0-9]+)?)\s*([a-z]+)\s*"


def parse(text: str, default_unit: str = "s") -> float:
    """Seconds, or `math.inf`."""
    text = text.strip()
    if len(text) > _MAX_LENGTH:
        raise FormatError(f"the duration {text!r:.60} has more than {_MAX_LENGTH} characters")
    if text.lower() in ("inf", "infinity", "unlimited"):
        return math.inf
    if ":" in text:
        return _from_clock(text)
    match = re.fullmatch(rf"(?:({_HEXADECIMAL})|({_DECIMAL}))(ms|[smhd])?", text)
    if not match:
        return _from_terms(text)
    try:
        number = float.fromhex(match[1]) if match[1] else float(match[2])
    except OverflowError:
        number = math.inf
    seconds = number * _UNIT_SECONDS[match[3] or default_unit]
    if seconds == math.inf:
        raise FormatError(f"the duration {text!r} is too large; write inf for no limit")
    return seconds


def parse_time_limit(text: str) -> float:
    """Seconds, with 0 for no limit. A bare number is minutes, as in `flux submit -t`."""
    seconds = parse(text, default_unit="m")
    return 0.0 if seconds == math.inf else seconds


def _from_terms(text: str) -> float:
    terms = re.findall(_TERM, text.lower()) if re.fullmatch(f"({_TERM})+", text.lower()) else []
    if not terms or any(unit not in _WORD_SECONDS for _, unit in terms):
        raise FormatError(
            f"{text!r} is not a duration; give a number of zero or more with a unit "
            "(ms, s, m, h or d), such as 90s, 1.5h or 1h30m"
        )
    return sum(float(number) * _WORD_SECONDS[unit] for number, unit in terms)


def _from_clock(text: str) -> float:
    if match := re.fullmatch(r"([0-9]+):([0-9]{2})", text):
        raise FormatError(
            f"{text!r} is ambiguous; write {text}:00 for hours and minutes, "
            f"or 0:{match[1]:0>2}:{match[2]} for minutes and seconds"
        )
    match = re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,6}):([0-5]?[0-9]):([0-5]?[0-9])", text)
    if not match:
        raise FormatError(f"{text!r} is not a duration; write H:MM:SS or D-HH:MM:SS")
    days, hours, minutes, whole_seconds = (int(part or 0) for part in match.groups())
    return float(((days * 24 + hours) * 60 + minutes) * 60 + whole_seconds)


def to_microseconds(seconds: float) -> float:
    """Keeps stored times short. `round(seconds, 6)` goes through text, and is far slower."""
    return (seconds * 1e6 + 0.5) // 1 / 1e6


def encode(seconds: float) -> str:
    """A short form for people, to four significant digits."""
    if seconds == math.inf:
        return "inf"
    if seconds < 10:
        return f"{seconds:.3f}s" if seconds >= 0.001 else "0s"
    unit = next((unit for unit in "dhm" if seconds >= _UNIT_SECONDS[unit]), "s")
    return f"{seconds / _UNIT_SECONDS[unit]:.4g}{unit}"
