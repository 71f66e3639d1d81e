"""What `why` says of suspended jobs, and of queued ones that may get a turn."""

from headrace.core.execution.suspension import cores_of
from headrace.core.job import Job
from headrace.core.why.inquiry import Inquiry, named
from headrace.formats import duration, hostlist
from headrace.formats.jobid import JobID
from headrace.formats.text import plural
from headrace.model.resources.rset import describe


def describe_suspension(inquiry: Inquiry, job: Job) -> str:
    attempt, suspension = job.current, job.current.suspension
    assert suspension
    seconds = duration.encode(max(0.0, inquiry.now - suspension.since))
    text = f"has been suspended on {describe(attempt.holding.nodes).nodelist} for {seconds}"
    if suspension.note:
        text += f" ({suspension.note})"
    if job.duration:
        left = max(0.0, attempt.limit.expiration - suspension.since)
        text += f", with {duration.encode(left)} of its limit left"
    if not suspension.waits:
        return f"{text}; `headrace job resume {JobID(job.id)}` lets it go on"
    return f"{text}; {_awaited(inquiry, job)}"


def prospect_of_turn(inquiry: Inquiry, job: Job) -> str:
    """For a queued job. Empty unless it could take turns with jobs on its nodes."""
    core = inquiry.core
    if not (length := core.turns.slice_of(job)):
        return ""
    nodes = core.queues.nodes_for(job)
    there = (j for j in core.running_jobs() if any(nodes >> r & 1 for r in j.current.on_rank))
    if not any(map(core.turns.slice_of, there)):
        return ""
    return (
        f"it gets turns of {duration.encode(length)} once it is first in its queue, its memory and "
        f"GPUs fit beside the others', and fewer than {core.turns.depth} jobs share the cores"
    )


def _awaited(inquiry: Inquiry, job: Job) -> str:
    core, ranks = inquiry.core, job.current.on_rank
    if down := [core.registry.known[r].whole.host for r in sorted(ranks.keys() - core.registry.up)]:
        return f"it goes on when {hostlist.encode(down)} is in touch again"
    own = cores_of(job)
    near = {other.id: other for rank in ranks for other in core.jobs_on(rank)}.values()
    users = [other for other in near if not other.current.suspension and own & cores_of(other)]
    if not users:
        return "it waits for its cores, which are promised to a job that is about to start"
    others = f" and {plural(len(users) - 1, 'other job')}" if users[1:] else ""
    text = f"it waits for its cores, in use by {named(users[0])}{others}"
    if all(core.turns.gives_turn_to(other, job) for other in users):
        length = max(map(core.turns.slice_of, users))
        text += f", whose turn ends in {duration.encode(length - inquiry.now % length)}"
    return text
