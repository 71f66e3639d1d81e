"""Requests about symbols, reruns and reasons."""

import time
from collections.abc import Iterator

from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.model.job.urgency import DEFAULT, EXPEDITE
from headrace.model.jobspec.dependencies import symbol_name
from headrace.protocol import replies, requests
from headrace.server.engine import Engine
from headrace.server.rpc.access import check_access
from headrace.server.rpc.calls import NEXT_STEP, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.server.rpc.preconditions import until_running
from headrace.server.stored_history import StoredHistory
from headrace.store import lineage

_SLICE_JOBS = 500


@writes(requests.Emit)
def emit(context: Context, call: Call, request: requests.Emit) -> replies.Done:
    job = context.engine.active_job(request.id)
    context.engine.core.workflows.emit(job, request.symbol)
    return {}


@writes(requests.ClearSymbol)
def clear_symbol(context: Context, call: Call, request: requests.ClearSymbol) -> replies.Done:
    name = symbol_name(request.symbol)
    context.engine.core.workflows.clear_symbol(name, request.is_global, call.client.userid)
    return {}


@writes(requests.SendMessage)
def send_message(context: Context, call: Call, request: requests.SendMessage) -> replies.Done:
    name = symbol_name(request.name)
    context.engine.core.workflows.send_message(name, request.is_global, call.client.userid)
    return {}


@reads(requests.Why)
def why(context: Context, call: Call, request: requests.Why) -> Waiting[replies.Why]:
    engine = context.engine
    job, history = engine.any_job(request.id), StoredHistory(engine)
    for _ in engine.core.prepare_to_explain(job, history, time.time()):
        yield NEXT_STEP
    # Meanwhile the job may have ended, or a failed commit have replaced the core and the store.
    job, history = engine.any_job(request.id), StoredHistory(engine)
    return engine.core.explain(job, history, time.time(), engine.scheduling, call.client.is_owner)


@writes(requests.Rerun)
def rerun(context: Context, call: Call, request: requests.Rerun) -> Waiting[replies.Reruns]:
    engine, userid = context.engine, call.client.userid
    # Jobs that are about to be taken down must be on record before they are looked up.
    while engine.core.busy:
        yield NEXT_STEP
    yield NEXT_STEP
    dag = engine.core.workflows.find_dag(userid, request.dag) if request.dag is not None else None
    if request.ids is None:
        roots = yield from context.readers.run(
            lambda connection: lineage.failed_jobs(connection, userid, dag, request.canceled)
        )
    else:
        roots = [_latest_ended(engine, job_id) for job_id in dict.fromkeys(request.ids)]
    chosen = yield from context.readers.run(
        lambda connection: lineage.with_those_taken_down(connection, roots)
    )
    if not call.client.is_owner:
        chosen = [job_id for job_id in chosen if engine.user_of(job_id) == userid]
    if request.dry_run or not chosen:
        return {"reruns": [(job_id, None) for job_id in chosen]}
    if not (queues := engine.core.queues).open_to_all:
        for original in filter(None, map(engine.store.job, chosen)):
            queues.require_enabled(queues.of(original))
            check_access(queues.of(original), original.userid)
    if engine.core.users.are_limited:
        engine.core.users.check_reruns(filter(None, map(engine.store.job, chosen)))
    # Only the first slice is checked, to avoid reading every job twice. A later job whose
    # deadline has passed is rerun, and fails at once.
    for original in filter(None, map(engine.store.job, chosen[:_SLICE_JOBS])):
        engine.core.workflows.check_rerun(original)
    reruns: list[tuple[int, int]] = []
    with engine.core.workflows.rerunning():
        for start in range(0, len(chosen), _SLICE_JOBS):
            yield from until_running(context)
            reruns += _rerun_all(engine, chosen[start : start + _SLICE_JOBS], call.client.is_owner)
            yield NEXT_STEP
    return {"reruns": reruns}


def _rerun_all(engine: Engine, ids: list[int], by_owner: bool) -> Iterator[tuple[int, int]]:
    for job_id in ids:
        # Another client may have rerun or purged it meanwhile.
        original = engine.store.job(job_id)
        if original and not engine.store.workflows.replacement(job_id):
            new_id = engine.core.workflows.rerun(original, EXPEDITE if by_owner else DEFAULT)
            engine.store.jobspecs.copy_job(job_id, new_id)
            engine.store.numbers.pass_on(job_id, new_id)
            yield job_id, new_id


def _latest_ended(engine: Engine, job_id: int) -> int:
    latest = engine.core.workflows.latest_rerun(job_id)
    try:
        engine.require_known(latest)
    except RefusedError as error:
        raise type(error)(f"{JobID(job_id)}: {error}") from None
    if latest in engine.core.jobs or engine.core.ended_in_this_step(latest):
        which = "it" if latest == job_id else f"its rerun {JobID(latest)}"
        raise RefusedError(f"{JobID(job_id)} cannot be rerun while {which} is active")
    return latest
