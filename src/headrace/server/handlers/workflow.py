"""Requests about symbols and reasons."""

import time

from headrace.model.jobspec.dependencies import symbol_name
from headrace.protocol import replies, requests
from headrace.server.rpc.calls import NEXT_STEP, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.server.stored_history import StoredHistory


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
