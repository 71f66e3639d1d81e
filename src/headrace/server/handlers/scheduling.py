"""Requests about queues, shares and the scheduling policy."""

from headrace.formats.text import storable
from headrace.model.job.states import PENDING, RUNNING
from headrace.protocol import replies, requests
from headrace.server.rpc.calls import ANY_EVENT, NO_ACTIVE_JOB, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes


@reads(requests.DescribeQueues)
def describe_queues(
    context: Context, call: Call, request: requests.DescribeQueues
) -> replies.Queues:
    queues, config = context.engine.core.queues, context.ownership.settings.config.scheduler
    return {
        "queues": queues.describe(request.names, context.engine.store.counts()),
        "scheduler": {
            "policy": queues.policy,
            "queue_depth": config.queue_depth,
            "aging": config.aging,
            "fault": queues.fault,
        },
    }


@reads(requests.DescribeShares)
def describe_shares(
    context: Context, call: Call, request: requests.DescribeShares
) -> replies.Shares:
    return {"shares": context.engine.core.users.describe_shares()}


@writes(requests.SetQueues)
def set_queues(context: Context, call: Call, request: requests.SetQueues) -> replies.Done:
    queues, reason = context.engine.core.queues, storable(request.reason)
    queues.switch(request.names, request.enabled, request.started, reason)
    return {}


@reads(requests.Drain)
def drain(context: Context, call: Call, request: requests.Drain) -> Waiting[replies.Done]:
    """Waits until the queue has no active job, or with `idle` none that runs."""
    engine = context.engine
    if request.queue is None and not request.idle:
        while engine.core.jobs:
            yield NO_ACTIVE_JOB
        return {}
    names = None if request.queue is None else engine.core.queues.with_virtual(request.queue)
    statuses = RUNNING if request.idle else RUNNING | PENDING

    def is_about_to_start() -> bool:
        return any(names is None or job.queue in names for job in engine.core.prefetched.values())

    while is_about_to_start() or any(
        jobs and status in statuses and (names is None or queue in names)
        for queue, status, jobs in engine.store.counts()
    ):
        yield ANY_EVENT
    return {}


@writes(requests.LoadPolicy)
def load_policy(context: Context, call: Call, request: requests.LoadPolicy) -> replies.Done:
    context.engine.core.queues.load_policy(request.name)
    return {}
