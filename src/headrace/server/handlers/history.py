"""Requests about the history: statistics, accounting, readings and purging."""

import time

from headrace.errors import RefusedError
from headrace.formats.jobid import JobID
from headrace.model.resources.gpus import total
from headrace.protocol import replies, requests
from headrace.server.instance import history
from headrace.server.rpc.calls import NEXT_STEP, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.store import usage
from headrace.store.purge import count_older

_SLICE_JOBS = 5000


@reads(requests.Stats)
def stats(context: Context, call: Call, request: requests.Stats) -> replies.Stats:
    core = context.engine.core
    nodes = [core.nodes.known[rank].whole for rank in core.nodes.up]
    used = [core.nodes.used_on(node.rank) for node in nodes]
    return {
        "counts": context.engine.store.counts(),
        "resources": {
            "cores": sum(len(node.cores) for node in nodes),
            "gpus": total(node.ngpus for node in nodes),
            "cores_used": sum(cores for cores, _ in used),
            "gpus_used": total(gpus for _, gpus in used),
        },
    }


@reads(requests.Usage)
def report_usage(context: Context, call: Call, request: requests.Usage) -> Waiting[replies.Rows]:
    core, group = context.engine.core, usage.GROUPS.index(request.by)
    totals = yield from context.readers.run(
        lambda connection: usage.ended_usage(connection, request.by, request.since)
    )
    now = time.time()
    usage.accumulate(
        totals,
        ((usage.keys_of(job)[group], usage.amounts_of(job, now)) for job in core.running_jobs()),
    )
    return {"rows": [(key, *amounts) for key, amounts in totals.items()]}


@reads(requests.Readings)
def readings(context: Context, call: Call, request: requests.Readings) -> replies.Readings:
    context.engine.require_known(request.id)
    return {"readings": context.engine.store.readings.of(request.id)}


@writes(requests.Purge)
def purge(context: Context, call: Call, request: requests.Purge) -> Waiting[replies.Purged]:
    engine, now = context.engine, time.time()
    yield NEXT_STEP  # jobs that ended in this step are not in the tables yet
    ids = sorted(set(request.ids or ()))
    for number, job_id in enumerate(ids, 1):
        if number % _SLICE_JOBS == 0:
            yield NEXT_STEP
        if job_id in engine.core.jobs or not engine.store.has_job(job_id):
            problem = "the job is active" if job_id in engine.core.jobs else "no such job"
            raise RefusedError(f"{JobID(job_id)}: {problem}, so nothing was purged")
    ended = history.ended_jobs(engine)
    older_than = 0 if request.age_limit is None else now - request.age_limit
    if request.ids is not None:
        count = len(ids) if request.dry_run else (yield from history.purge_ids(engine, ids))
    elif request.dry_run:
        too_old = yield from context.readers.run(
            lambda connection: count_older(connection, older_than)
        )
        count = max(too_old, 0 if request.num_limit is None else ended - request.num_limit)
    else:
        count = yield from history.purge_oldest(engine, older_than, request.num_limit, now)
    return {"count": count, "inactive": history.ended_jobs(engine)}
