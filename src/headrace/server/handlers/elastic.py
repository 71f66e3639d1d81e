"""Requests that change a running job's size or place, and its metrics."""

from headrace.errors import RefusedError
from headrace.formats import fastjson, hostlist, idset
from headrace.protocol import replies, requests
from headrace.server.handlers.control import check_note
from headrace.server.rpc.calls import Call, Waiting
from headrace.server.rpc.context import Context, writes
from headrace.server.rpc.preconditions import recall_prefetched, steady_job

_LARGEST_REPORT_BYTES = 10_000  # a larger one is refused for its names or their number


@writes(requests.Grow)
def grow(context: Context, call: Call, request: requests.Grow) -> Waiting[replies.Resize]:
    yield from recall_prefetched(context.engine)
    job, by = context.engine.active_job(request.id), _asker(request.by_itself)
    resizing = context.engine.core.resizing
    return {"request": resizing.grow(job, request.count, by, request.shape, request.same_nodes)}


@writes(requests.Shrink)
def shrink(context: Context, call: Call, request: requests.Shrink) -> Waiting[replies.Resize]:
    ranks = set(idset.parse(request.ranks or "", hostlist.MAX_EXPANDED))
    if bool(ranks) == bool(request.count):
        raise RefusedError("give either a count or ranks")
    yield from recall_prefetched(context.engine)
    job, by = context.engine.active_job(request.id), _asker(request.by_itself)
    resizing = context.engine.core.resizing
    return {"request": resizing.shrink(job, by, request.count or 0, ranks, request.by_itself)}


@writes(requests.ConfirmShrink)
def confirm_shrink(context: Context, call: Call, request: requests.ConfirmShrink) -> replies.Resize:
    return {"request": context.engine.core.resizing.confirm(context.engine.active_job(request.id))}


@writes(requests.Metrics)
def metrics(context: Context, call: Call, request: requests.Metrics) -> Waiting[replies.Done]:
    job = yield from steady_job(context.engine, request.id)
    size = min(len(fastjson.dumps(request.values)), _LARGEST_REPORT_BYTES)
    call.client.quotas.rates.spend(job.id, "metrics", size)
    context.engine.core.controls.add_metrics(job, request.values)
    context.engine.core.families.on_metric(job, request.values)
    return {}


@writes(requests.Requeue)
def requeue(context: Context, call: Call, request: requests.Requeue) -> Waiting[replies.Done]:
    check_note(request.note)
    job = yield from steady_job(context.engine, request.id)
    context.engine.core.preemption.requeue(job, request.note or "it was requeued by hand")
    return {}


def _asker(by_itself: bool) -> str:
    return "job" if by_itself else "user"
