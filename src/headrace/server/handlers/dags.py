"""Requests about named DAGs. A name means the caller's latest DAG of that name."""

from typing import Any

from msgspec import Raw

from headrace.core.workflow.dags import Dag
from headrace.formats.tree import Tree
from headrace.model.job.fates import FATES
from headrace.protocol import replies, requests
from headrace.server.engine import Engine
from headrace.server.handlers.control import cancel_in_slices
from headrace.server.rpc.access import visible_row
from headrace.server.rpc.calls import Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.server.rpc.preconditions import recall_prefetched
from headrace.store import lineage, listing


@reads(requests.FindDag)
def find_dag(context: Context, call: Call, request: requests.FindDag) -> replies.DagId:
    dags = context.engine.core.workflows.dags
    return {"dag": dags.named(call.client.userid, request.name).record.id}


@reads(requests.ListDags)
def list_dags(context: Context, call: Call, request: requests.ListDags) -> replies.Dags:
    engine = context.engine
    ids = engine.store.workflows.dags_of(call.client.userid, request.before, request.limit)
    return {"dags": [_summary(engine, engine.core.workflows.dags.get(dag)) for dag in ids]}


@reads(requests.DagStatus)
def dag_status(
    context: Context, call: Call, request: requests.DagStatus
) -> Waiting[replies.DagStatus]:
    engine = context.engine
    dag = _dag(engine, request)
    while request.wait and not dag.done and not (request.wait == "change" and _moved(dag, request)):
        yield "dag", request.dag
        dag = _dag(engine, request)
    summary = _summary(engine, dag)
    causes = []
    if request.causes and any(summary[fate] for fate in ("failed", "canceled", "knock_on")):
        causes = yield from context.readers.run(
            lambda connection: lineage.root_causes(connection, request.dag, request.causes)
        )
    return {"dag": summary, "causes": [(visible_row(row, call.client), n) for row, n in causes]}


@writes(requests.CloseDag)
def close_dag(context: Context, call: Call, request: requests.CloseDag) -> replies.Done:
    context.engine.core.workflows.dags.close(_dag(context.engine, request))
    return {}


@writes(requests.CancelDag)
def cancel_dag(context: Context, call: Call, request: requests.CancelDag) -> Waiting[replies.Count]:
    engine = context.engine
    yield from recall_prefetched(engine)
    dag = _dag(engine, request)
    engine.core.workflows.dags.close(dag)
    chosen = [job.id for job in dag.members.values() if not job.fatal]
    yield from cancel_in_slices(engine, chosen, request.note, call.client.userid)
    return {"count": len(chosen)}


@reads(requests.DagMembers)
def dag_members(context: Context, call: Call, request: requests.DagMembers) -> Waiting[replies.Ids]:
    ids = yield from context.readers.run(lambda db: lineage.member_ids(db, request.dag))
    return {"ids": ids}


@reads(requests.Declared)
def declared(context: Context, call: Call, request: requests.Declared) -> replies.Declared:
    connection = context.engine.database.connection
    rows = listing.rows_by_id(connection, request.ids)
    ids = [job_id for job_id in request.ids if job_id in rows]
    dependencies = lineage.declared_dependencies(connection, ids)
    return {"jobs": [(Raw(rows[i]), found) for i, found in zip(ids, dependencies, strict=True)]}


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


def _dag(engine: Engine, request: requests.AboutDag[Any]) -> Dag:
    return engine.core.workflows.dags.get(request.dag)


def _moved(dag: Dag, request: requests.DagStatus) -> bool:
    return sum(dag.record.counts.values()) != request.ended


def _summary(engine: Engine, dag: Dag) -> Tree:
    record = dag.record
    running = sum(job.dag == record.id for job in engine.core.running_jobs())
    return {
        "id": record.id,
        "name": record.name,
        "t_open": record.t_open,
        "t_closed": record.t_closed,
        "pending": len(dag.members) - running,
        "running": running,
        **{fate: record.counts.get(fate, 0) for fate in FATES},
    }
