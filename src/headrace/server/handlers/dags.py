"""Requests about named DAGs. A name means the asking job's own DAG, or else the user's latest."""

from msgspec import Raw

from headrace.protocol import replies, requests
from headrace.server.handlers.control import cancel_in_slices, check_note
from headrace.server.rpc.access import visible_row
from headrace.server.rpc.calls import Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.store import lineage, listing


@reads(requests.FindDag)
def find_dag(context: Context, call: Call, request: requests.FindDag) -> replies.DagId:
    core, userid = context.engine.core, call.client.userid
    own = core.workflows.own_dag(userid, request.name, core.jobs.get(request.asker or 0))
    return {"dag": own or core.workflows.find_dag(userid, request.name), "is_own": bool(own)}


@reads(requests.ListDags)
def list_dags(context: Context, call: Call, request: requests.ListDags) -> replies.Dags:
    engine = context.engine
    ids = engine.store.workflows.dags_of(call.client.userid, request.before, request.limit)
    return {"dags": engine.core.workflows.describe_dags(ids)}


@reads(requests.DagStatus)
def dag_status(
    context: Context, call: Call, request: requests.DagStatus
) -> Waiting[replies.DagStatus]:
    engine = context.engine
    while request.wait and not engine.core.workflows.dag_is_done(request.dag):
        ended = engine.core.workflows.count_ended(request.dag)
        if request.wait == "change" and ended != request.ended:
            break
        yield "dag", request.dag
    (summary,) = engine.core.workflows.describe_dags([request.dag])
    causes = []
    if request.causes and any(summary[fate] for fate in ("failed", "canceled", "knock_on")):
        causes = yield from context.readers.run(
            lambda connection: lineage.root_causes(connection, request.dag, request.causes)
        )
    return {"dag": summary, "causes": [(visible_row(row, call.client), n) for row, n in causes]}


@writes(requests.CloseDag)
def close_dag(context: Context, call: Call, request: requests.CloseDag) -> replies.Done:
    context.engine.core.workflows.close_dag(request.dag)
    return {}


@writes(requests.CancelDag)
def cancel_dag(context: Context, call: Call, request: requests.CancelDag) -> Waiting[replies.Count]:
    engine = context.engine
    seen: set[int] = set()

    def uncanceled() -> list[int]:
        members = engine.core.workflows.active_members(request.dag)
        return [job.id for job in members if not job.fatal and job.id not in seen]

    check_note(request.note, len(uncanceled()))
    engine.core.workflows.close_dag(request.dag)
    while chosen := uncanceled():  # between two slices, its jobs may add more
        seen.update(chosen)
        yield from cancel_in_slices(engine, chosen, request.note, call.client.userid)
    return {"count": len(seen)}


@reads(requests.DagMembers)
def dag_members(context: Context, call: Call, request: requests.DagMembers) -> Waiting[replies.Ids]:
    ids = yield from context.readers.run(lambda db: lineage.member_ids(db, request.dag))
    return {"ids": ids}


@reads(requests.Declared)
def declared(context: Context, call: Call, request: requests.Declared) -> replies.Declared:
    connection = context.engine.database.connection
    rows = listing.rows_by_id(connection, request.ids)
    ids = [job_id for job_id in request.ids if job_id in rows]
    places, lists = lineage.declared_dependencies(connection, ids)
    jobs = [(Raw(rows[job_id]), place) for job_id, place in zip(ids, places, strict=True)]
    return {"jobs": jobs, "dependencies": lists}


@reads(requests.DagEvents)
def dag_events(
    context: Context, call: Call, request: requests.DagEvents
) -> Waiting[replies.DagEvents]:
    after, until = request.span or (
        yield from context.readers.run(lambda db: lineage.event_span(db, request.dag))
    )
    entries, after = yield from context.readers.run(
        lambda connection: lineage.dag_events(connection, request.dag, after, until)
    )
    return {"entries": entries, "span": (after, until) if after < until else None}
