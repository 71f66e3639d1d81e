"""Requests between a nested instance, the job that holds it, and whoever wants to reach it."""

import time

from headrace.config.settings import OPEN_NEST_SIGNAL, PARENT_GROUP
from headrace.errors import RefusedError
from headrace.model.orders import Signal, token_of
from headrace.protocol import replies, requests
from headrace.server.rpc.calls import NODES_CHANGE, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes


@writes(requests.RegisterNest)
def register_nest(context: Context, call: Call, request: requests.RegisterNest) -> replies.Done:
    job = context.engine.active_job(request.id)
    if not (job.template.nests and job.running):
        raise RefusedError("only a running batch or alloc job holds an instance")
    context.engine.store.nests.save(job.id, request.nest | {"attempt": job.current.number})
    context.agents.dirty.add(job.id)
    return {}


@reads(requests.FindNest)
def find_nest(context: Context, call: Call, request: requests.FindNest) -> Waiting[replies.Nest]:
    """While the job is active, only the instance of its running attempt counts.

    Waiting for an instance that nobody has needed yet starts it.
    """
    engine = context.engine
    engine.require_known(request.id)
    userid = engine.user_of(request.id)
    while True:
        nest, job = engine.store.nests.find(request.id), engine.core.jobs.get(request.id)
        if not (job and job.template.nests):
            ended = engine.store.job(request.id) if nest else None
            when = ended.t_cleanup if ended else None
            return {"nest": nest, "active": False, "ended": when, "userid": userid}
        if not (nest and job.running and nest["attempt"] == job.current.number):
            nest = None
        if (nest and (nest["ready"] or not request.ready)) or not request.wait:
            return {"nest": nest, "active": True, "userid": userid}
        if nest is None and job.running:
            attempt = job.current
            if link := context.agents.links.get(attempt.rank_of(attempt.first_shard)):
                token = token_of(attempt.number, attempt.first_shard)
                context.agents.instruct(link, Signal(job.id, token, OPEN_NEST_SIGNAL))
        yield request.id


@writes(requests.SetEnd)
def set_end(context: Context, call: Call, request: requests.SetEnd) -> replies.Done:
    context.engine.core.nodes.set_allocation_end(request.allocation or PARENT_GROUP, request.end)
    if request.allocation:
        context.fleet.remove_surplus_nodes()
    return {}


@reads(requests.AwaitNodes)
def await_nodes(
    context: Context, call: Call, request: requests.AwaitNodes
) -> Waiting[replies.Done]:
    while len(context.engine.core.nodes.up) < request.count:
        yield NODES_CHANGE
    return {}


@writes(requests.SignalAll)
def signal_all(context: Context, call: Call, request: requests.SignalAll) -> replies.Done:
    context.engine.core.controls.warn_all(context.engine.core.running_jobs(), request.signal)
    return {}


@reads(requests.Appetite)
def appetite(context: Context, call: Call, request: requests.Appetite) -> replies.Appetite:
    nodes, now = context.engine.core.nodes, time.time()
    idle = nodes.members_idle_since(now - request.idle_seconds)
    return {"nodes": len(nodes.known), "more": nodes.wanted(now), "idle": idle}


@writes(requests.RetireNodes)
def retire_nodes(
    context: Context, call: Call, request: requests.RetireNodes
) -> Waiting[replies.Done]:
    engine, deadline = context.engine, time.time() + request.seconds
    context.agents.retired.update(request.members)
    while True:
        nodes = engine.core.nodes
        for rank in nodes.retire(request.members, deadline, time.time()):
            context.agents.dismiss(rank, "the instance shrinks")
        if not any(node.member in request.members for node in nodes.known.values()):
            return {}
        yield NODES_CHANGE
