"""What a job that no longer waits has waited for, from the scheduler's eventlog."""

from collections import defaultdict
from itertools import pairwise

from headrace.core.job import Job
from headrace.core.why.inquiry import Inquiry, named
from headrace.formats import duration
from headrace.formats.jobid import JobID
from headrace.model.job.explanation import Explanation, PastWait

_WORTH_SAYING_SECONDS = 1.0
_REASONS_SAID = 3
_UNRECORDED = "unrecorded"
_PHRASES = {
    "gpus": "for GPUs",
    "pool": "for units of a pool",
    "groups": "for room in one group",
    "priority": "for its turn",
    "fair-share": "with a lower fair share",
    "user-limit": "at its user's limit",
    "node-drained": "for a drained node",
    "node-down": "for a node that was down",
    "no-nodes": "for nodes to join",
    "allocation-ends": "for an allocation with time left",
    "queue-stopped": "in a stopped queue",
    "instance-stopped": "for the instance",
    "no-scheduler": "for a scheduling policy",
    "held": "on hold",
    "throttle": "for its throttle",
    "retry-delay": "for its retry delay",
    "start-at": "for its --start-at",
    "reclaiming": "for malleable jobs to shrink",
    _UNRECORDED: "before any reason was recorded",
}


def describe_past_wait(inquiry: Inquiry, job: Job, facts: Explanation) -> str:
    """Of its latest wait, which ended in an attempt or in the job's end."""
    if not (waits := _waits(inquiry, job)):
        return ""
    facts["waits"] = waits
    if (total := sum(wait["seconds"] for wait in waits)) < _WORTH_SAYING_SECONDS:
        return ""
    opening = f"; it had waited {duration.encode(total)}"
    if not waits[1:]:
        return f"{opening} {_phrase(inquiry, waits[0])}"
    parts = (
        f"{duration.encode(w['seconds'])} {_phrase(inquiry, w)}" for w in waits[:_REASONS_SAID]
    )
    return f"{opening}, of that {' and '.join(parts)}"


def _waits(inquiry: Inquiry, job: Job) -> list[PastWait]:
    """The time under each reason, the longest first, with the job that it was longest behind."""
    attempt = job.current.number if job.running else job.next_attempt
    entries = [
        (event.timestamp, event.context["reason"], event.context.get("behind"))
        for event in inquiry.history.sched_events(job.id)
        if event.context and event.context.get("attempt", 1) == attempt
    ]
    if not entries or not (end := job.t_run if job.running else job.t_cleanup):
        return []
    if attempt == 1 and job.t_sched:
        time, reason, behind = entries[0]
        if time - job.t_sched > _WORTH_SAYING_SECONDS:
            reason, behind = _UNRECORDED, None
        entries.insert(0, (job.t_sched, reason, behind))
    spans: dict[str, dict[int | None, float]] = {}
    for (time, reason, behind), (until, *_) in pairwise([*entries, (end, "", None)]):
        each = spans.setdefault(reason, defaultdict(float))
        each[behind] += max(0.0, min(until, end) - time)
    waits: list[PastWait] = [
        {"reason": reason, "seconds": sum(each.values()), "behind": max(each, key=each.__getitem__)}
        for reason, each in spans.items()
    ]
    return sorted(waits, key=lambda wait: -wait["seconds"])


def _phrase(inquiry: Inquiry, wait: PastWait) -> str:
    phrase = _PHRASES.get(wait["reason"], f"for {wait['reason']}")
    if not (behind := wait["behind"]):
        return phrase
    other = inquiry.history.job(behind)  # None once it is purged
    return f"{phrase} behind {named(other) if other else JobID(behind)}"
