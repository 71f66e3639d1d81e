"""What `why` says under the `learned` policy: a job's predicted run time, and its place by that."""

import math
from itertools import takewhile

from headrace.core.core import Core
from headrace.core.job import Job
from headrace.core.queue.pending import PendingQueue
from headrace.core.queue.reasons import Reasons
from headrace.core.why.inquiry import Inquiry
from headrace.core.why.lineups import Ahead
from headrace.core.why.runtimes import Estimate, unknown_end
from headrace.formats import duration
from headrace.formats.text import plural
from headrace.model.job.explanation import Explanation
from headrace.sched.learned import Outlook, in_turn


def in_predicted_turn(core: Core, queue: PendingQueue, now: float) -> list[tuple[Job, Outlook]]:
    """The jobs within the queue depth as `learned` orders them. None under another policy."""
    if not (predictions := core.policy.predictions):
        return []
    jobs = sorted(queue.asked.values(), key=queue.key)
    return in_turn(((job, predictions.outlook(job.id, queue.key(job))) for job in jobs), now)


def ahead_by_prediction(inquiry: Inquiry, job: Job) -> Ahead | None:
    queue = inquiry.core.allocation.pending_of(job)
    if job.id not in queue.asked:
        return None
    if not (entries := in_predicted_turn(inquiry.core, queue, inquiry.now)):
        return None
    ahead = list(takewhile(lambda entry: entry[0] is not job, entries))
    unknown = next((other for other, outlook in ahead if outlook.area == math.inf), None)
    work: Estimate = unknown_end(unknown) if unknown else sum(o.area for _, o in ahead)
    return Ahead(len(ahead), True, ahead[0][0] if ahead else None, work)


def describe_prediction(inquiry: Inquiry, job: Job, facts: Explanation) -> str:
    """For a job that is queued or running."""
    if not (predictions := inquiry.core.policy.predictions):
        return ""
    seconds, runs = predictions.of(job)
    text = ""
    if runs:
        facts["predicted_runtime"] = seconds
        text = (
            f"; {plural(runs, 'earlier job')} of its kind {'predict' if runs > 1 else 'predicts'}"
        )
        text += f" a run of {duration.encode(max(seconds, 0.001))}"
    if job.running:
        return text
    text = text or "; no earlier job of its kind predicts its run"
    if not Reasons(inquiry.core, inquiry.now, inquiry.instance_runs).of(job).in_turn:
        return text
    if (left := predictions.overdue_at(job) - inquiry.now) > 0:
        return f"{text}, and smaller jobs may go first for another {duration.encode(left)}"
    return f"{text}, and it has waited so long that smaller jobs no longer go first"
