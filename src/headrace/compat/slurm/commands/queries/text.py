"""Times and sizes as Slurm writes them."""

import os
import time

from headrace.formats.sizes import MEBIBYTE

UNITS = "KMGTP"


def span(seconds: float, padded: bool = False) -> str:
    """`1:05` for squeue and sinfo, and padded, `00:01:05`, for the others."""
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days or padded:
        return f"{days}-" * bool(days) + f"{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def limit(seconds: float | None, padded: bool = False, none: str = "UNLIMITED") -> str:
    return span(seconds, padded) if seconds else none


def date(moment: float | None, none: str = "Unknown") -> str:
    form = os.environ.get("SLURM_TIME_FORMAT", "")
    form = form if "%" in form else "%Y-%m-%dT%H:%M:%S"
    return time.strftime(form, time.localtime(moment)) if moment else none


def size(count: int, unit: str | None = None) -> str:
    """In the given unit, or in the largest that leaves a whole number."""
    if unit:
        amount = count / 1024 ** (UNITS.index(unit) + 1)
        return f"{amount:.0f}{unit}" if amount.is_integer() else f"{amount:.2f}{unit}"
    count, step = (count // MEBIBYTE, 1) if count % MEBIBYTE == 0 else (count // 1024, 0)
    while count and count % 1024 == 0 and step < len(UNITS) - 1:
        count, step = count // 1024, step + 1
    return f"{count}{UNITS[step]}" if count else "0"
