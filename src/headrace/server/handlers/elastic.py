"""Requests that change a running job's size or place, and its metrics."""

from headrace.errors import RefusedError
from headrace.formats import fastjson, hostlist, idset
from headrace.protocol import replies, requests
from headrace.server.handlers.control import check_note
from headrace.server.rpc.calls import Call
from headrace.server.rpc.context import Context, writes

_LARGEST_REPORT_BYTES = 10_000  # a larger one is refused for its names or their number


@writes(requests.Grow)
def grow(context: Context, call: Call, request: requests.Grow) -> replies.Resize:
    job, by = context.engine.active_job(request.id), _asker(request.by_itself)
    number = context.engine.core.controls.grow(
        *(job, request.count, by, request.shape, request.same_nodes),
        pools=request.pools,
        seconds=request.duration,
        timeout=request.timeout,
    )
    return {"request": number}


@writes(requests.CancelGrowth)
def cancel_growth(context: Context, call: Call, request: requests.CancelGrowth) -> replies.Resize:
    job = context.engine.active_job(request.id)
    return {"request": context.engine.core.controls.cancel_growth(job)}


@writes(requests.Shrink)
def shrink(context: Context, call: Call, request: requests.Shrink) -> replies.Resize:
    ranks = set(idset.parse(request.ranks or "", hostlist.MAX_EXPANDED))
    if sum(map(bool, (ranks, request.count, request.pools))) != 1:
        raise RefusedError("give either a count or ranks, or else resources")
    job, by = context.engine.active_job(request.id), _asker(request.by_itself)
    controls = context.engine.core.controls
    if request.pools:
        return {"request": controls.shrink_pools(job, request.pools, by)}
    return {"request": controls.shrink(job, by, request.count or 0, ranks, request.by_itself)}


@writes(requests.ConfirmShrink)
def confirm_shrink(context: Context, call: Call, request: requests.ConfirmShrink) -> replies.Resize:
    job = context.engine.active_job(request.id)
    return {"request": context.engine.core.controls.confirm_shrink(job)}


@writes(requests.Metrics)
def metrics(context: Context, call: Call, request: requests.Metrics) -> replies.Done:
    job = context.engine.active_job(request.id)
    size = min(len(fastjson.dumps(request.values)), _LARGEST_REPORT_BYTES)
    call.client.quotas.rates.spend(job.id, "metrics", size)
    context.engine.core.controls.add_metrics(job, request.values)
    return {}


@writes(requests.Requeue)
def requeue(context: Context, call: Call, request: requests.Requeue) -> replies.Done:
    check_note(request.note)
    job = context.engine.active_job(request.id)
    context.engine.core.controls.requeue(job, request.note or "it was requeued by hand")
    return {}


def _asker(by_itself: bool) -> str:
    return "job" if by_itself else "user"
