"""Requests that act on active jobs."""

from collections.abc import Generator, Hashable

from msgspec import Raw

from headrace.errors import RefusedError
from headrace.formats import fastjson
from headrace.formats.tree import merged
from headrace.model.job.states import ACTIVE, PENDING, parse_statuses
from headrace.model.job.urgency import parse_urgency
from headrace.model.jobspec.check import check_label
from headrace.protocol import replies, requests
from headrace.server.engine import Engine
from headrace.server.rpc.calls import ANY_EVENT, NEXT_STEP, Call, Waiting
from headrace.server.rpc.context import Context, writes
from headrace.store.listing import rows_by_id

# These are in the job's row, which is written with its every step and read by every listing.
MAX_MEMO_BYTES = 256 * 1024
MAX_NOTE_LENGTH = 65_536
MAX_NOTES_LENGTH = 2**26  # of one cancel, over all its jobs
_SHORT_NOTE_LENGTH = 1024  # is taken for any number of jobs

_SLICE_JOBS = 1000


def check_note(note: str, jobs: int = 1) -> None:
    if len(note) > MAX_NOTE_LENGTH:
        raise RefusedError(f"a note may have {MAX_NOTE_LENGTH:,} characters at most")
    if len(note) > _SHORT_NOTE_LENGTH and len(note) * jobs > MAX_NOTES_LENGTH:
        raise RefusedError(
            f"the note is stored with each of the {jobs:,} jobs, so it may have "
            f"{max(_SHORT_NOTE_LENGTH, MAX_NOTES_LENGTH // jobs):,} characters at most"
        )


@writes(requests.Raise)
def raise_exception(context: Context, call: Call, request: requests.Raise) -> replies.Done:
    check_label(request.type, "an exception's type")
    check_note(request.note)
    job = context.engine.active_job(request.id)
    if request.severity:  # a job can always be ended
        call.client.quotas.rates.spend(job.id, "exceptions", len(request.note))
    context.engine.core.controls.raise_exception(
        job, request.type, request.severity, request.note, call.client.userid
    )
    return {}


@writes(requests.SetUrgency)
def set_urgency(context: Context, call: Call, request: requests.SetUrgency) -> replies.Urgency:
    job = context.engine.active_job(request.id)
    before = job.urgency
    call.client.quotas.rates.spend(job.id, "updates", 0)
    context.engine.core.controls.set_urgency(job, request.urgency, call.client.userid)
    return {"before": before}


@writes(requests.SetUrgencies)
def set_urgencies(
    context: Context, call: Call, request: requests.SetUrgencies
) -> Waiting[replies.Count]:
    engine, urgency, caller = context.engine, parse_urgency(request.urgency), call.client.userid
    owner = caller if request.userid is None else request.userid
    dag = None if request.dag is None else engine.core.workflows.find_dag(owner, request.dag)
    chosen = [
        job.id
        for job in engine.core.jobs.values()
        if job.state in PENDING and request.userid in (None, job.userid)
        if dag in (None, job.dag) and request.name in (None, job.name)
    ]
    if chosen:
        call.client.quotas.rates.spend(chosen[0], "updates", 0)
    engine.scheduling_holds += 1  # or a job of a later slice could start before it is held
    try:
        for number, job_id in enumerate(chosen, 1):
            job = engine.core.jobs.get(job_id)
            if job and job.state in PENDING and job.urgency != urgency:
                engine.core.controls.set_urgency(job, urgency, caller)
            if number % _SLICE_JOBS == 0:
                yield NEXT_STEP
    finally:
        engine.scheduling_holds -= 1
    return {"count": len(chosen)}


@writes(requests.Memo)
def memo(context: Context, call: Call, request: requests.Memo) -> replies.Done:
    job = context.engine.active_job(request.id)
    size, before = len(fastjson.dumps(request.memo)), job.memo or {}
    if size > MAX_MEMO_BYTES or len(fastjson.dumps(merged(before, request.memo))) > max(
        MAX_MEMO_BYTES, len(fastjson.dumps(before))
    ):
        raise RefusedError(
            f"a job's memo may hold {MAX_MEMO_BYTES >> 10} KiB in all; a null removes a key"
        )
    call.client.quotas.rates.spend(job.id, "memos", size)
    context.engine.core.controls.add_memo(job, request.memo)
    return {}


@writes(requests.Kill)
def kill(context: Context, call: Call, request: requests.Kill) -> replies.Done:
    job = context.engine.active_job(request.id)
    context.engine.core.controls.signal(job, request.signal)
    return {}


@writes(requests.Suspend)
def suspend(context: Context, call: Call, request: requests.Suspend) -> replies.Done:
    check_label(request.note, "the note")
    context.engine.core.controls.suspend(context.engine.active_job(request.id), request.note)
    return {}


@writes(requests.Resume)
def resume(context: Context, call: Call, request: requests.Resume) -> replies.Done:
    context.engine.core.controls.resume(context.engine.active_job(request.id))
    return {}


@writes(requests.CancelAll)
def cancel_all(context: Context, call: Call, request: requests.CancelAll) -> Waiting[replies.Count]:
    states = parse_statuses(request.statuses)
    if not states <= ACTIVE:
        raise RefusedError("only active jobs can be canceled; name states such as pending or run")
    engine = context.engine
    chosen = [
        job.id
        for job in engine.core.jobs.values()
        if job.state in states and request.userid in (None, job.userid) and not job.fatal
        if not (job.template.notifies and job.dependencies)  # an --on-end job must report this
    ]
    if request.dry_run:
        return {"count": len(chosen)}
    yield from cancel_in_slices(engine, chosen, request.note, call.client.userid)
    return {"count": len(chosen)}


@writes(requests.CancelJobs)
def cancel_jobs(
    context: Context, call: Call, request: requests.CancelJobs
) -> Waiting[replies.Count]:
    engine = context.engine
    chosen = sorted(engine.core.jobs.keys() & request.ids)
    yield from cancel_in_slices(engine, chosen, request.note, call.client.userid)
    return {"count": len(chosen)}


def cancel_in_slices(
    engine: Engine, ids: list[int], note: str, userid: int
) -> Generator[Hashable, None, None]:
    """The ids ascend, and none of the jobs may be prefetched."""
    check_note(note, len(ids))
    # Hold scheduling, or a core that one canceled job frees would start a job of a later slice.
    # Cancel the newest first, so that a job ends as canceled, not as failed by its dependency.
    engine.scheduling_holds += 1
    try:
        for end in range(len(ids), 0, -_SLICE_JOBS):
            engine.core.controls.cancel_each(
                ids[max(0, end - _SLICE_JOBS) : end][::-1], note, userid
            )
            if end >= _SLICE_JOBS:
                yield NEXT_STEP
    finally:
        engine.scheduling_holds -= 1


@writes(requests.Reap)
def reap(context: Context, call: Call, request: requests.Reap) -> Waiting[replies.Reaped]:
    engine = context.engine
    yield NEXT_STEP  # a submit in this very step is not in the table yet
    while not call.client.closed and engine.store.waitable.exists(request.id):
        if (taken := engine.store.waitable.take(request.id)) is not None:
            return {"row": Raw(rows_by_id(engine.database.connection, [taken])[taken])}
        yield request.id or ANY_EVENT
    return {"row": None}
