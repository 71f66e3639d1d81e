"""Amounts of memory, such as `512M` or `1.5 GiB`. Every unit is a power of 1,024."""

import math
import re

from headrace.errors import FormatError

MEBIBYTE = 2**20

_PREFIXES = "KMGTP"


def parse_size(text: str) -> int:
    """Bytes. A unit is needed, since a bare number means megabytes to some and bytes to others."""
    pattern = r"\s*([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)\s*(?:([KMGTP])I?B?|B)\s*"
    match = re.fullmatch(pattern, text.upper())
    if not match:
        raise FormatError(f"{text!r} is not a size; give a number and a unit, such as 512M or 1.5G")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    size: int = math.ceil(float(match[1]) * 1024**power)
    if size >= 2**62:
        raise FormatError(f"the size {text!r} is too large")
    return size


def encode_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{size / 1024**power:.4g}{_PREFIXES[power - 1] if power else 'B'}"
