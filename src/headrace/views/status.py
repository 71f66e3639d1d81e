"""A job's status in the words that every view uses."""

from headrace.model.job.info import JobInfo
from headrace.model.job.outcome import describe_end
from headrace.model.job.states import DEPEND, Result

# A job's status, or how one attempt ended, with its label.
LABELS = {
    "completed": "completed",
    "running": "running",
    "retried": "retried",
    "canceled": "canceled",
    "timeout": "timed out",
    "failed": "failed",
    "knock_on": "knock-on",
    "skipped": "skipped",
    "pending": "pending",
}

_DEPENDENCIES_NAMED = 3


def status_of(job: JobInfo) -> str:
    """A key of LABELS: pending, running, timeout, or else its fate."""
    if job.result is Result.TIMEOUT:
        return "timeout"
    return job.fate or ("running" if job.running else "pending")


def failure_of(job: JobInfo) -> str:
    """Such as "exit 2". Empty unless it has ended without success."""
    return describe_end(job.exception, job.waitstatus) if job.result and not job.success else ""


def summary_of(job: JobInfo) -> str:
    """For a table's row: what it waits for, or where it ran and how it ended."""
    if status_of(job) == "pending":
        if job.state is DEPEND:
            named = ", ".join(job.dependencies[:_DEPENDENCIES_NAMED]) or "its dependencies"
            more = job.dependencies[_DEPENDENCIES_NAMED:]
            return f"waits for {named}" + (" and more" if more else "")
        return "held" if job.priority == 0 else "to be retried" if job.attempt else "queued"
    attempt = f"attempt {job.attempt}" if (job.attempt or 0) > 1 else None
    return ", ".join(filter(None, [job.activity, job.nodelist, attempt, failure_of(job)]))
