"""How long the jobs around a nested instance have been suspended, which its clocks cannot tell.

The agent of such a job writes the sum to a file before it lets the job go on.
"""

import contextlib
import os

FILES_VARIABLE = "HEADRACE_FROZEN_FILES"  # one for each enclosing job

_FILES = [path for path in os.environ.get(FILES_VARIABLE, "").split("\n") if path]


def files_within(path: str) -> str:
    """The variable's value for an instance inside a job of this one."""
    return "\n".join([*_FILES, path])


def record_time_frozen(path: str, seconds: float) -> None:
    """Call only while those who read it are stopped."""
    with contextlib.suppress(OSError), open(path, "w") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(repr(seconds))


def time_frozen() -> float:
    total = 0.0
    for path in _FILES:
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            total += float(file.read())
    return total
