"""Requests about nodes and pools."""

import logging

import msgspec

from headrace.core.core import Core
from headrace.errors import RefusedError
from headrace.formats import hostlist, idset
from headrace.formats.text import storable
from headrace.formats.tree import Tree
from headrace.model.resources.requirement import node_test
from headrace.protocol import replies, requests
from headrace.server.rpc.calls import Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.server.rpc.preconditions import recall_prefetched

log = logging.getLogger(__name__)


@reads(requests.DescribeResources)
def describe_resources(
    context: Context, call: Call, request: requests.DescribeResources
) -> replies.Resources:
    core = context.engine.core
    room, pools = core.scheduler.plan.room, core.scheduler.inventory.pools
    config = context.ownership.settings.config
    return {
        "nodes": [_describe_node(context, rank) for rank in sorted(core.nodes.known)],
        "pools": {name: {"units": units, "free": room[name][0]} for name, units in pools.items()},
        "config": msgspec.to_builtins(
            {"resources": config.resources, "queues": config.queues, "policy": config.policy}
        ),
    }


def _describe_node(context: Context, rank: int) -> Tree:
    core, link = context.engine.core, context.agents.links.get(rank)
    node, drain, jobs = (
        core.scheduler.pool.nodes[rank],
        core.registry.drains.get(rank),
        core.jobs_on(rank),
    )
    whole, sockets, properties, end = node.spec
    queues = (rules for rules in core.queues.rules.values() if rules.name and not rules.parent)
    return {
        "rank": rank,
        "host": whole.host,
        "online": rank in core.nodes.up,
        "expiration": end or None,
        "ncores": len(whole.cores),
        "ngpus": len(whole.gpus),
        "memory": whole.memory,
        "sockets": sockets or [len(whole.cores)],
        "free_cores": node.free_cores,
        "free_gpus": node.free_gpus,
        "free_memory": max(0, core.scheduler.plan.room[rank][2]),
        "enforces_memory": bool(link and link.hello.enforces_memory),
        "properties": sorted(properties),
        "queues": [
            q.name for q in queues if node_test(q.requirement)(rank, whole.host, properties)
        ],
        "jobs": [job.id for job in jobs],
        "in_prolog": [
            j.id for j in jobs if not j.current.on_rank[rank].isdisjoint(j.current.unprepared)
        ],
        "in_epilog": [job.id for job in jobs if job.current.on_rank[rank] & job.current.cleaning],
        "drained_at": drain and drain.timestamp,
        "drain_reason": drain and drain.reason,
        "drain_job": drain and drain.job,
    }


@writes(requests.DrainNodes)
def drain_nodes(
    context: Context, call: Call, request: requests.DrainNodes
) -> Waiting[replies.Done]:
    yield from recall_prefetched(context.engine)
    core = context.engine.core
    ranks, drains = _ranks_of(core, request.targets), core.registry.drains
    if request.mode == "new":
        _refuse_any(
            core, [r for r in ranks if r in drains], "already drained; give --force or --update"
        )
    for rank in ranks:
        if not (old := drains.get(rank)) or request.mode != "update":
            since = old.timestamp if old and request.mode == "reason" else None
            core.registry.drain(rank, storable(request.reason), at=since)
    return {}


@writes(requests.UndrainNodes)
def undrain_nodes(context: Context, call: Call, request: requests.UndrainNodes) -> replies.Done:
    core = context.engine.core
    ranks, drains = _ranks_of(core, request.targets), core.registry.drains
    if not request.force:
        _refuse_any(
            core, [r for r in ranks if r not in drains], "not drained; --force passes over such"
        )
    log.info("undrained %s: %s", request.targets, request.reason or "no reason was given")
    for rank in ranks:
        core.registry.undrain(rank)
    return {}


def _ranks_of(core: Core, targets: str) -> list[int]:
    hosts = {node.whole.host: rank for rank, node in sorted(core.nodes.known.items())}
    if idset.resembles(targets):
        ranks = idset.parse(targets, hostlist.MAX_EXPANDED)
        unknown = idset.encode(rank for rank in ranks if rank not in core.nodes.known)
    else:
        names = dict.fromkeys(hostlist.parse(targets))
        ranks = [rank for rank, node in core.nodes.known.items() if node.whole.host in names]
        unknown = hostlist.encode([name for name in names if name not in hosts])
    if unknown or not ranks:
        known = f"{hostlist.encode(list(hosts))} (ranks {idset.encode(core.nodes.known)})"
        raise RefusedError(f"there is no node {unknown or repr(targets)}; there are {known}")
    return ranks


def _refuse_any(core: Core, ranks: list[int], problem: str) -> None:
    if ranks:
        hosts = hostlist.encode([core.nodes.known[rank].whole.host for rank in ranks])
        raise RefusedError(f"{hosts}: {problem}")
