"""Requests about the providers that supply the nodes."""

from collections import Counter

from headrace.config.providers import UNNAMED
from headrace.formats.allocation_id import own_id_of
from headrace.formats.tree import Tree
from headrace.protocol import replies, requests
from headrace.providers.provider import Supply
from headrace.server.cluster.poller import Poller
from headrace.server.rpc.calls import Call
from headrace.server.rpc.context import Context, reads


@reads(requests.DescribeProviders)
def describe_providers(
    context: Context, call: Call, request: requests.DescribeProviders
) -> replies.Providers:
    return {"providers": [_describe(context, poller) for poller in context.fleet.pollers]}


def _describe(context: Context, poller: Poller) -> Tree:
    nodes, supply = context.engine.core.nodes, poller.supply or Supply({})
    own = (nodes.known[rank] for rank in nodes.up if nodes.known[rank].provider == poller.name)
    online = Counter(own_id_of(node.group) for node in own)
    running = [
        {"id": key, "running": True, "nnodes": online[key], "expiration": end or None}
        for key, end in supply.ends.items()
    ]
    queued = [
        {"id": key, "running": False, "nnodes": count, "expiration": None}
        for key, count in supply.queued.items()
    ]
    failed_at, failure = poller.failure or (None, None)
    return {
        "name": poller.name or UNNAMED,
        "type": poller.config.kind,
        "nnodes": online.total(),
        "max_nodes": poller.provider.most_nodes or None,
        "wanted_nodes": poller.wanted,
        "allocations": running + queued,
        "failing": bool(poller.problem),
        "failure": failure,
        "failed_at": failed_at,
    }
