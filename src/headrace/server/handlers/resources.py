"""Requests about nodes and pools."""

import logging

import msgspec

from headrace.formats.text import storable
from headrace.protocol import replies, requests
from headrace.server.rpc.calls import Call
from headrace.server.rpc.context import Context, reads, writes

log = logging.getLogger(__name__)


@reads(requests.DescribeResources)
def describe_resources(
    context: Context, call: Call, request: requests.DescribeResources
) -> replies.Resources:
    nodes, links = context.engine.core.nodes, context.agents.links
    by_sampling = context.ownership.settings.config.node.enforce_memory
    enforcing = {rank for rank, link in links.items() if link.hello.enforces_memory or by_sampling}
    config = context.ownership.settings.config_in_effect
    return {
        "nodes": [
            nodes.describe(rank) | {"enforces_memory": rank in enforcing}
            for rank in sorted(nodes.known)
        ],
        "pools": nodes.describe_pools(),
        "config": msgspec.to_builtins(
            {"resources": config.resources, "queues": config.queues, "policy": config.policy}
            | {"banks": config.banks, "fair-share": config.fair_share}
        ),
    }


@writes(requests.DrainNodes)
def drain_nodes(context: Context, call: Call, request: requests.DrainNodes) -> replies.Done:
    context.engine.core.nodes.drain(request.targets, storable(request.reason), request.mode)
    return {}


@writes(requests.UndrainNodes)
def undrain_nodes(context: Context, call: Call, request: requests.UndrainNodes) -> replies.Done:
    context.engine.core.nodes.undrain(request.targets, request.force)
    log.info("undrained %s: %s", request.targets, request.reason or "no reason was given")
    return {}
