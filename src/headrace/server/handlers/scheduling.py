"""Requests about queues and the scheduling policy."""

from headrace.config.queue_rules import QueueRules
from headrace.core.queue.queues import Queues
from headrace.errors import RefusedError
from headrace.formats.text import storable
from headrace.formats.tree import Tree
from headrace.model.job.states import PENDING, RUNNING
from headrace.protocol import replies, requests
from headrace.server.rpc.calls import ANY_EVENT, NO_ACTIVE_JOB, Call, Waiting
from headrace.server.rpc.context import Context, reads, writes
from headrace.server.rpc.preconditions import recall_prefetched


@reads(requests.DescribeQueues)
def describe_queues(
    context: Context, call: Call, request: requests.DescribeQueues
) -> replies.Queues:
    core = context.engine.core
    queues, config = core.queues, context.ownership.settings.config.scheduler
    counts = context.engine.store.counts()

    def describe(rules: QueueRules) -> Tree:
        own = [(status, n) for queue, status, n in counts if rules.name in ("", queue)]
        stopper = queues.stopper_of(rules)
        blocked = "parent" if stopper not in (None, rules.name) else None
        return {
            "name": rules.name,
            "parent": rules.parent or None,
            "default": rules.is_default,
            "enabled": rules.name not in queues.disabled,
            "started": rules.name not in queues.stopped,
            "blocked": blocked or ("scheduler" if core.scheduler.fault else None),
            "disable_reason": queues.disabled.get(rules.name),
            "stop_reason": queues.stopped.get(rules.name),
            "default_duration": rules.default_duration or None,
            "max_duration": rules.max_duration or None,
            "min_size": rules.least,
            "max_size": rules.most,
            "pending": sum(n for status, n in own if status in PENDING),
            "running": sum(n for status, n in own if status in RUNNING),
        }

    return {
        "queues": [describe(queues.rules[name]) for name in queues.select(request.names)],
        "scheduler": {
            "policy": core.policy.name,
            "queue_depth": config.queue_depth,
            "aging": config.aging,
            "fault": core.scheduler.fault,
        },
    }


@writes(requests.SetQueues)
def set_queues(context: Context, call: Call, request: requests.SetQueues) -> Waiting[replies.Done]:
    yield from recall_prefetched(context.engine)
    core, reason = context.engine.core, storable(request.reason)
    names = core.queues.select(request.names)
    if request.enabled is not None:
        core.queues.switch(core.queues.disabled, names, None if request.enabled else reason)
    if request.started is not None:
        core.stop_queues(names, None if request.started else reason)
    return {}


@reads(requests.Drain)
def drain(context: Context, call: Call, request: requests.Drain) -> Waiting[replies.Done]:
    """Waits until the queue has no active job, or with `idle` none that runs."""
    engine = context.engine
    if request.queue is None and not request.idle:
        while engine.core.jobs:
            yield NO_ACTIVE_JOB
        return {}
    names = None if request.queue is None else _with_virtual(engine.core.queues, request.queue)
    statuses = RUNNING if request.idle else RUNNING | PENDING
    while engine.core.prefetch.jobs or any(
        jobs and status in statuses and (names is None or queue in names)
        for queue, status, jobs in engine.store.counts()
    ):
        yield ANY_EVENT
    return {}


def _with_virtual(queues: Queues, name: str) -> set[str]:
    if queues.named and queues.rules[queues.select([name])[0]].parent:
        raise RefusedError(f"{name} is a virtual queue; wait for its parent instead")
    return {name} | {rules.name for rules in queues.rules.values() if rules.parent == name}


@writes(requests.LoadPolicy)
def load_policy(
    context: Context, call: Call, request: requests.LoadPolicy
) -> Waiting[replies.Done]:
    yield from recall_prefetched(context.engine)
    context.engine.core.policy.load(request.name)
    return {}
