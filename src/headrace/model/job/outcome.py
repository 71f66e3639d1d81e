"""How a job ended: its exception, its exit code, and both in words."""

import signal
from typing import NamedTuple, TypeGuard

from headrace.model.job.states import Result

CANCELED_BEFORE_START = -128
# Ends the note of a prefetched job whose node was lost.
ONLY_SENT_AHEAD = "the job had only been sent ahead, but may have started there"
MAX_FAILS = "--max-fails="  # begins the note of a job that was canceled for the failures of others
ALLOCATION_END = "allocation-end"  # the type of failure when a provider's nodes go away


class JobException(NamedTuple):
    """Something out of the ordinary that happened to a job. Severity 0 is fatal."""

    type: str
    severity: int
    note: str


def returncode_of(result: Result | None, waitstatus: int | None) -> int | None:
    """The exit code, or minus the signal. Only a job that completed has 0."""
    if result is None:
        return None
    if waitstatus:
        return -(waitstatus & 0x7F) or waitstatus >> 8
    if result is Result.COMPLETED:
        return 0
    return CANCELED_BEFORE_START if result is Result.CANCELED and waitstatus is None else 1


def exit_code_of(returncode: int) -> int:
    """The status with which a command that waited for the job exits."""
    if returncode >= 0:
        return returncode
    return 1 if returncode == CANCELED_BEFORE_START else 128 - returncode


def is_by_max_fails(exception: JobException | None) -> TypeGuard[JobException]:
    return exception is not None and exception.note.startswith(MAX_FAILS)


def describe_end(exception: JobException | None, waitstatus: int | None) -> str:
    """A phrase that can follow the job's id."""
    if exception and exception.severity == 0:
        if exception.type == "timeout":
            return "reached its time limit"
        if exception.type == ALLOCATION_END:
            return f"was cut off: {exception.note}"
        if exception.type == "preempt":
            return f"was preempted: {exception.note}"
        if exception.type == "resize" and exception.note.startswith(("it grows", "it shrinks")):
            return f"was stopped because {exception.note}"
        opening = "was canceled" if exception.type == "cancel" else f"failed ({exception.type})"
        return f"{opening}: {exception.note}" if exception.note else opening
    code = (waitstatus or 0) >> 8
    if not code:
        return "completed"
    name = signal_name(code - 128)
    return f"exited with code {code}" + (f" ({name})" if name else "")


def signal_name(number: int) -> str | None:
    return signal.strsignal(number) if 0 < number < 32 else None
