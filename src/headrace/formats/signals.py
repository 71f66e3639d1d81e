"""Signals by name or number, and the warning of `--signal`."""

import signal

from headrace.errors import FormatError
from headrace.formats import duration
from headrace.formats.tree import Tree


def signal_number(text: str) -> int:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name in signal.Signals.__members__:
        return int(signal.Signals[name])
    if text.isdecimal() and len(text) < 3 and 0 < int(text) < signal.NSIG:
        return int(text)
    raise FormatError(f"{text!r} is not a signal; name one such as TERM, SIGUSR1 or 9")


def parse_warning(text: str) -> Tree:
    """`[SIGNAL][@TIME]` as the shell option `signal`."""
    name, _, before = text.partition("@")
    return {"signum": signal_number(name or "USR1"), "timeleft": duration.parse(before or "60")}
