"""How a job ended, in words."""

import signal

from headrace.model.job.attempt import JobException


def describe_end(exception: JobException | None, waitstatus: int | None) -> str:
    """A phrase that can follow the job's id."""
    if exception and exception.severity == 0:
        if exception.type == "timeout":
            return "reached its time limit"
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
