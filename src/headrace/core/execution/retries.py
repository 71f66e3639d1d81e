"""How an attempt ended, and whether another follows. These only read the job."""

from signal import SIGKILL

from headrace.core.job import Job
from headrace.formats.tree import Tree
from headrace.model.job import events
from headrace.model.job.outcome import ALLOCATION_END, JobException
from headrace.model.job.shard import EPILOG
from headrace.model.jobspec.updates import DURATION_PATH, MEM_PATH
from headrace.model.orders import DECLINED, PREEMPT, RESIZE

# The status if no node reported one. A lost node's next agent kills the tasks that it finds.
LOST_STATUS = (128 + SIGKILL) << 8
UNCONFIRMED = "unconfirmed"  # the program let the grace for a shrink go by
# Retried whatever the exit code. "output" is from an --on-output rule that asks for a retry.
_ALWAYS_RETRIED = ("prolog", "output", UNCONFIRMED, ALLOCATION_END)
# The tasks are told to checkpoint and end, and get the job's grace for that.
INTERRUPTIONS = (PREEMPT, RESIZE, ALLOCATION_END)
# An attempt that fails for one of these reasons may be repeated without using up a retry.
FREE_REPEATS = (DECLINED, *INTERRUPTIONS)
MOST_ALLOCATIONS = 3  # in a row, after which a job is taken to be too long for them


def failure_of(job: Job) -> JobException | None:
    """The attempt's failure. An interruption is none if the tasks had ended already."""
    outcome = job.current.outcome
    if outcome.failure and outcome.failure.type in INTERRUPTIONS and not outcome.interrupted:
        return None
    return outcome.failure


def restarts_in_place(job: Job) -> bool:
    """Whether the tasks were stopped for a resize, and will start again on what the job holds."""
    attempt, failure = job.current, failure_of(job)
    if failure is None or failure.type != RESIZE or job.fatal or attempt.suspension:
        return False
    if attempt.scripts.in_prolog:  # a restart would skip a prolog that may be cut off
        return False
    # With a part of it lost or released, it has to queue for a whole allocation.
    shards = attempt.shards.values()
    return all(
        shard.phase < EPILOG or (shard.leaving and attempt.resizing.request) for shard in shards
    )


def status_of(job: Job) -> int:
    """The attempt's wait status, which as a rule is the worst of any shard."""
    attempt = job.current
    leader = attempt.shards[attempt.first_shard].status if job.template.nests else None
    if (
        attempt.outcome.fault or leader is not None
    ):  # the other tasks only ended because that one did
        return attempt.outcome.fault or leader or 0
    worst = -1
    for shard in attempt.shards.values():
        sent_away = shard.leaving and job.template.starts_tasks  # by a shrink, which is no failure
        if shard.status is not None and shard.tasks and not sent_away:
            worst = max(worst, shard.status)
    return LOST_STATUS if worst < 0 else worst


def repeats_for_free(job: Job) -> bool:
    failure = failure_of(job)
    if failure and failure.type == ALLOCATION_END:
        return job.template.requeues and len(job.current.cut_off_in) < MOST_ALLOCATIONS
    larger = job.current.outcome.larger
    return failure is not None and (failure.type in FREE_REPEATS or is_chosen(job, larger))


def is_chosen(job: Job, larger: Tree | None) -> bool:
    """Whether the job ran out of an amount that was chosen for it, and so is not to blame."""
    return larger is not None and all(path in job.auto for path in larger)


def enlargement_of(job: Job) -> events.Sized | events.JobspecUpdate | None:
    """What makes the next attempt ask for more, if this one ran out."""
    if not (larger := job.current.outcome.larger):
        return None
    if not (job.sized and is_chosen(job, larger)):
        return events.JobspecUpdate(larger)
    before = job.sized
    mem, seconds = larger.get(MEM_PATH, before.mem), larger.get(DURATION_PATH, before.duration)
    return events.Sized(mem, seconds, before.runs, sorted({*(before.raised or ()), *larger}))


def deserves_retry(job: Job) -> bool:
    attempt, retry, failure = job.current, job.template.retry, failure_of(job)
    if failure and repeats_for_free(job):
        return not job.fatal
    if attempt.tries > retry.times or job.fatal or not (status_of(job) or failure):
        return False
    if job.has_piped_input:
        return False
    lost = any(not shard.is_live and shard.status is None for shard in attempt.shards.values())
    always = failure is not None and (
        failure.type in _ALWAYS_RETRIED or bool(attempt.outcome.larger)
    )
    return lost or always or retry.covers(status_of(job) >> 8 or 1)
