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
        return _wait_of(job)
    if job.root_cause and not job.t_run:
        return f"never ran because of {job.root_cause.f58}"
    attempt = f"attempt {job.attempt}" if (job.attempt or 0) > 1 else None
    return ", ".join(filter(None, [job.activity, job.nodelist, attempt, failure_of(job)]))


def _wait_of(job: JobInfo) -> str:
    if job.state is DEPEND:
        named = ", ".join(
            "its begin time" if each.startswith("begin-time=") else each
            for each in job.dependencies[:_DEPENDENCIES_NAMED]
        )
        more = " and more" if len(job.dependencies) > _DEPENDENCIES_NAMED else ""
        return f"waits for {named or 'its dependencies'}{more}"
    if job.priority == 0:
        return "held"
    reason = job.annotations.get("sched", {}).get("reason")
    return ", ".join(filter(None, ["to be retried" if job.attempt else "queued", reason]))
